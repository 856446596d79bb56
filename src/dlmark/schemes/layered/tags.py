"""Which tag each part of a marked text carries. Every tag scores the pairs with its own noise.

A part is tested only for whether the text holds its tag. Where that tag ends is an estimate.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from dlmark.core.arrays import Floats, Ints
from dlmark.core.tails import best_of
from dlmark.schemes.layered.cells import TAG, Cells
from dlmark.schemes.layered.evidence import Evidence, log_p_of, rough_z
from dlmark.schemes.layered.scores import scores_of
from dlmark.schemes.layered.stretches import Presence, Stretch

_MOST_WORK, _WORK_AT_ONCE = 2**25, 2**16  # cells times tags; the first takes a few seconds
_SHORTLISTED = 32  # one tag in so many goes on to be scored on more cells
_TAG = Presence(least_mean=1.08, fall=34.0, margin=2.0)
_STEPS = 16  # a part is tested between two of so many cuts, so that there are few to pay for
_OWN_LEVEL = math.log(1e-4)  # for each part of a text that is known to hold the tag
_SIGN_OF_A_MARK = math.log(0.01)


@dataclass(frozen=True)
class TagReader:
    cells: Cells
    tags: int
    pairs: Evidence
    log_level: float  # for naming a tag that the text does not hold

    def parts(self) -> Iterator[tuple[Stretch, int | None]]:
        """In no order. What lies too near a change of tag to be sure of is in none of them."""
        waiting = [(0, len(self.pairs.cells))]
        while waiting:
            start, end = stretch = waiting.pop()
            is_marked = log_p_of(*self.pairs.total(start, end)) <= _SIGN_OF_A_MARK
            is_all = end - start == len(self.pairs.cells)
            tag = self._likeliest(start, end) if is_marked or is_all else None
            if tag is None or not (found := self._carrying(tag, start, end)):
                yield stretch, None
                continue
            yield from ((safe, tag) for _, safe in found)
            edges = [start, *(edge for rise, _ in found for edge in rise), end]
            waiting += [one for one in zip(edges[::2], edges[1::2], strict=True) if one[0] < one[1]]

    def _carrying(self, tag: int, start: int, end: int) -> list[tuple[Stretch, Stretch]]:
        """Where the tag's scores rise, each with the part of it that is safe to name."""
        scores = np.zeros(len(self.pairs.cells))
        scores[start:end] = self._scores(np.arange(start, end), tag)
        layer = replace(self.pairs, scores=scores)
        cuts = np.linspace(start, end, _STEPS + 1).round().astype(int)
        edges = _TAG.strongest(layer, (start, end))
        part = (int(cuts[abs(cuts - edge).argmin()]) for edge in edges)
        paid = min(
            best_of(log_p_of(*layer.total(start, end)), 1.25 * self.tags),
            best_of(log_p_of(*layer.total(*part)), 5 * self.tags * _STEPS * (_STEPS + 1) / 2),
        )
        if paid > self.log_level:
            return []
        return [
            (rise, safe)
            for rise, safe in _TAG.within(layer, (start, end), ends=(0, len(scores)))
            if log_p_of(*layer.total(*rise)) <= _OWN_LEVEL
        ]

    def _likeliest(self, start: int, end: int) -> int:
        """In all of the stretch or in a half, which may be another customer's."""
        places, tags = start + self.pairs.is_first(start, end).nonzero()[0], np.arange(self.tags)
        while True:
            some = places[: _MOST_WORK // len(tags)]
            halves = (np.arange(len(some)) < len(some) // 2).astype(float)
            parts = np.column_stack([np.ones(len(some)), halves, 1 - halves])
            at_once = max(1, _WORK_AT_ONCE // max(len(some), 1))
            batches = np.split(tags, range(at_once, len(tags), at_once))
            totals = np.concatenate([self._scores(some, one[:, None]) @ parts for one in batches])
            z = rough_z(totals, self.pairs.shapes[some] @ parts).max(axis=1)
            if len(some) == len(places) or len(tags) < 2 * _SHORTLISTED:
                return int(tags[z.argmax()])
            tags = tags[np.argsort(-z)[: len(tags) // _SHORTLISTED]]

    def _scores(self, places: Ints, tags: Ints | int) -> Floats:
        uniforms = self.cells.uniforms(TAG, self.pairs.cells[places], tags)
        return scores_of(uniforms, self.pairs.shapes[places])
