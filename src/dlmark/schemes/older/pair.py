"""One clock for each (bucket of a token, bucket of the next token)."""

from dataclasses import dataclass

import numpy as np

from dlmark.core.arrays import Ints, Rng
from dlmark.core.labels import NO_LABEL
from dlmark.core.noise import Noise
from dlmark.core.settings import Settings, setting
from dlmark.core.vocabulary import Vocabulary
from dlmark.schemes.base import MOST_TAGS, NO_CELL, distinct
from dlmark.schemes.older.tables import TableMarker, TableScheme

_UNSEEN = -1


@dataclass(frozen=True)
class PairSettings(Settings):
    # 384 keeps one output's clocks under 2 MB.
    buckets: int = setting(384, "classes that tokens are hashed into", least=2, most=4096)
    streams: int = setting(
        0,
        "independent tables of scores; 0 means 16, or 4 with more than 256 tags",
        least=0,
        most=256,
    )
    tags: int = setting(0, "allow the tags 0 to N-1", least=0, most=MOST_TAGS)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.streams == 0:  # detection reads (tags + 1) x streams tables
            object.__setattr__(self, "streams", 16 if self.tags <= 256 else 4)


class Pair(TableScheme):
    name = "pair"
    Settings = PairSettings
    tolerates_noise = True

    def __init__(self, settings: PairSettings, noise: Noise, vocabulary: Vocabulary | None) -> None:
        super().__init__(settings, noise, vocabulary)
        self.blank = settings.buckets  # stands for tokens without a label, which pairs pass over
        self.cell_count = settings.buckets**2
        self._buckets = np.empty(0, dtype=np.int16)

    def buckets(self, ids: Ints) -> Ints:
        table = self._buckets  # one reference, because another thread may replace it
        missing = int(ids.max(initial=-1)) + 1 - len(table)
        if missing > 0:
            table = self._buckets = np.append(table, np.full(missing, _UNSEEN, dtype=np.int16))
        buckets = table[ids]
        if buckets.min(initial=0) == _UNSEEN:
            new = distinct(ids[buckets == _UNSEEN])
            labels = self.vocabulary.labels(new) if self.vocabulary else new.astype(np.uint64) + 1
            table[new] = np.where(
                labels == NO_LABEL, self.blank, self.noise.buckets(labels, self.blank)
            )
            buckets = table[ids]
        return buckets.astype(np.int64)

    def marker(self, rng: Rng, tag: int | None) -> "PairMarker":
        return PairMarker(self, rng, tag)

    def chain(self, ids: Ints) -> tuple[Ints, Ints]:
        buckets = self.buckets(ids)
        solid = (buckets != self.blank).nonzero()[0]
        buckets = buckets[solid]
        return buckets[:-1] * self.blank + buckets[1:], solid


class PairMarker(TableMarker):
    def __init__(self, scheme: Pair, rng: Rng, tag: int | None) -> None:
        super().__init__(scheme, rng, tag)
        self._scheme = scheme
        self._bucket_of: dict[int, int] = {}  # of known tokens, which are looked up at every step

    def cells(self, positions: Ints, tokens: Ints) -> Ints:
        blank, places = self._scheme.blank, distinct(positions)
        around = [[self._neighbour(at, side) for at in places.tolist()] for side in (-1, 1)]
        left, right = np.array(around).take(places.searchsorted(positions), axis=1)
        own = self._scheme.buckets(tokens)
        # A blank token makes a pair of its two neighbours.
        firsts, seconds = np.array([[left, own], [np.where(own == blank, right, own), right]])
        return self._pairs(firsts, seconds)

    def adjacent_cells(self, lefts: Ints, rights: Ints) -> Ints:
        return self._pairs(self._scheme.buckets(lefts), self._scheme.buckets(rights))

    def _pairs(self, firsts: Ints, seconds: Ints) -> Ints:
        blank = self._scheme.blank
        return np.where((firsts == blank) | (seconds == blank), NO_CELL, firsts * blank + seconds)

    def _neighbour(self, position: int, direction: int) -> int:
        """The nearest bucket on one side if every token up to it is known, or else the blank."""
        while (token := self.known.get(position := position + direction)) is not None:
            if token not in self._bucket_of:
                self._bucket_of[token] = int(self._scheme.buckets(np.array([token]))[0])
            if self._bucket_of[token] != self._scheme.blank:
                return self._bucket_of[token]
        return self._scheme.blank
