"""The windows in which a text's pairs are tested."""

import math
from collections.abc import Iterator

import numpy as np

from dlmark.core.arrays import Ints
from dlmark.core.tails import best_of, z_of
from dlmark.schemes.layered.evidence import Evidence, log_p_of, rough_z

# A fixed family of windows costs a thousandth of what every start and end would.
_LENGTHS = [round(16 * 2 ** (step / 2)) for step in range(17)]
_STARTS_PER_LENGTH = 8
_PLACES_AT_ONCE = 2**15  # times lengths


def passing_windows(pairs: Evidence, log_level: float) -> Iterator[tuple[int, int, float]]:
    """Each length has an equal share of the level, and each of its windows a share of that."""
    if not (size := len(pairs.cells)):
        return
    lengths = [length for length in _LENGTHS if length < size] + [size] * (size <= _LENGTHS[-1])
    at_once = max(1, _PLACES_AT_ONCE // size)
    for first in range(0, len(lengths), at_once):
        yield from _of_lengths(pairs, lengths[first : first + at_once], len(lengths), log_level)


def _of_lengths(
    pairs: Evidence, lengths: list[int], shares: int, log_level: float
) -> Iterator[tuple[int, int, float]]:
    size, widths = len(pairs.cells), np.array(lengths)
    counts, rows, starts = _starts(size, widths)
    is_counted = pairs.since >= widths[:, None]  # so no window holds a cell twice
    # Scores are the real parts and shapes the imaginary ones, which one pass adds up together.
    sums = np.zeros((len(lengths), size + 1), dtype=complex)
    np.copyto(sums[:, 1:], pairs.scores + 1j * pairs.shapes, where=is_counted)
    np.add.accumulate(sums, axis=1, out=sums)
    firsts = rows * (size + 1) + starts
    within = sums.take(firsts + widths[rows]) - sums.take(firsts)
    totals, shapes = within.real, within.imag

    tries, level = (shares * counts).tolist(), math.exp(log_level)
    bars = np.array([0.95 * z_of(level / count) for count in tries])
    for index in (rough_z(totals, shapes) >= bars[rows]).nonzero()[0].tolist():
        row, start = rows[index], int(starts[index])
        log_p = best_of(log_p_of(totals[index], round(shapes[index])), tries[row])
        if log_p <= log_level:
            yield start, start + lengths[row], log_p


def _starts(size: int, lengths: Ints) -> tuple[Ints, Ints, Ints]:
    """How many windows each length has; and for each window, its length's index and its start.

    They begin at even strides, and the last one ends with the text.
    """
    strides, lasts = np.maximum(lengths // _STARTS_PER_LENGTH, 1), size - lengths
    counts = 1 - (-lasts // strides)
    rows = np.arange(len(lengths)).repeat(counts)
    numbers = np.arange(len(rows)) - (counts.cumsum() - counts)[rows]
    return counts, rows, np.minimum(numbers * strides[rows], lasts[rows])
