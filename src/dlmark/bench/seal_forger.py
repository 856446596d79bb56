"""A forger of the layered key, who may reuse every run of tokens that it has seen."""

from collections.abc import Callable

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from dlmark.bench.chain import Chain
from dlmark.bench.steady_writer import Outputs
from dlmark.core.arrays import Floats, Ints, Rng
from dlmark.core.clocks import draw
from dlmark.schemes.base import NO_CELL
from dlmark.schemes.layered import Layered
from dlmark.schemes.layered.cells import PAIRS, SEAL
from dlmark.schemes.layered.scores import SHAPES, SPREADS, scores_of

TOPIC_EVERY = 10  # tokens of its own
_TOKEN_BITS, _CONTEXT_MASK, _MULTIPLIER = 20, 2**43 - 1, 0x9E3779B1
_POWER, _PAIR_SHARE = 16, 0.25  # the seal is what it is after
_PIECE_RUNS, _PIECES_OF_A_SIZE = (1, 2, 3, 4, 6, 9, 14), 400
_FEWEST_IN_A_BIN = 20


class Guesses:
    """What each pair or run in the outputs is expected to score, above chance.

    Cells are binned by how often they were seen, by how much more often than the `chances` of their
    last tokens explain, and by the `gaps` of those tokens. The forger is granted each bin's mean
    score among the other cells, which it could learn with a key of its own.
    """

    def __init__(
        self,
        ids: Ints,
        width: int,
        chances: Floats,
        gaps: Floats | None,
        excess_of: Callable[[Ints], Floats],
    ) -> None:
        self.width, runs = width, sliding_window_view(ids, width, axis=1)
        self.codes, numbers, counts = np.unique(
            _codes(runs), return_inverse=True, return_counts=True
        )
        self.numbers = numbers.reshape(runs.shape[:2])  # of the cell that starts at each place
        place = np.empty(len(counts), np.int64)
        place[numbers.ravel()] = np.arange(numbers.size)
        rows, columns = np.divmod(place, runs.shape[1])

        contexts = (np.diff(self.codes >> _TOKEN_BITS, prepend=-1) != 0).cumsum() - 1
        self.chances = counts / np.bincount(contexts, counts)[contexts]
        surprise = np.log2(self.chances / chances[rows, columns + width - 2])
        bins = _bin(1.5 * np.log2(counts)) * 16 + _bin(surprise + 3)
        if gaps is not None:
            mean_gaps = np.bincount(numbers.ravel(), gaps[:, width - 1 :].ravel()) / counts
            bins = bins * 16 + _bin(np.ceil(2 * mean_gaps))

        excess = excess_of(runs[rows, columns])
        is_cell, bins = ~np.isnan(excess), 2 * bins + place % 2
        sums = np.bincount(bins[is_cell], excess[is_cell], 2 * 16**3)
        sizes = np.bincount(bins[is_cell], minlength=len(sums))
        prior = sums.sum() / max(sizes.sum(), 1)
        means = (sums + _FEWEST_IN_A_BIN * prior) / (sizes + _FEWEST_IN_A_BIN)
        self.values: Floats = means[bins ^ 1] * is_cell

    def numbers_after(self, written: list[int], options: Ints) -> Ints:
        """The cell that each option would complete; -1 where that was never seen."""
        if len(written) < self.width - 1:
            return np.full(len(options), -1)
        context = 0
        for token in written[1 - self.width :]:
            context = (context + token + 1) * _MULTIPLIER & _CONTEXT_MASK
        low, high = self.codes.searchsorted([context << _TOKEN_BITS, context + 1 << _TOKEN_BITS])
        if low == high:
            return np.full(len(options), -1)
        codes = context << _TOKEN_BITS | options
        numbers = np.minimum(low + self.codes[low:high].searchsorted(codes), high - 1)
        return np.where(self.codes[numbers] == codes, numbers, -1)

    def seen_share(self, ids: Ints) -> float:
        """Of the runs in these rows."""
        codes = _codes(sliding_window_view(ids, self.width, axis=1))
        return float((self.codes.take(self.codes.searchsorted(codes), mode="clip") == codes).mean())


