"""Steering blocks in which every position may still change. Nothing counts until they settle."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from dlmark.core.arrays import Floats, Ints
from dlmark.errors import InputError
from dlmark.marking.base import Mark
from dlmark.marking.plain import PlainMark
from dlmark.marking.plain_steering import Plausible
from dlmark.marking.slots import SlotMark, companies
from dlmark.schemes.layered.kernel import calls
from dlmark.schemes.layered.kernel.layout import TURN, Shortlists
from dlmark.steering.rule import NO_TOKEN

NEEDS_STEERING = (
    "this sampler emits its likeliest tokens and no draws, so only steering can mark it; use a "
    "key as dlmark keygen makes it, without policy exact"
)


@dataclass(eq=False)
class OpenBlock:
    """Steering's last choice in a block. It keeps to that where it can, so the block can settle."""

    mark: Mark
    first: int
    choices: Ints
    costs: Floats  # the log probability that each choice gave up, when it was made

    @classmethod
    def of(cls, mark: Mark, first: int, size: int) -> "OpenBlock":
        if not mark.plan.steers:
            raise InputError(NEEDS_STEERING)
        mark.begin_at(first)
        return cls(mark, first, np.full(size, NO_TOKEN), np.zeros(size))

    def settle(self, tokens: Ints) -> None:
        self.mark.settle(self.first, tokens)
        costs = self.costs[tokens == self.choices]
        self.mark.steering["pushed"] += np.count_nonzero(costs)
        self.mark.steering["given_up"] += costs.sum()


def choose_again(
    blocks: Sequence[OpenBlock], plausible: Ints, chances: NDArray[np.float32]
) -> Ints:
    """Choose among the `plausible` tokens [all their positions, k], which are best first."""
    plausible = np.ascontiguousarray(plausible, np.int64)
    chances = np.ascontiguousarray(chances, np.float32)
    positions = np.concatenate([one.first + np.arange(len(one.choices)) for one in blocks])
    choices = np.concatenate([block.choices for block in blocks])
    edges = np.cumsum([0, *(len(block.choices) for block in blocks)])
    places = list(map(slice, edges, edges[1:]))

    turns = np.zeros(len(blocks), TURN)
    turns["first"], turns["count"] = edges[:-1], np.diff(edges)
    for number, (mark, rows) in enumerate(zip((one.mark for one in blocks), places, strict=True)):
        if isinstance(mark, SlotMark):
            turns["slot"][number] = mark.index
        elif isinstance(mark, PlainMark) and mark.loop:
            own = Plausible(positions[rows], plausible[rows], chances[rows].astype(np.float64))
            choices[rows] = mark.loop.redraft(choices[rows], own)
    lists = Shortlists(positions, plausible, chances, chances, plausible, chances)
    for shared, numbers in companies([block.mark for block in blocks]):
        calls.redraft_all(*shared, turns[numbers], lists, choices)

    chosen = chances[np.arange(len(choices)), (plausible == choices[:, None]).argmax(1)]
    costs = np.log(chances[:, 0] / chosen)
    for block, rows in zip(blocks, places, strict=True):
        block.costs = np.where(choices[rows] == block.choices, block.costs, costs[rows])
        block.choices = choices[rows]
    return choices
