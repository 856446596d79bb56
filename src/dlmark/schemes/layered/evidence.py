"""A text's scores in each layer, and the p-value of any stretch of them."""

from dataclasses import dataclass

import numpy as np

from dlmark.core.arrays import Floats, Ints
from dlmark.core.tails import log_gamma_tail
from dlmark.schemes.base import NO_CELL
from dlmark.schemes.runs import NEVER

# Texts still share some cells, and more the longer they are, so under one key their mean score is
# not quite 1. The test grants a text this much before it counts anything against it.
_ALLOWED_MEAN = 1.01


@dataclass(frozen=True, slots=True)
class Evidence:
    """One layer along a text. Place i is the cell that ends at its labelled token i."""

    cells: Ints
    scores: Floats  # 0 where there is no cell
    since: Ints  # how many places back the cell last stood; 0 where there is none

    @classmethod
    def of(cls, cells: Ints, scores: Floats) -> "Evidence":
        order = cells.argsort(kind="stable")
        is_repeat = cells[order[1:]] == cells[order[:-1]]
        since = np.full(len(cells), NEVER)
        since[order[1:][is_repeat]] = np.diff(order)[is_repeat]
        since[cells == NO_CELL] = 0
        return cls(cells, scores, since)

    def total(self, start: int = 0, end: int | None = None) -> tuple[float, int]:
        """The sum over a stretch's distinct cells, and their number."""
        since = self.since[start:end]
        is_first = since > np.arange(len(since))
        return float(self.scores[start:end] @ is_first), int(np.count_nonzero(is_first))

    def gains(self, start: int, end: int, drift: float) -> Floats:
        """Each place's score above chance, less the drift that a marked stretch would outrun."""
        is_first = self.since[start:end] > np.arange(end - start)
        return (self.scores[start:end] - 1 - drift) * is_first


def log_p_of(total: float, cells: int) -> float:
    return log_gamma_tail(total / _ALLOWED_MEAN, cells)


def rough_z(totals: Floats, cells: Floats) -> Floats:
    """Wilson and Hilferty's normal score of the same test, to pick what is worth testing."""
    cells = np.maximum(cells, 1)
    z: Floats = (np.cbrt(totals / _ALLOWED_MEAN / cells) - 1 + 1 / (9 * cells)) * 3 * np.sqrt(cells)
    return z


def best_stretch(gains: Floats) -> tuple[int, int, float]:
    """[start, end) with the highest sum, and that sum."""
    heights = np.append(0, gains.cumsum())
    end = int((heights - np.minimum.accumulate(heights)).argmax())
    start = int(heights[: end + 1].argmin())
    return start, end, float(heights[end] - heights[start])