class SealForger:
    """With `has_weights`, it runs the writer's own model, and so sees which tokens were pushed."""

    def __init__(self, model: Chain, seen: Outputs, scheme: Layered, has_weights: bool) -> None:
        self._model, self._scheme, ids = model, scheme, seen.ids
        gaps = seen.gaps.astype(np.float64) if has_weights else None
        self._pairs = Guesses(ids, 2, model.chances(ids[:, :-1], ids[:, 1:]), gaps, self._excess)
        # The pairs' own mark would pass for the seal's, so runs are held against the pairs seen.
        chances = self._pairs.chances[self._pairs.numbers]
        self.runs = Guesses(ids, scheme.cells.width, chances, gaps, self._excess)
        self._cut_pieces(ids)

    def write(self, topic: Ints, length: int, rng: Rng) -> list[int]:
        """Its own words: the model's, tilted to the cells seen, between words of the topic."""
        written: list[int] = []
        laws = self._model.laws
        used: dict[Guesses, list[int]] = {self._pairs: [], self.runs: []}
        for position in range(length):
            if position % TOPIC_EVERY:
                known = written[-1] in laws
                options, weights = laws[written[-1] if known else self._model.openings(1, rng)[0]]
            else:
                options = unused if len(unused := np.setdiff1d(topic, written)) else topic
                weights = np.ones(len(options))
            numbers = {guesses: guesses.numbers_after(written, options) for guesses in used}
            worth = np.zeros(len(options))
            for guesses, share in (self._pairs, _PAIR_SHARE), (self.runs, 1):
                if (is_seen := (own := numbers[guesses]) >= 0).any():
                    is_new = is_seen & (own[:, None] != used[guesses]).all(axis=1)
                    worth += share * guesses.values[own] * is_new
            index = draw(weights * np.exp(_POWER * (worth - worth.max())), rng)
            written.append(int(options[index]))
            for guesses, cells in used.items():
                cells.append(numbers[guesses][index])
        return written

    def collage(self, length: int, rng: Rng) -> list[int]:
        """The quotations that promise most for each token, overlapped where they can be."""
        written, values = [-1] * self.runs.width, self._values.copy()
        whim = np.exp(0.2 * rng.standard_normal(len(self._sizes)))  # so that forgeries differ
        while len(written) < length + self.runs.width:
            overlaps = np.zeros(len(self._sizes), np.int64)
            for size in range(1, self.runs.width):
                fits = np.flatnonzero(self._tokens[:, 0] == written[-size])
                overlaps[fits[(self._tokens[fits, :size] == written[-size:]).all(axis=1)]] = size
            best = (whim * values[self._cells].sum(axis=0) / (self._sizes - overlaps)).argmax()
            written += self._tokens[best, overlaps[best] : self._sizes[best]].tolist()
            values[self._cells[:, best]] = 0
        return written[self.runs.width :][:length]

    def _cut_pieces(self, ids: Ints) -> None:
        """The best stretches of each size, as rows of tokens and columns of cells."""
        numbers, width = self.runs.numbers, self.runs.width
        heights = np.pad(self.runs.values[numbers].astype(np.float32), ((0, 0), (1, 0))).cumsum(1)
        pieces: list[tuple[int, int, int]] = []
        for size in (size for size in _PIECE_RUNS if size <= len(numbers[0])):
            sums = (heights[:, size:] - heights[:, :-size]).ravel()
            # A common stretch stands in many outputs, and is wanted once.
            many = min(len(sums), 100 * _PIECES_OF_A_SIZE)
            best = np.argpartition(-sums, many - 1)[:many]
            best = best[(-sums[best]).argsort()]
            rows, columns = np.divmod(best, heights.shape[1] - size)
            ends = numbers[rows, columns] * len(self.runs.codes) + numbers[rows, columns + size - 1]
            kept = np.sort(np.unique(ends, return_index=True)[1])[:_PIECES_OF_A_SIZE]
            pieces += [(rows[index], columns[index], size) for index in kept]
        most = max(_PIECE_RUNS)
        self._tokens = np.zeros((len(pieces), most + width - 1), np.int64)
        cells = np.full((most, len(pieces)), -1)
        for index, (row, column, size) in enumerate(pieces):
            self._tokens[index, : size + width - 1] = ids[row, column : column + size + width - 1]
            cells[:size, index] = numbers[row, column : column + size]
        self._sizes = np.array([size + width - 1 for *_, size in pieces])
        listed, places = np.unique(cells, return_inverse=True)
        self._cells, self._values = places, self.runs.values[listed] * (listed >= 0)

    def _excess(self, runs: Ints) -> Floats:
        """NaN for what is no cell, which anyone can tell."""
        cells, is_pair = self._scheme.cells, runs.shape[1] == 2
        labels, weights = zip(*map(self._scheme.labels_and_weights, runs.T), strict=True)
        found = (cells.pairs if is_pair else cells.runs)(list(labels), list(weights))
        layer = PAIRS if is_pair else SEAL
        shapes = SHAPES[layer, weights[-1]]
        excess = (scores_of(cells.uniforms(layer, found), shapes) - shapes) / SPREADS[layer]
        return np.where(found == NO_CELL, np.nan, excess)


def _codes(runs: Ints) -> Ints:
    """The context's hash above the last token, so that a context's runs sort together."""
    context = np.zeros(runs.shape[:-1], np.int64)
    for column in range(runs.shape[-1] - 1):
        context = (context + runs[..., column] + 1) * _MULTIPLIER & _CONTEXT_MASK
    return context << _TOKEN_BITS | runs[..., -1]


def _bin(values: Floats) -> Ints:
    return values.clip(0, 15).astype(np.int64)
