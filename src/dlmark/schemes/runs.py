"""Proposing the stretches of a text in which a table's scores run high."""

import numba
import numpy as np

from dlmark.arrays import Floats, Ints

_MEMORY = 512  # a cell seen within so many tokens is a repeat, and counts for nothing
_FALL = 14.0  # a run ends once it has lost this much, so that two passages stay apart


@numba.njit(cache=True, nogil=True)
def rising_runs(
    rows: Ints, scores: Floats, drift: float, least_rise: float
) -> list[tuple[int, int, int]]:
    """(column, start, end) of each run over which scores[rows, column] - drift gains enough."""
    columns = scores.shape[1]
    last_seen = np.full(scores.shape[0], -_MEMORY - 1)
    height, peak = np.zeros(columns), np.zeros(columns)
    start, end = np.zeros(columns, dtype=np.int64), np.zeros(columns, dtype=np.int64)
    runs = []
    for index, row in enumerate(rows):
        previous, last_seen[row] = last_seen[row], index
        for column in range(columns):
            if height[column] == 0:
                start[column] = index
            if index - previous > _MEMORY or previous < start[column]:
                height[column] += scores[row, column] - drift
            if height[column] > peak[column]:
                peak[column], end[column] = height[column], index + 1
            if height[column] <= max(0.0, peak[column] - _FALL) or index == len(rows) - 1:
                if peak[column] >= least_rise:
                    runs.append((column, int(start[column]), int(end[column])))
                height[column] = peak[column] = 0.0
    return runs
