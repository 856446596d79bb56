"""Aligning a text with the slots, so that insertions and deletions do not break the mark.

A path starts at any token and slot, moves by match, insert and skip, and stops. Its weight is its
probability, which does not depend on the key, times the likelihood ratios of the cells it matches.
Slots only advance and a path stays within an arc of m slots, so no path meets a cell twice, and on
unwatermarked text the sum over paths has mean at most 1. One over that sum is a p-value.
"""

from collections.abc import Callable
from functools import cache
from importlib.util import find_spec
from itertools import chain

import numpy as np

from dlmark.core.arrays import Floats, Ints
from dlmark.schemes.older import lattice


class Alignment:
    """The paths through one text, whose i-th token has the likelihood ratios `ratios[rows[i]]`."""

    def __init__(self, rows: Ints, ratios: Floats) -> None:
        self._rows, self._ratios = rows, ratios
        self._whole = self._paths(0, len(rows))[0]

    @property
    def log_ratio(self) -> float:
        return float(np.logaddexp.reduce(self._whole))

    def passages(self, log_level: float) -> list[tuple[int, int, float]]:
        """Disjoint (start, end, log p), each from the paths inside it that stop at its end."""
        found = []
        unsearched = [(0, len(self._rows), self._whole)]
        while unsearched:
            low, high, log_stops = unsearched.pop()
            if not len(hopeful := np.flatnonzero(log_stops >= 0)):
                continue
            spans = _strongest_spans(*self._paths(low, low + int(hopeful[-1]) + 1, True), low)
            for start, end in spans:
                log_p = -float(self._paths(start, end)[0][-1])
                if log_p <= log_level:
                    found.append((start, end, log_p))
            if spans:  # a strong passage outweighs a weaker one beside it, so search the gaps again
                edges = [low, *chain.from_iterable(spans), high]
                gaps = zip(edges[::2], edges[1::2], strict=True)
                unsearched += [(*gap, self._paths(*gap)[0]) for gap in gaps]
        return sorted(found)

    def _paths(self, start: int, end: int, with_starts: bool = False) -> tuple[Floats, Ints]:
        return _forward()(self._rows, self._ratios, start, end, with_starts)


@cache
def _forward() -> Callable[[Ints, Floats, int, int, bool], tuple[Floats, Ints]]:
    if find_spec("numba") is None:  # it is 200 MB, so only the extra `fast` has it
        return lattice.forward
    from dlmark.schemes.older import lattice_compiled

    return lattice_compiled.forward


def _strongest_spans(log_stops: Floats, starts: Ints, first: int) -> list[tuple[int, int]]:
    hopeful = np.flatnonzero(log_stops >= 0)
    taken = np.zeros(len(log_stops), dtype=bool)
    spans = []
    for last in hopeful[np.argsort(-log_stops[hopeful])]:
        span = slice(starts[last] - first, last + 1)
        if not taken[span].any():
            taken[span] = True
            spans.append((int(starts[last]), first + int(last) + 1))
    return sorted(spans)
