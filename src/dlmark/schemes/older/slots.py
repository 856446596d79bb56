"""For `gumbel` and `redgreen`: a cell is (slot, token), and slot = (position + start) mod m."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from dlmark.core.arrays import Floats, Ints, Rng
from dlmark.core.noise import Noise
from dlmark.core.settings import Settings, setting
from dlmark.core.vocabulary import Vocabulary
from dlmark.schemes.base import ID_LIMIT, Marker, Passage, Scheme, Score, distinct
from dlmark.schemes.older.alignment import Alignment

_TOKENS_AT_ONCE, _CELLS_AT_ONCE = 64, 128


@dataclass(frozen=True)
class SlotSettings(Settings):
    m: int = setting(
        512, "the period of the scores; the detector tries every offset", least=1, most=2048
    )


class SlotScheme(Scheme):
    detectors = 1

    def __init__(self, settings: Any, noise: Noise, vocabulary: Vocabulary | None) -> None:
        super().__init__(settings, noise, vocabulary)
        self.slots: int = settings.m
        self.tries = self.slots * self.detectors

    @abstractmethod
    def cell_scores(self, uniforms: Floats) -> Floats: ...

    @abstractmethod
    def log_p(self, total: float, cells: int) -> float:
        """The tail of a sum of cell scores, corrected for the offsets."""

    @abstractmethod
    def likelihood_ratios(self, uniforms: Floats) -> Floats:
        """Weights of mean at most 1 that are large for the cells of a marked text."""

    def best_offset(self, ids: Ints) -> tuple[float, int]:
        """The largest sum over distinct cells at any offset, and the number of those cells."""
        slots = self.slots
        cells = distinct(ids * slots + np.arange(len(ids)) % slots)
        tokens, rows = np.unique(cells // slots, return_inverse=True)
        totals = np.zeros(slots)
        for first in range(0, len(tokens), _TOKENS_AT_ONCE):
            group = tokens[first : first + _TOKENS_AT_ONCE]
            low, high = np.searchsorted(rows, [first, first + len(group)])
            scores = self.cell_scores(self.noise.grid(group, range(slots)))
            # A cell adds its token's scores, turned by its place, to the sums at all offsets.
            turned = sliding_window_view(np.hstack([scores, scores]), slots, axis=1)
            for start in range(low, high, _CELLS_AT_ONCE):
                own = slice(start, min(start + _CELLS_AT_ONCE, high))
                totals += turned[rows[own] - first, cells[own] % slots].sum(axis=0)
        return float(totals.max()), len(cells)

    def align(self, ids: Ints) -> Alignment:
        tokens, rows = np.unique(ids, return_inverse=True)
        table = np.empty((len(tokens), self.slots))
        for first in range(0, len(tokens), _TOKENS_AT_ONCE):
            group = slice(first, first + _TOKENS_AT_ONCE)
            table[group] = self.likelihood_ratios(self.noise.grid(tokens[group], range(self.slots)))
        return Alignment(rows, table)

    def score_aligned(self, ids: Ints, alignment: Alignment) -> Score:
        """`score`, for a scheme that can reuse the alignment of a search."""
        return self.score(ids)

    def search(self, ids: Ints, log_level: float) -> tuple[Score, list[Passage]]:
        alignment = self.align(ids)
        return self.score_aligned(ids, alignment), [
            Passage(start, end, Score(log_p, end - start))
            for start, end, log_p in alignment.passages(log_level)
        ]


class SlotMarker(Marker):
    def __init__(self, scheme: SlotScheme, rng: Rng) -> None:
        super().__init__()
        self.scheme = scheme
        self._start = int(rng.integers(scheme.slots))

    def slot(self, position: int) -> int:
        return (position + self._start) % self.scheme.slots

    def cells(self, positions: Ints, tokens: Ints) -> Ints:
        return ((positions + self._start) % self.scheme.slots * ID_LIMIT + tokens)[None]

    def uniforms(self, cells: Ints) -> Floats:
        return self.scheme.noise.at(cells % ID_LIMIT, cells // ID_LIMIT)

    def scores(self, cells: Ints) -> Floats:
        return self.scheme.cell_scores(self.uniforms(cells))
