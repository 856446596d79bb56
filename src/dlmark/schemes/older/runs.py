"""Proposing the stretches of a text in which a table's scores run high."""

import math
from collections.abc import Iterator

import numpy as np

from dlmark.core.arrays import Floats, Ints
from dlmark.schemes.base import NEVER

_DRIFT = 1.3  # between the mean score of an unmarked cell, which is 1, and a weakly marked one
_MEMORY = 512  # a cell seen within so many tokens is a repeat
_REPEAT_COST = 0.1
_FALL = 14.0  # a run ends once it has lost this much, so that two passages stay apart
# The screen takes cells in blocks, and passes over those that it has just seen.
BLOCK, JUST_SEEN, _MARGIN = 8, 64, 64
NEUTRAL = math.exp(-_DRIFT)  # the uniform of a cell that neither gains nor loses


def since_seen(cells: Ints) -> Ints:
    """For [texts, cells]: how many places back each cell last stood, or NEVER."""
    order = cells.argsort(kind="stable")
    order += np.arange(0, cells.size, cells.shape[1])[:, None]
    ordered = cells.take(order)
    is_repeat = ordered[:, 1:] == ordered[:, :-1]
    later, since = order[:, 1:][is_repeat], np.full(cells.size, NEVER)
    since[later] = later - order[:, :-1][is_repeat]
    return since.reshape(cells.shape)


def screen(products: Floats, least_rises: Floats) -> Iterator[tuple[int, int, int, int]]:
    """(text, column, start, end) of the stretches that are worth walking cell by cell.

    `products` is [texts, blocks, columns]: the product of the uniforms of each block.
    """
    rough = np.maximum(products, 1e-37).astype(np.float32)  # whose logarithm is five times as fast
    gains = -_DRIFT * BLOCK - np.log(rough, out=rough)
    # No column rises by more than all its gains together, which rules out most at little cost.
    texts, columns = (np.maximum(gains, 0).sum(axis=1) >= least_rises[:, None]).nonzero()
    heights = gains[texts, :, columns].cumsum(axis=1, dtype=np.float64)
    heights -= np.minimum(np.minimum.accumulate(heights, axis=1), 0)
    for index in (heights.max(axis=1) >= least_rises[texts]).nonzero()[0]:
        text, column = int(texts[index]), int(columns[index])
        own = np.append(0, heights[index])
        zeros = np.append((own == 0).nonzero()[0], len(own))
        merged: list[tuple[int, int]] = []
        for rise in (np.maximum.reduceat(own, zeros[:-1]) >= least_rises[text]).nonzero()[0]:
            low, high = (BLOCK * int(zeros[rise + step]) for step in (0, 1))
            if merged and low - _MARGIN <= merged[-1][1]:
                merged[-1] = (merged[-1][0], high + _MARGIN)
            else:
                merged.append((max(0, low - _MARGIN), high + _MARGIN))
        yield from ((text, column, *stretch) for stretch in merged)


def rising_runs(scores: Floats, since: Ints, least_rise: float) -> Iterator[tuple[int, int]]:
    """(start, end) of each run over which the scores stay well above 1."""
    height = peak = 0.0
    start = end = 0
    for index, (score, back) in enumerate(zip(scores.tolist(), since.tolist(), strict=True)):
        if height == 0:
            start = index
        height += score - _DRIFT if back > _MEMORY or back > index - start else -_REPEAT_COST
        if height > peak:
            peak, end = height, index + 1
        elif height <= 0 or height <= peak - _FALL:
            if peak >= least_rise:
                yield start, end
            height = peak = 0.0
    if peak >= least_rise:
        yield start, end


def tighten(cells: Ints, scores: Floats) -> tuple[int, int]:
    """The likeliest [start, end) inside a run, given how strongly that run is marked."""
    _, firsts = np.unique(cells, return_index=True)
    mean = max(float(scores[firsts].mean()), _DRIFT)
    # Exponential scores with this mean are as likely as unmarked ones at this value.
    drift = mean * math.log(mean) / (mean - 1)
    gains = np.full(len(cells), -_REPEAT_COST)
    gains[firsts] = scores[firsts] - drift
    heights = np.concatenate([[0], gains.cumsum()])
    end = 1 + int((heights - np.minimum.accumulate(heights))[1:].argmax())
    return int(heights[:end].argmin()), end
