"""The one place where an output's mark is made."""

from collections.abc import Collection, Sequence

from dlmark.core.arrays import Rng
from dlmark.marking.base import BaseMark
from dlmark.marking.batch.slots import SlotMark, has_fast_path
from dlmark.marking.mark import Mark
from dlmark.marking.policy import Plan


def start_mark(
    plan: Plan,
    rng: Rng,
    *,
    length: int = 0,
    prompt: Sequence[int] = (),
    end_ids: Collection[int] = (),
    is_key_shared: bool = True,
) -> BaseMark:
    """A target p-value needs the `length`. The guard and steering mind the prompt and the ends."""
    kind = SlotMark if has_fast_path(plan, end_ids, is_key_shared) else Mark
    return kind(plan, rng, length=length, prompt=prompt, end_ids=end_ids)
