"""The default key in the plain loop, written for clarity. The kernel's steering is held to it."""

import numpy as np

from dlmark.core.labels import NO_LABEL
from dlmark.marking.plain import PlainMark
from dlmark.marking.plain_steering import PlainSteering
from dlmark.schemes.base import NO_CELL, Marker
from dlmark.schemes.layered.cells import CELL_BITS, PAIRS, SEAL, TAG
from dlmark.schemes.layered.scores import SHAPES, SPREADS, scores_of
from dlmark.steering import rule
from dlmark.steering.guard import Guard

SHAPE_SHIFT = CELL_BITS + 2


class TwinMarker(Marker):
    """A cell carries its shape above its layer."""

    def __init__(self, scheme, tag=None):
        super().__init__()
        self._cells, self._describe, self._tag = scheme.cells, scheme.labels_and_weights, tag

    def cells(self, positions, tokens):
        width = self._cells.width
        cells = np.full((2 + width, len(tokens)), NO_CELL)
        is_solid = self._describe(tokens)[0] != NO_LABEL
        for position, solid in set(zip(positions.tolist(), is_solid.tolist(), strict=True)):
            here = ((positions == position) & (is_solid == solid)).nonzero()[0]
            left, right = self._context(position, -1)[::-1], self._context(position, 1)
            line = np.tile(np.array([*left, *[0] * solid, *right], np.int64)[:, None], len(here))
            line[len(left) : len(left) + solid] = tokens[here]
            labels, weights = map(list, self._describe(line))
            for side, size, layer in ((0, 2, PAIRS), (2, width, SEAL)):
                # Those that hold the token; or, if it has no label, that reach across it.
                last = min(len(left) + solid - 1, len(line) - size)
                for row, at in enumerate(range(max(0, len(left) - size + 1), last + 1), side):
                    part = slice(at, at + size)
                    cells[row, here] = self._shaped(layer, labels[part], weights[part])
        return cells

    def adjacent_cells(self, lefts, rights):
        (left, left_weight), (right, right_weight) = map(self._describe, (lefts, rights))
        cells = self._shaped(PAIRS, [left, right], [left_weight, right_weight])
        return np.where((left != NO_LABEL) & (right != NO_LABEL), cells, NO_CELL)

    def uniforms(self, cells):
        return np.random.default_rng(0).random(len(cells))  # greedy decoding has no race

    def by_layer(self, cells):
        """[cells, layers]: the scores as the rule takes them."""
        shapes, layers = cells >> SHAPE_SHIFT & 15, cells >> CELL_BITS & 3
        scores = np.zeros((len(cells), 3))
        for layer in (PAIRS, SEAL) if self._tag is None else (PAIRS, SEAL, TAG):
            own = layers == (SEAL if layer == SEAL else PAIRS)
            uniforms = self._cells.uniforms(layer, cells[own], self._tag if layer == TAG else 0)
            scores[own, layer] = (scores_of(uniforms, shapes[own]) - shapes[own]) / SPREADS[layer]
        return scores

    def _shaped(self, layer, labels, weights):
        cells = (self._cells.runs if layer == SEAL else self._cells.pairs)(labels, weights)
        return cells | SHAPES[layer, weights[-1]] << SHAPE_SHIFT

    def _context(self, position, side):
        """The labelled tokens on one side, nearest first, as far as all are known."""
        found = []
        while len(found) < self._cells.width - 1:
            if (token := self.known.get(position := position + side)) is None:
                break
            if self._describe(np.array([token]))[0][0] != NO_LABEL:
                found.append(token)
        return found


class TwinSteering(PlainSteering):
    def scores(self, cells, uses):
        scores = self._marker.by_layer(cells) * (uses == 0)[:, None]
        scores[:, PAIRS] += rule.LOOP_SCORE * (uses > 0) * (cells >> CELL_BITS & 3 == SEAL)
        return scores


class TwinMark(PlainMark):
    """It takes the place of `SlotMark`, under greedy decoding."""

    def __init__(self, plan, length, prompt, end_ids):
        self.plan, self.marker = plan, TwinMarker(plan.scheme, plan.tag)
        self.steering, self._rng = np.zeros(1, rule.STATE)[0], np.random.default_rng(0)
        rule.start(self.steering, plan.strength_within(length), plan.scheme.weights(plan.tag))
        guard = Guard(plan.scheme.vocabulary if plan.guard else None, prompt, end_ids)
        self.loop = TwinSteering(self.marker, guard, self.steering)


def pair_scores(key, lefts, rights):
    marker = TwinMarker(key.engine)
    cells = marker.adjacent_cells(*np.broadcast_arrays(np.atleast_1d(lefts), np.atleast_1d(rights)))
    return marker.by_layer(cells)[:, PAIRS]
