"""The evidence of several texts, laid end to end. NumPy's calls cost more than one text's work."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from dlmark.core.arrays import Ints, Words
from dlmark.core.labels import NO_LABEL
from dlmark.schemes.base import NEVER, NO_CELL
from dlmark.schemes.layered.cells import PAIRS, SEAL, Cells
from dlmark.schemes.layered.evidence import Evidence
from dlmark.schemes.layered.scores import SHAPES, scores_of

TOKENS_AT_ONCE = 2**14  # whose arrays stay in the processor's cache


class Total(NamedTuple):
    """Over the distinct cells of one layer in one text."""

    score: float
    shape: int
    cells: int


class Batch:
    def __init__(self, cells: Cells, labels: Words, weights: Ints, lengths: Sequence[int]) -> None:
        """The labels and weights are those of all tokens, and `lengths` divides them into texts."""
        self._tokens = (labels != NO_LABEL).nonzero()[0]
        self._firsts = np.cumsum([0, *lengths])
        self._edges = self._tokens.searchsorted(self._firsts)
        starts, sizes = self._edges[:-1], self._edges[1:] - self._edges[:-1]
        places = np.arange(len(self._tokens)) - starts.repeat(sizes)  # in its own text
        labels, weights = labels[self._tokens], weights[self._tokens]
        self._layers = [_layer(cells, layer, labels, weights, places) for layer in (PAIRS, SEAL)]

    def __iter__(self) -> Iterator[tuple[Ints, Evidence, Evidence]]:
        """For each text: which of its tokens have a label, and its pairs and its seal."""
        pairs, seal = self._layers
        for first, (start, end) in zip(self._firsts, pairwise(self._edges.tolist()), strict=False):
            yield self._tokens[start:end] - first, pairs[start:end], seal[start:end]

    def totals(self, layer: int) -> Iterator[Total]:
        """For each text."""
        evidence = self._layers[layer]
        firsts = (evidence.since == NEVER).nonzero()[0]
        edges = firsts.searchsorted(self._edges)
        counts = edges[1:] - edges[:-1]
        filled = counts.nonzero()[0]
        scores, shapes = np.zeros(len(counts)), np.zeros_like(counts)
        scores[filled] = np.add.reduceat(evidence.scores[firsts], edges[filled])
        shapes[filled] = np.add.reduceat(evidence.shapes[firsts], edges[filled])
        return map(Total, scores.tolist(), shapes.tolist(), counts.tolist())


def _layer(keyed: Cells, layer: int, labels: Words, weights: Ints, places: Ints) -> Evidence:
    width, cells_of = (2, keyed.pairs) if layer == PAIRS else (keyed.width, keyed.runs)
    cells, scores = np.full(len(labels), NO_CELL), np.zeros(len(labels))
    shapes = SHAPES[layer].take(weights)
    for start in range(width - 1, len(labels), 2 * TOKENS_AT_ONCE):
        end = min(start + 2 * TOKENS_AT_ONCE, len(labels))
        shifts = [slice(start - back, end - back) for back in reversed(range(width))]
        found = cells_of([labels[one] for one in shifts], [weights[one] for one in shifts])
        found[places[start:end] < width - 1] = NO_CELL  # it would begin in the text before
        cells[start:end] = found
        filled = start + (found != NO_CELL).nonzero()[0]
        scores[filled] = scores_of(keyed.uniforms(layer, cells[filled]), shapes[filled])
    evidence = Evidence.of(cells, scores, shapes)
    np.putmask(evidence.since, evidence.since > places, NEVER)  # it stood in another text
    return evidence
