"""Estimating where a layer's mark begins and ends. Nothing here is a test."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from dlmark.core.arrays import Floats
from dlmark.schemes.layered.evidence import Evidence, best_stretch

Stretch = tuple[int, int]


@dataclass(frozen=True)
class Presence:
    """Where a layer is, in a text that has it in part."""

    least_mean: float  # of its scores, over their mean without a mark
    fall: float  # it ends where its scores fall this far behind
    margin: float  # the log odds of it, counted from an edge, from which it is safe to vouch for

    def strongest(self, layer: Evidence, whole: Stretch) -> Stretch:
        low, high, _ = best_stretch(layer.gains(*whole, even_drift(self.least_mean)))
        return whole[0] + low, whole[0] + high

    def within(
        self, layer: Evidence, whole: Stretch, ends: Stretch
    ) -> Iterator[tuple[Stretch, Stretch]]:
        """Each likely stretch, and its safe part. An edge at one of `ends` needs no margin."""
        total, shape = layer.total(*self.strongest(layer, whole))
        mean = max(total / max(shape, 1), self.least_mean)
        # A strong mark comes in bursts, so it is not held to all of its strength.
        drift = math.sqrt(even_drift(self.least_mean) * even_drift(mean))
        for low, high in rising(layer, whole, drift, self.fall):
            gains = (1 - 1 / mean) * layer.gains(low, high, even_drift(mean))
            first = low + self._unsure(gains) * (low > ends[0])
            last = high - self._unsure(gains[::-1]) * (high < ends[1])
            if first < last:
                yield (low, high), (first, last)

    def _unsure(self, gains: Floats) -> int:
        return int((np.append(0, gains.cumsum()) < self.margin).nonzero()[0][-1])


def even_drift(mean: float) -> float:
    """Scores that are `mean` times as large are as likely as unmarked ones at this excess."""
    return mean * math.log(mean) / (mean - 1) - 1


def rising(layer: Evidence, within: Stretch, drift: float, fall: float) -> Iterator[Stretch]:
    """What is left of a stretch without its deep falls."""
    gains, waiting = layer.gains(*within, drift), [(0, within[1] - within[0])]
    while waiting:
        start, end = waiting.pop()
        low, high, depth = best_stretch(-gains[start:end])
        if depth < fall:
            if end > start:
                yield within[0] + start, within[0] + end
            continue
        low, high = start + low, start + high
        first, last, height = best_stretch(gains[low:high])
        if height >= fall:  # two long falls outweigh a passage between them
            waiting += [(low + last, end), (low + first, low + last), (start, low + first)]
        else:
            waiting += [(high, end), (start, low)]
