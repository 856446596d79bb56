"""Steering blocks in which every position may still change. Nothing counts until they settle."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from dlmark.core.arrays import Floats, Ints
from dlmark.errors import InputError
from dlmark.marking.base import BaseMark
from dlmark.marking.batch.layout import UNKNOWN
from dlmark.marking.batch.redraft import preferred
from dlmark.marking.batch.slots import SlotMark

NEEDS_STEERING = (
    "this sampler emits its likeliest tokens and no draws, so only steering can mark it; use a "
    "key as dlmark keygen makes it, without policy exact"
)


@dataclass(eq=False)
class OpenBlock:
    """Steering's last choice in a block. It keeps to that where it can, so the block can settle."""

    mark: SlotMark
    first: int
    choices: Ints
    costs: Floats  # the log probability that each choice gave up, when it was made

    @classmethod
    def of(cls, mark: BaseMark, first: int, size: int) -> "OpenBlock":
        if not (isinstance(mark, SlotMark) and mark.plan.steers):
            raise InputError(NEEDS_STEERING)
        mark.begin_at(first)
        return cls(mark, first, np.full(size, UNKNOWN), np.zeros(size))

    def settle(self, tokens: Ints) -> None:
        self.mark.settle(self.first, tokens)
        slot, costs = self.mark.slab.slots[self.mark.index], self.costs[tokens == self.choices]
        slot["pushed"] += np.count_nonzero(costs)
        slot["given_up"] += costs.sum()


def choose_again(
    blocks: Sequence[OpenBlock], plausible: Ints, chances: NDArray[np.float32]
) -> Ints:
    """Choose among the `plausible` tokens [all their positions, k], which are best first."""
    drafts = [block.choices for block in blocks]
    marks, firsts = [block.mark for block in blocks], [block.first for block in blocks]
    choices = preferred(marks, firsts, drafts, plausible, chances)
    edges = np.cumsum([0, *map(len, drafts)]).tolist()
    own = chances[np.arange(len(choices)), (plausible == choices[:, None]).argmax(1)]
    costs = np.log(chances[:, 0] / own)
    for block, rows in zip(blocks, map(slice, edges, edges[1:]), strict=True):
        block.costs = np.where(choices[rows] == block.choices, block.costs, costs[rows])
        block.choices = choices[rows]
    return choices
