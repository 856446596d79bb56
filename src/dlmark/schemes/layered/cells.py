"""The cells of the layered scheme, and their noise. docs/format.md freezes all of this."""

import numpy as np

from dlmark.core.arrays import Floats, Ints, Words
from dlmark.core.noise import Noise, to_uniform
from dlmark.core.siphash import siphash
from dlmark.schemes.base import NO_CELL

PAIRS, SEAL, TAG = LAYERS = range(3)
MOST_WIDTH = 12
CELL_BITS = 40  # the bits above them name a cell's layer, and in a message its tag
CELL_MASK = 2**CELL_BITS - 1
# Cells that most texts share would push all of one key's verdicts the same way. So a pair counts
# only with this weight of letters, and a run only if more than half of its tokens have a letter.
LEAST_PAIR_WEIGHT = 5
_AT_ONCE = 12_000  # words, which stay in the processor's cache


class Cells:
    """One key's cells. A cell is a secret sum of labels, so nobody can search for a collision."""

    def __init__(self, noise: Noise, width: int) -> None:
        self.width = width
        self.subkeys = np.stack([noise.subkey(name, 2) for name in ("pairs", "seal", "tag")])
        self.multipliers = noise.subkey("cells", MOST_WIDTH) | np.uint64(1)

    def pairs(self, labels: list[Words], weights: list[Ints]) -> Ints:
        """Of two tokens side by side; each list has an array for each of them."""
        return np.where(weights[0] + weights[1] >= LEAST_PAIR_WEIGHT, self._sum(labels), NO_CELL)

    def runs(self, labels: list[Words], weights: list[Ints]) -> Ints:
        words = sum(weight > 0 for weight in weights)
        return np.where(2 * words > self.width, self._sum(labels) | SEAL << CELL_BITS, NO_CELL)

    def uniforms(self, layer: int, cells: Ints, tag: Ints | int = 0) -> Floats:
        messages = cells & CELL_MASK | tag << CELL_BITS
        words = messages.ravel().astype(np.uint64)
        key0, key1 = self.subkeys[layer]
        for first in range(0, len(words), _AT_ONCE):
            some = words[first : first + _AT_ONCE]
            some[:] = siphash(key0, key1, some)
        return to_uniform(words).reshape(messages.shape)

    def _sum(self, labels: list[Words]) -> Ints:
        total = labels[0] * self.multipliers[0]
        for label, multiplier in zip(labels[1:], self.multipliers[1:], strict=False):
            total = total + label * multiplier
        cells: Ints = (total >> np.uint64(64 - CELL_BITS)).astype(np.int64)
        return cells
