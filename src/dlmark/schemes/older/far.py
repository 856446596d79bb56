"""One clock for each token and the few tokens that stand a block before it.

Those are known before the token's block begins, so every commit has a cell, and has the same one
at every step. That finds about twice the evidence of `pair`, but a deleted word costs a block.
"""

from dataclasses import dataclass

import numpy as np

from dlmark.core.arrays import Ints, Rng
from dlmark.core.settings import Settings, setting
from dlmark.schemes.base import ID_LIMIT, MOST_TAGS, NO_CELL, distinct
from dlmark.schemes.older.tables import TableMarker, TableScheme

MOST_DISTANCE = 4096
_MIXER = np.uint64(0x9E3779B97F4A7C15)  # frozen by docs/format.md
_UNKNOWN = -1


@dataclass(frozen=True)
class FarSettings(Settings):
    distance: int = setting(
        32, "how far back to look: the sampler's block length", least=1, most=MOST_DISTANCE
    )
    width: int = setting(2, "tokens of context; more are harder to forge", least=1, most=64)
    opening: bool = setting(True, "mark the first block by position, which can be forged")
    streams: int = setting(4, "independent tables of scores", least=1, most=256)
    tags: int = setting(0, "allow the tags 0 to N-1", least=0, most=MOST_TAGS)


class Far(TableScheme):
    name = "far"
    Settings = FarSettings

    @property
    def reach(self) -> int:
        """How far back a context begins."""
        return int(self.settings.distance + self.settings.width - 1)

    @property
    def first(self) -> int:
        """The first token with a cell. Never the very first, whose space is often stripped."""
        return 1 if self.settings.opening else self.reach

    def marker(self, rng: Rng, tag: int | None) -> "FarMarker":
        return FarMarker(self, rng, tag)

    def chain(self, ids: Ints) -> tuple[Ints, Ints]:
        padded = np.append(ID_LIMIT + np.arange(self.reach, 0, -1), ids)
        first = min(self.first, len(ids))
        context = [padded[first + back : len(ids) + back] for back in range(self.settings.width)]
        return _cells([*context, ids[first:]]), np.arange(max(first - 1, 0), len(ids))


class FarMarker(TableMarker):
    def __init__(self, scheme: Far, rng: Rng, tag: int | None) -> None:
        super().__init__(scheme, rng, tag)
        self._backs = range(scheme.reach, scheme.settings.distance - 1, -1)
        self._first = scheme.first

    def cells(self, positions: Ints, tokens: Ints) -> Ints:
        places = distinct(positions)
        around = [[self._token(at - back) for at in places.tolist()] for back in self._backs]
        context = np.array(around).take(places.searchsorted(positions), axis=1)
        has_cell = (context != _UNKNOWN).all(axis=0)
        has_cell &= positions >= (self.start or 0) + self._first
        return np.where(has_cell, _cells([*context, tokens]), NO_CELL)[None]

    def _token(self, position: int) -> int:
        """Before the output's start, a stand-in that says how far before."""
        before = (self.start or 0) - position
        return ID_LIMIT + before if before > 0 else self.known.get(position, _UNKNOWN)


def _cells(parts: list[Ints]) -> Ints:
    mixed = np.zeros(len(parts[0]), dtype=np.uint64)
    for part in parts:
        mixed = mixed * _MIXER + part.astype(np.uint64)
    return (mixed % np.uint64(2**62)).astype(np.int64)
