"""A text's scores in each layer, and the p-value of any stretch of them."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from dlmark.core.arrays import Floats, Ints
from dlmark.core.tails import log_gamma_tail
from dlmark.schemes.base import NEVER, NO_CELL
from dlmark.schemes.layered.cells import CELL_BITS

# Texts still share some cells, and more the longer they are, so under one key their scores stray
# a little from their mean. The test grants a text this much before it counts anything against it.
_ALLOWED_MEAN = 1.005
_PLACE_BITS = 64 - CELL_BITS


@dataclass(frozen=True, slots=True)
class Evidence:
    """One layer along a text. Place i is the cell that ends at its labelled token i."""

    cells: Ints
    scores: Floats  # 0 where there is no cell
    shapes: Ints  # the mean of each score without a mark, and its variance
    since: Ints  # how many places back the cell last stood; 0 where there is none

    @classmethod
    def of(cls, cells: Ints, scores: Floats, shapes: Ints) -> "Evidence":
        places = (is_cell := cells != NO_CELL).nonzero()[0]
        ordered, places = _sorted(cells[places], places)
        repeats = (ordered[1:] == ordered[:-1]).nonzero()[0]
        since, later = is_cell * NEVER, places[repeats + 1]
        since[later] = later - places[repeats]
        return cls(cells, scores, shapes, since)

    def __getitem__(self, part: slice) -> "Evidence":
        return Evidence(self.cells[part], self.scores[part], self.shapes[part], self.since[part])

    def is_first(self, start: int = 0, end: int | None = None) -> NDArray[np.bool_]:
        """Of a stretch: whether a place has a cell that is new there."""
        since = self.since[start:end]
        return since > np.arange(len(since))

    def total(self, start: int = 0, end: int | None = None) -> tuple[float, int]:
        """The sums of the scores and of the shapes, over a stretch's distinct cells."""
        is_first = self.is_first(start, end)
        return float(self.scores[start:end] @ is_first), int(self.shapes[start:end] @ is_first)

    def gains(self, start: int, end: int, drift: float) -> Floats:
        """Each place's score above chance, less the share that a marked stretch would outrun."""
        excess = self.scores[start:end] - (1 + drift) * self.shapes[start:end]
        return excess * self.is_first(start, end)


def _sorted(cells: Ints, places: Ints) -> tuple[Ints, Ints]:
    """By cell, and then by place."""
    if len(places) and places[-1] >> _PLACE_BITS:
        order = cells.argsort(kind="stable")
        return cells[order], places[order]
    # One word holds both, and sorting words is ten times as fast as finding their order.
    words = cells << _PLACE_BITS | places
    words.sort()
    return words >> _PLACE_BITS, words & (1 << _PLACE_BITS) - 1


def log_p_of(total: float, shape: int) -> float:
    return log_gamma_tail(total / _ALLOWED_MEAN, shape)


def rough_z(totals: Floats, shapes: Floats) -> Floats:
    """Wilson and Hilferty's normal score of the same test, to pick what is worth testing."""
    shapes = np.maximum(shapes, 1)
    root = np.cbrt(totals / _ALLOWED_MEAN / shapes)
    z: Floats = (root - 1 + 1 / (9 * shapes)) * 3 * np.sqrt(shapes)
    return z


def best_stretch(gains: Floats) -> tuple[int, int, float]:
    """[start, end) with the highest sum, and that sum."""
    heights = np.append(0, gains.cumsum())
    end = int((heights - np.minimum.accumulate(heights)).argmax())
    start = int(heights[: end + 1].argmin())
    return start, end, float(heights[end] - heights[start])
