"""The one place where an output's mark is made."""

from collections.abc import Collection, Sequence

from dlmark.core.arrays import Rng
from dlmark.marking.base import Mark
from dlmark.marking.plain import PlainMark
from dlmark.marking.policy import Plan
from dlmark.marking.slots import SlotMark
from dlmark.schemes.layered import Layered


def start_mark(
    plan: Plan,
    rng: Rng,
    *,
    length: int = 0,
    prompt: Sequence[int] = (),
    end_ids: Collection[int] = (),
) -> Mark:
    """A target p-value minds the `length`, and the guard the prompt and the ends."""
    if isinstance(plan.scheme, Layered):
        return SlotMark(plan, length, prompt, end_ids)
    return PlainMark(plan, rng, length, prompt, end_ids)
