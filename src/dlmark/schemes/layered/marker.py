"""One output's view of the layered scheme, in plain NumPy. The kernel is held to it."""

from collections.abc import Callable

import numpy as np

from dlmark.core.arrays import Floats, Ints, Words
from dlmark.core.labels import NO_LABEL
from dlmark.schemes.base import NO_CELL, Marker
from dlmark.schemes.layered.cells import CELL_BITS, LAYERS, PAIRS, SEAL, TAG, Cells


class LayeredMarker(Marker):
    # There are no streams to pay for. This is what lets two answers to one prompt differ.
    keyed_share = 7 / 8

    def __init__(
        self, cells: Cells, describe: Callable[[Ints], tuple[Words, Ints]], tag: int | None
    ) -> None:
        super().__init__()
        self._cells, self._describe, self._tag = cells, describe, tag

    def cells(self, positions: Ints, tokens: Ints) -> Ints:
        """Sharing a race weakens all that share it, so runs race only where no pair does."""
        pairs, runs = np.split(self.steered_cells(positions, tokens), [2])
        runs[:, (pairs != NO_CELL).any(axis=0)] = NO_CELL
        tagged = [] if self._tag is None else [pairs | TAG << CELL_BITS]
        return np.concatenate([pairs, *tagged, runs])

    def steered_cells(self, positions: Ints, tokens: Ints) -> Ints:
        width = self._cells.width
        cells = np.full((2 + width, len(tokens)), NO_CELL)
        is_solid = self._describe(tokens)[0] != NO_LABEL
        for position, solid in set(zip(positions.tolist(), is_solid.tolist(), strict=True)):
            here = ((positions == position) & (is_solid == solid)).nonzero()[0]
            left, right = self._context(position, -1)[::-1], self._context(position, 1)
            line = np.tile(np.array([*left, *[0] * solid, *right], np.int64)[:, None], len(here))
            line[len(left) : len(left) + solid] = tokens[here]
            labels, weights = map(list, self._describe(line))
            for side, size, cells_of in ((0, 2, self._cells.pairs), (2, width, self._cells.runs)):
                # Those that hold the token; or, if it has no label, that reach across it.
                last = min(len(left) + solid - 1, len(line) - size)
                for row, at in enumerate(range(max(0, len(left) - size + 1), last + 1), side):
                    cells[row, here] = cells_of(labels[at : at + size], weights[at : at + size])
        return cells

    def adjacent_cells(self, lefts: Ints, rights: Ints) -> Ints:
        (left, left_weight), (right, right_weight) = map(self._describe, (lefts, rights))
        cells = self._cells.pairs([left, right], [left_weight, right_weight])
        return np.where((left != NO_LABEL) & (right != NO_LABEL), cells, NO_CELL)

    def uniforms(self, cells: Ints) -> Floats:
        uniforms = np.ones(cells.shape)
        for layer in LAYERS:
            if (own := cells >> CELL_BITS == layer).any():
                uniforms[own] = self._cells.uniforms(layer, cells[own], self._tag_in(layer))
        return uniforms

    def scores_by_stream(self, cells: Ints) -> Floats:
        scores, layers = np.ones((len(cells), len(LAYERS))), cells >> CELL_BITS
        for layer in (PAIRS, SEAL) if self._tag is None else LAYERS:
            if (own := layers == (SEAL if layer == SEAL else PAIRS)).any():
                uniforms = self._cells.uniforms(layer, cells[own], self._tag_in(layer))
                scores[own, layer] = -np.log(uniforms)
        return scores

    def loop_costs(self, cells: Ints) -> Floats:
        """A repeated run holds repeated pairs, which have paid already."""
        return np.outer(cells >> CELL_BITS == PAIRS, np.array(LAYERS) == PAIRS).astype(np.float64)

    def _tag_in(self, layer: int) -> int:
        return (self._tag or 0) if layer == TAG else 0

    def _context(self, position: int, side: int) -> list[int]:
        """The labelled tokens on one side, nearest first, as far as all are known."""
        found: list[int] = []
        while len(found) < self._cells.width - 1:
            if (token := self.known.get(position := position + side)) is None:
                break
            if self._describe(np.array([token]))[0][0] != NO_LABEL:
                found.append(token)
        return found
