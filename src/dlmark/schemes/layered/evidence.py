"""A text's scores in each layer, and the p-value of any stretch of them."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from dlmark.core.arrays import Floats, Ints
from dlmark.core.tails import log_gamma_tail
from dlmark.schemes.base import NO_CELL
from dlmark.schemes.older.runs import NEVER

# Texts still share some cells, and more the longer they are, so under one key their scores stray
# a little from their mean. The test grants a text this much before it counts anything against it.
_ALLOWED_MEAN = 1.005


@dataclass(frozen=True, slots=True)
class Evidence:
    """One layer along a text. Place i is the cell that ends at its labelled token i."""

    cells: Ints
    scores: Floats  # 0 where there is no cell
    shapes: Ints  # the mean of each score without a mark, and its variance
    since: Ints  # how many places back the cell last stood; 0 where there is none

    @classmethod
    def of(cls, cells: Ints, scores: Floats, shapes: Ints) -> "Evidence":
        order = cells.argsort(kind="stable")
        is_repeat = cells[order[1:]] == cells[order[:-1]]
        since = np.full(len(cells), NEVER)
        since[order[1:][is_repeat]] = np.diff(order)[is_repeat]
        since[cells == NO_CELL] = 0
        return cls(cells, scores, shapes, since)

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
