"""What every server does alike, ours and SGLang's, when it marks for other people."""

import math
import re
import secrets
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

from dlmark.core.noise import derive
from dlmark.core.settings import Setting, given
from dlmark.decoding.settings import Sampling
from dlmark.errors import InputError
from dlmark.key import Key
from dlmark.marking.policy import Marking, Plan
from dlmark.steering.strength import LIFTS_THE_LIMITS

# Of the settings of `Marking`, those that hold for a whole server.
OPERATORS_SETTINGS = ("policy", "strength", "target_p", "guard")
# With these a caller can only add randomness, or ask for another length.
_FREE = ("length",)
_AT_LEAST = ("temperature", "top_p", "top_k", "frequency_penalty", "presence_penalty")
_MOST_GUIDANCE = 2.0
_SHARE = Setting("share", float, False, 1.0, least=0, most=1)
_NAME = re.compile(r"[\w.@-]{1,64}")
UNMARKED_ROLE = "unmarked"
ANSWERS_METRIC = "dlmark_answers", "All outputs", ("caller", "marking", "strength")


def operators_marking(values: Mapping[str, Any]) -> Marking:
    """From a server's flags or its file."""
    if values.get("policy") == "auto":
        raise InputError(
            "policy auto is gone; set the policy to steer, which marks greedy and sampled "
            "requests alike"
        )
    return Marking(**given(Marking, values))


def check_name(name: Any) -> None:
    """Of a customer, which logs and metrics show."""
    if not (isinstance(name, str) and _NAME.fullmatch(name)):
        raise InputError("a name is 1 to 64 letters, digits or any of . _ @ -")


@dataclass(frozen=True)
class Terms:
    """What one customer gets, where that differs from the operator's marking."""

    policy: str | None = None
    strength: float | None = None
    share: float = 1.0  # of its requests that are marked
    watermarking: bool = True  # False if this request has opted out

    def __post_init__(self) -> None:
        self.applied_to(Marking())
        _SHARE.check(self.share)
        if self.policy == "exact" and self.strength:
            raise InputError("strength is for steering, which policy exact rules out")

    def applied_to(self, marking: Marking) -> Marking:
        if self.policy == "exact":
            return replace(marking, policy="exact", strength=None, target_p=None)
        if self.strength is not None:
            return replace(marking, policy=self.policy, strength=self.strength, target_p=None)
        return replace(marking, policy=marking.policy if self.policy is None else self.policy)

    def asking(self, watermarking: bool, may_opt_out: bool) -> "Terms":
        """For one request."""
        if not (watermarking or may_opt_out):
            raise InputError(f"watermarking may be false only with the role {UNMARKED_ROLE}")
        return replace(self, watermarking=watermarking)


@dataclass(frozen=True)
class Treatment:
    """What one answer gets."""

    key: Key
    offered: Plan | None  # None if it has opted out
    is_held_out: bool = False  # by the draw of a trial
    length: int = 0  # the most that it may have, if known

    def within(self, length: Any) -> "Treatment":
        return replace(self, length=length if isinstance(length, int) and length > 0 else 0)

    @property
    def plan(self) -> Plan | None:
        return None if self.is_held_out else self.offered

    @property
    def name(self) -> str:
        if not (plan := self.plan):
            return "held_out" if self.is_held_out else "opted_out"
        return "steer" if plan.steers else "exact" if plan.exact else "bias"

    @property
    def strength(self) -> float | None:
        """After a target p-value has raised it."""
        plan = self.plan
        return round(plan.strength_within(self.length), 2) if plan and plan.steers else None

    @property
    def labels(self) -> tuple[str, str]:
        """For `ANSWERS_METRIC`. Under a target, each length has its own strength."""
        return self.name, f"{self.strength or 0:.2g}"

    def to_dict(self) -> dict[str, Any]:
        """As answers and logs show it."""
        key_id = self.key.id if self.plan else None
        return {"key_id": key_id, "marking": self.name, "strength": self.strength}


class ServedMarking:
    """The operator's marking, applied to what a caller asks for. Errors start with the setting.

    Without steering, a caller gets no less randomness than `least` has. `keys` counts those that
    detection tries.
    """

    def __init__(self, key: Key, marking: Marking, least: Sampling, *, keys: int = 1) -> None:
        self.key, self._marking, self.least, self._keys = key, marking, least, keys
        marking.check(key, least.temperature)
        self.usual = marking.plan(key, keys=keys)

    @property
    def warning(self) -> str | None:
        """For the log at the start."""
        if self.usual.lifts_limits(length=1):  # a target raises the strength for a short answer
            return LIFTS_THE_LIMITS
        if not self.usual.needs_randomness:
            return None
        return (
            f"key {self.key.id} does not steer here, so greedy requests are refused, and the "
            "mark will seldom be found if the model is sure of its words; check with dlmark "
            "calibrate, or set the policy to steer"
        )

    def treat(self, terms: Terms, tag: int | None = None) -> Treatment:
        if not terms.watermarking:
            return Treatment(self.key, None)
        marking = terms.applied_to(
            self._marking if tag is None else replace(self._marking, tag=tag)
        )
        is_held_out = secrets.SystemRandom().random() >= terms.share  # so no seed has a say
        return Treatment(self.key, marking.plan(self.key, keys=self._keys), is_held_out)

    def check(self, sampling: Sampling, treatment: Treatment) -> None:
        """Refuse a request that would shed its mark, whichever way a trial's draw has gone."""
        if treatment.offered and treatment.offered.needs_randomness:
            self._check_randomness(sampling)
        # It acts before steering sees the logits, so it could leave no choice.
        if sampling.cfg_scale > (most := max(_MOST_GUIDANCE, self.least.cfg_scale)):
            raise InputError(f"cfg_scale may be at most {most:g} on this server")

    def seed(self, seed: int | None) -> int | None:
        """Mixed with the secret, so that a caller cannot search for seeds that pin a stream."""
        return None if seed is None else int.from_bytes(derive(self.key.secret, f"seed {seed}"))

    def _check_randomness(self, sampling: Sampling) -> None:
        why = "on this server, whose mark needs the randomness"
        for name in (one.name for one in fields(Sampling) if one.name not in _FREE):
            asked, least = getattr(sampling, name), getattr(self.least, name)
            if name in _AT_LEAST:
                keeps_all = math.inf if name == "top_k" else 0
                if (asked or keeps_all) < (least or keeps_all):
                    allowed = "0" if name == "top_k" and not least else f"at least {least:g}"
                    raise InputError(f"{name} must be {allowed} {why}")
            elif name == "steps":  # tokens that are written in one step have no known neighbour
                if _steps_a_token(sampling) < _steps_a_token(self.least):
                    fewest = math.ceil(_steps_a_token(self.least) * sampling.length)
                    raise InputError(f"steps must be at least {fewest} {why}")
            elif asked != least:
                raise InputError(f"{name} must be left as it is {why}")
        if not sampling.temperature:  # the operator's own default, for a customer on other terms
            raise InputError(f"temperature must be above 0 {why}")


def _steps_a_token(sampling: Sampling) -> float:
    return min((sampling.steps or sampling.length) / sampling.length, 1)
