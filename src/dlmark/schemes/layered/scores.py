"""A cell's score: the value that a Gamma law exceeds with the chance of the cell's uniform.

Without a mark, the scores of distinct cells add up to a Gamma law again, whose shape is the sum of
theirs. A larger shape weighs more, and is nearer to a normal score, which suits a gentle mark.
"""

import math

import numpy as np

from dlmark.core.arrays import Floats, Ints

# By layer, and by the weight of the cell's last token: a model has most choice among long words.
SHAPES = np.array([[2, 2, 2, 4, 6, 8], [1, 1, 1, 2, 3, 4], [2, 2, 2, 4, 6, 8]])
SPREADS = np.array([2.3, 1.6, 2.3])  # of a layer's scores in prose, as a standard deviation
BINS = 2**12


def _quantiles(shape: int) -> Floats:
    """The least score in each bin of the uniforms, so that a p-value errs on the safe side."""
    grid = np.linspace(0, 32, 2**15)
    tails = np.exp(-grid) * sum(grid**power / math.factorial(power) for power in range(shape))
    exceeded = (-tails).searchsorted(-np.arange(1, BINS + 1) / BINS)
    quantiles: Floats = grid[np.maximum(exceeded - 1, 0)]
    return quantiles


QUANTILES = np.stack([*map(_quantiles, range(SHAPES.max() + 1))])  # [shapes, bins]


def scores_of(uniforms: Floats, shapes: Ints) -> Floats:
    scores: Floats = QUANTILES.take(shapes * BINS + (uniforms * BINS).astype(np.intp))
    return scores
