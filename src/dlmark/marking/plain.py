"""One output's mark under any scheme but the default one, in plain NumPy."""

from collections.abc import Collection, Sequence

import numpy as np

from dlmark.core.arrays import Floats, Ints, Rng
from dlmark.core.clocks import LEAST_KEYED, Clocks, draw
from dlmark.marking.base import Mark
from dlmark.marking.plain_steering import PlainSteering
from dlmark.marking.policy import Plan
from dlmark.schemes.base import NO_CELL, distinct
from dlmark.steering import rule
from dlmark.steering.guard import Guard


class PlainMark(Mark):
    def __init__(
        self, plan: Plan, rng: Rng, length: int, prompt: Sequence[int], end_ids: Collection[int]
    ) -> None:
        scheme = plan.scheme
        self.plan, self.marker, self._rng = plan, scheme.marker(rng, plan.tag), rng
        self.clocks = Clocks(self.marker.uniforms, scheme.cell_count, rng)
        self.steering, self.loop = np.zeros(1, rule.STATE)[0], None
        if plan.steers:
            rule.start(self.steering, plan.strength_within(length), (1,))
            guard = Guard(scheme.vocabulary if plan.guard else None, prompt, end_ids)
            self.loop = PlainSteering(self.marker, guard, self.steering)

    def begin_at(self, position: int) -> None:
        if self.marker.start is None:
            self.marker.start = position
        if self.loop:
            rule.begin_at(self.steering, position)

    def token_at(self, position: int) -> int | None:
        return self.marker.known.get(position)

    def _write(self, position: int, token: int, is_due: bool) -> None:
        self.begin_at(position)
        if self.loop:
            self.loop.write(position, token, is_due=is_due)
        self.marker.known[position] = token

    def race(self, positions: Ints, tokens: Ints, chances: Floats) -> int:
        """Draw an index with these chances, and note its outcome: a token at a position.

        `chances` may have one more entry, for committing nothing.
        """
        is_keyed = self.plan.scheme.exact and len(chances) > 1
        winner = self._keyed(positions, tokens, chances) if is_keyed else draw(chances, self._rng)
        if winner < len(tokens):
            self.marker.known[int(positions[winner])] = int(tokens[winner])
        return winner

    def _keyed(self, positions: Ints, tokens: Ints, chances: Floats) -> int:
        listed = (chances[: len(tokens)] > LEAST_KEYED).nonzero()[0]
        if not len(listed):
            return draw(chances, self._rng)
        cells = self.marker.cells(positions[listed], tokens[listed])
        # An outcome's chance is shared between its cells. Where cells coincide, their rates add.
        is_cell = cells != NO_CELL
        entrant, touched = is_cell.nonzero()[1], cells[is_cell]
        shares = chances[listed[entrant]] / is_cell.sum(axis=0)[entrant]
        racing = distinct(touched)
        cell_of_share = racing.searchsorted(touched)
        unkeyed = chances.copy()
        unkeyed[listed[entrant]] = 0

        rates = np.bincount(cell_of_share, shares).astype(np.float64, copy=False)
        winner = self.clocks.race(racing, rates, unkeyed.sum())
        if winner is None:
            return draw(unkeyed, self._rng)
        return int(listed[entrant[draw(shares * (cell_of_share == winner), self._rng)]])
