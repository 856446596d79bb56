"""The sum over the alignment's paths, in NumPy."""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from dlmark.core.arrays import Floats, Ints

ARCS = 2  # half a lap apart, so any run of slots keeps m/2 of them or more in one arc
INSERT, SKIP, STOP = 0.04, 0.05, 1 / 256
_MOST_SKIPPED = 16  # at once; a path that skipped more would weigh less than 1e-22
_TOKENS_AT_ONCE, _MOST_LOG_GROWTH = 32, 400

# Takes two blocks of slots to the weight that reaches each slot of the second by skipping.
_DISTANCES = np.arange(_MOST_SKIPPED, 2 * _MOST_SKIPPED) - np.arange(2 * _MOST_SKIPPED)[:, None]
_SKIPS = np.where((_DISTANCES >= 0) & (_DISTANCES <= _MOST_SKIPPED), SKIP**_DISTANCES, 0)


def forward(
    rows: Ints, table: Floats, start: int, end: int, with_starts: bool
) -> tuple[Floats, Ints]:
    """For tokens `start` to `end`: the log weight of the paths that stop after it, and, if asked,
    where those paths began on average."""
    length, slots = len(rows), table.shape[1]
    # Weights are rescaled between runs of tokens, which must be too short to overflow in.
    growth = math.log(2 + table.max(initial=0))
    run = max(1, min(_TOKENS_AT_ONCE, int(_MOST_LOG_GROWTH / growth)))
    # `ages` weighs each path by the number of tokens that it has read as well.
    weights, ages = _Lattice(slots, run), _Lattice(slots, run)
    # Half of the paths start with the text, and the others anywhere.
    opening = weights.after_skips(0.5 / (ARCS * slots))
    log_stops, starts = np.empty(end - start), np.full(end - start, start)
    log_scale = 0.0
    for first in range(start, end, run):
        positions = np.arange(first, min(first + run, end))
        ratios = table[rows[positions]]
        stops = np.where(positions == length - 1, 1.0, STOP)
        fresh = [opening * (math.exp(-log_scale) / length)] * len(positions)
        if first == 0:
            fresh[0] = fresh[0] + opening
        stopped = weights.advance(ratios, fresh, stops)
        with np.errstate(divide="ignore", invalid="ignore"):
            log_stops[positions - start] = np.log(stopped) + log_scale
            if with_starts:
                age = np.nan_to_num(ages.advance(ratios, weights.rows, stops) / stopped)
                starts[positions - start] = np.maximum(start, positions + 1 - age.round())

        heaviest = float(weights.rows[len(positions) - 1].max())
        shift = max(math.log(heaviest), -log_scale) if heaviest > 0 else 0.0
        weights.carry_on(math.exp(-shift))
        ages.carry_on(math.exp(-shift))
        log_scale += shift
    return log_stops, starts


class _Lattice:
    """The weight of the paths that stand at each slot of each arc, before each token of a run.

    The arcs lie in one row, each after a block of zeros, so that a token takes four array calls.
    """

    def __init__(self, slots: int, run: int) -> None:
        self._slots, blocks = slots, 1 + math.ceil(slots / _MOST_SKIPPED)
        self._shape = (ARCS, blocks * _MOST_SKIPPED)
        self._own = slice(_MOST_SKIPPED, _MOST_SKIPPED + slots)
        width = math.prod(self._shape)
        self._weights, self._ratios = np.zeros((2, run, width))
        # One cell longer, so that the same memory is also the row moved on by a slot.
        self._matched = np.zeros((run, width + 1))
        self._arrived = np.zeros(width)
        self._windows = sliding_window_view(
            self._arrived.reshape(self._shape), 2 * _MOST_SKIPPED, axis=1
        )[:, ::_MOST_SKIPPED]
        self._is_slot = np.zeros(width)
        self._is_slot.reshape(self._shape)[:, self._own] = 1
        self.rows = list(self._weights)
        in_blocks = self._weights.reshape(run, ARCS, blocks, _MOST_SKIPPED)[:, :, 1:]
        views = (in_blocks, self._ratios, self._matched[:, 1:], self._matched[:, :-1])
        self._steps = list(zip(self.rows, *views, strict=True))

    def after_skips(self, weight: float) -> Floats:
        """The row that this weight at every slot becomes."""
        row = np.zeros(self._shape)
        skips = SKIP ** np.arange(_MOST_SKIPPED + 1)
        row[:, self._own] = np.convolve(np.full(self._slots, weight), skips)[: self._slots]
        return row.reshape(-1)

    def advance(self, ratios: Floats, added: list[Floats], stops: Floats) -> Floats:
        """Read a run of tokens, adding a row before each. Gives what stops after each."""
        count, match = len(ratios), 1 - INSERT - SKIP
        by_arc = self._ratios.reshape(-1, *self._shape)[:count, :, self._own]
        for arc in range(ARCS):
            turn = arc * self._slots // ARCS
            np.multiply(ratios[:, turn:], match / INSERT, out=by_arc[:, arc, : self._slots - turn])
            np.multiply(ratios[:, :turn], match / INSERT, out=by_arc[:, arc, self._slots - turn :])
        at_arcs_end = by_arc[:, :, -1] * INSERT  # such a match ends the path
        by_arc[:, :, -1] = 0

        # Everything is in units of an insertion, whose factor goes with the skips.
        skips, arrived, windows = _SKIPS * INSERT * (1 - STOP), self._arrived, self._windows
        for step, extra in zip(self._steps[:count], added, strict=False):
            here, here_in_blocks, own_ratios, matched, moved_on = step
            np.matmul(windows, skips, here_in_blocks)
            here += extra
            np.multiply(here, own_ratios, matched)
            np.add(here, moved_on, arrived)

        weights = self._weights[:count]
        going_on = INSERT * (weights @ self._is_slot + self._matched[:count, :-1] @ self._is_slot)
        last = weights.reshape(count, *self._shape)[:, :, self._own.stop - 1]
        stopped: Floats = stops * going_on + (last * at_arcs_end).sum(axis=1)
        return stopped

    def carry_on(self, factor: float) -> None:
        self._arrived *= factor
