"""What a request may say in its free fields: those of a line in `serve`'s token file."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from dlmark.decoding.serving import UNMARKED_ROLE, Terms, check_name
from dlmark.errors import InputError

PREFIX = "dlmark_"
TAG, SHARE, WATERMARKING = (PREFIX + name for name in ("tag", "share", "watermarking"))
KEY = f"{PREFIX}key"  # which the front always sets
_OF_A_GATEWAY = ("name", "role", "policy", "strength", "share")


@dataclass(frozen=True)
class Customer:
    name: str | None
    tag: Any
    terms: Terms


def customer_of(named: Mapping[str, Any], trusts_gateway: bool, field: str) -> Customer:
    ours = {name: value for name, value in named.items() if name.startswith("dlmark")}
    of_a_gateway = [PREFIX + name for name in _OF_A_GATEWAY]
    if set(ours) - {TAG, KEY, WATERMARKING, *of_a_gateway}:
        known = ", ".join([TAG, WATERMARKING, *of_a_gateway])
        raise InputError(f"of dlmark's settings, {field} takes only {known}")
    if not trusts_gateway and (given := [name for name in of_a_gateway if name in ours]):
        raise InputError(f"{given[0]} is refused, until the operator sets trust_gateway")
    name, role, policy, strength, share = map(ours.get, of_a_gateway)
    if name is not None:
        check_name(name)
    if role not in (None, UNMARKED_ROLE):
        raise InputError(f"the only {PREFIX}role here is {UNMARKED_ROLE}")
    if not isinstance(watermarking := ours.get(WATERMARKING, True), bool):
        raise InputError("watermarking must be true or false")
    terms = Terms(policy, strength, 1.0 if share is None else share)
    return Customer(name, ours.get(TAG), terms.asking(watermarking, role is not None))
