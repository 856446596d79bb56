"""For schemes whose cells follow from the text around a token: streams, tags and passages."""

import math
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dlmark.core.arrays import Floats, Ints, Rng
from dlmark.core.noise import Noise
from dlmark.core.tails import best_of, log_gamma_tail
from dlmark.core.vocabulary import Vocabulary
from dlmark.errors import TooLargeError
from dlmark.schemes.base import NEVER, NO_CELL, Marker, Passage, Scheme, Score, distinct
from dlmark.schemes.older import runs

_MOST_WORK = 2**33  # cells times tables for one text: about a minute
_CELLS_IN_CACHE = 2**17
# A window that passes rises by 1.3 to 2.3 for each nat that it needs, and by 1 if barely marked.
_LEAST_RISE = 0.85


class TableScheme(Scheme):
    """An output races in one table of clocks: a stream of its tag. The detector tries them all.

    The settings have `streams` and `tags`.
    """

    def __init__(self, settings: Any, noise: Noise, vocabulary: Vocabulary | None) -> None:
        super().__init__(settings, noise, vocabulary)
        self.tags = settings.tags
        self.tries = (settings.tags + 1) * settings.streams

    @abstractmethod
    def chain(self, ids: Ints) -> tuple[Ints, Ints]:
        """A text's n cells in order, and the indices of n + 1 tokens that they lie between."""

    def log_p(self, total: float, cells: int) -> float:
        return best_of(log_gamma_tail(total, cells), self.tries)

    def score(self, ids: Ints) -> Score:
        return self.score_all([ids])[0]

    def search(self, ids: Ints, log_level: float) -> tuple[Score, list[Passage]]:
        return self.search_all([ids], [log_level])[0]

    def score_all(self, texts: Sequence[Ints]) -> list[Score]:
        kinds, scores = [distinct(self.chain(ids)[0]) for ids in texts], [Score()] * len(texts)
        for members, cells in self._batches(kinds):
            best, unused = _Best(cells != NO_CELL), _rows(cells == NO_CELL)
            for _, uniforms in self._grids(cells):
                uniforms[unused] = 1
                best.add(_products(uniforms, len(members)))
            for member, found in zip(members, best.found(), strict=True):
                scores[member] = self._result(*found)
        return scores

    def search_all(
        self, texts: Sequence[Ints], log_levels: Sequence[float]
    ) -> list[tuple[Score, list[Passage]]]:
        chains = [self.chain(ids) for ids in texts]
        scores = [Score()] * len(texts)
        passages: list[list[Passage]] = [[] for _ in texts]
        for members, cells in self._batches([cells for cells, _ in chains]):
            since, is_cell = runs.since_seen(cells), cells != NO_CELL
            best = _Best(is_first := is_cell & (since == NEVER))
            unscreened, uncounted = _rows(~is_cell | (since <= runs.JUST_SEEN)), _rows(~is_first)
            rises = np.array([self._least_rise(len(chains[n][0]), log_levels[n]) for n in members])
            for tables, uniforms in self._grids(cells):
                uniforms[unscreened] = runs.NEUTRAL
                for row, column, *ends in runs.screen(_products(uniforms, len(members)), rises):
                    member = members[row]
                    passages[member] += self._passages(
                        *chains[member],
                        since[row],
                        slice(*ends),
                        tables[column],
                        log_levels[member],
                    )
                uniforms[uncounted] = 1
                best.add(_products(uniforms, len(members)))
            for member, found in zip(members, best.found(), strict=True):
                scores[member] = self._result(*found)
        return list(zip(scores, passages, strict=True))

    def _passages(
        self, cells: Ints, solid: Ints, since: Ints, stretch: slice, table: int, log_level: float
    ) -> Iterator[Passage]:
        least_rise, windows = self._least_rise(len(cells), log_level), _windows(len(cells))
        since, cells, solid = since[: len(cells)][stretch], cells[stretch], solid[stretch.start :]
        scores = cell_scores(self.noise.at(cells, table))
        for first, last in runs.rising_runs(scores, since, least_rise):
            start, end = (first + n for n in runs.tighten(cells[first:last], scores[first:last]))
            _, firsts = np.unique(cells[start:end], return_index=True)
            score = self._result(float(scores[start + firsts].sum()), len(firsts), table)
            score = replace(score, log_p=best_of(score.log_p, windows * (end - start)))
            if score.log_p <= log_level:
                yield Passage(int(solid[start]), int(solid[end]) + 1, score)

    def _least_rise(self, cells: int, log_level: float) -> float:
        return _LEAST_RISE * (math.log(_windows(cells) * self.tries) - log_level)

    def _batches(self, chains: list[Ints]) -> Iterator[tuple[list[int], Ints]]:
        """Short texts go together, as [texts, cells], since an array call costs more than they."""
        waiting = sorted((len(cells), index) for index, cells in enumerate(chains) if len(cells))
        while waiting:
            if (longest := waiting[-1][0]) * self.tries > _MOST_WORK:
                raise TooLargeError(
                    f"a key for {self.tags:,} tags reads at most {_MOST_WORK // self.tries:,} "
                    "token pairs in one text; split the text"
                )
            width = math.ceil(longest / (2 * runs.BLOCK)) * 2 * runs.BLOCK
            count = min(len(waiting), max(1, _CELLS_IN_CACHE // (width * self.tries)))
            members, cells = (
                [waiting.pop()[1] for _ in range(count)],
                np.full((count, width), NO_CELL),
            )
            for row, member in zip(cells, members, strict=True):
                row[: len(chains[member])] = chains[member]
            yield members, cells

    def _grids(self, cells: Ints) -> Iterator[tuple[range, Floats]]:
        """The uniforms of as many tables at a time as stay in the processor's cache."""
        size = max(2, _CELLS_IN_CACHE // cells.size // 2 * 2)
        return self.noise.grids(_by_block(cells), self.tries, size)

    def _result(self, total: float, cells: int, table: int) -> Score:
        tag = table // self.settings.streams - 1
        return Score(self.log_p(total, cells), cells, tag=tag if tag >= 0 else None)


class _Best:
    """The table in which each text's counted cells have the highest sum."""

    def __init__(self, is_counted: NDArray[np.bool_]) -> None:
        self._counts = is_counted.sum(axis=1).tolist()
        self._totals: list[Floats] = []

    def add(self, products: Floats) -> None:
        """Of the next tables."""
        pairs = products[:, ::2] * products[:, 1::2]
        self._totals.append(np.add.reduce(np.log(pairs, out=pairs), axis=1))

    def found(self) -> Iterator[tuple[float, int, int]]:
        """(sum, cells, table)"""
        totals = -np.concatenate(self._totals, axis=1)
        return zip(totals.max(1).tolist(), self._counts, totals.argmax(1).tolist(), strict=True)


def _windows(cells: int) -> float:
    """The search only proposes windows. Each is then tested as if every window had been tried,
    with a share 1 / (n * its length * H_n) of the level: the shares sum to at most 1."""
    return cells * (1 + math.log(cells))


def _by_block(values: NDArray[Any]) -> NDArray[Any]:
    """[texts, cells], flat: the first cell of every block, then the second, and so on."""
    return values.reshape(-1, runs.BLOCK).T.ravel()


def _rows(is_chosen: NDArray[np.bool_]) -> Ints:
    return _by_block(is_chosen).nonzero()[0]


def _products(uniforms: Floats, texts: int) -> Floats:
    """[texts, blocks, tables]. Products save most logarithms, and 16 uniforms cannot underflow."""
    shape = (runs.BLOCK, texts, -1, uniforms.shape[1])
    products: Floats = np.multiply.reduce(uniforms.reshape(shape))
    return products


def cell_scores(uniforms: Floats) -> Floats:
    """Works in place."""
    return np.negative(np.log(uniforms, out=uniforms), out=uniforms)


class TableMarker(Marker):
    def __init__(self, scheme: TableScheme, rng: Rng, tag: int | None) -> None:
        super().__init__()
        streams = scheme.settings.streams
        first = 0 if tag is None else (tag + 1) * streams
        self._noise, self.table = scheme.noise, first + int(rng.integers(streams))

    def uniforms(self, cells: Ints) -> Floats:
        return self._noise.at(cells, self.table)
