"""Reaching a target p-value when the sampler has too little randomness. This is not exact.

The sampler's own commit stands while the evidence is on course. Otherwise it gives way to the
plausible position and token that buy the most score for the log probability given up, at one
price for the whole output, which rises with the shortfall.
"""

import math
from collections import Counter
from dataclasses import dataclass
from itertools import repeat
from statistics import NormalDist
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from dlmark.core.arrays import Floats, Ints
from dlmark.schemes.base import NO_CELL, Marker

if TYPE_CHECKING:
    from dlmark.marking.guard import Guard

PLAUSIBLE_TOKENS = 16
# Of the probability of a position's best token, before temperature. A sharp model has too few such
# tokens for a target below 1e-8, which lowers the bar to its fourth root.
PLAUSIBLE_SHARE, _LEAST_SHARE = 0.01, 1e-5

_MARGIN = 1.5  # nats, for cells that are lost when the text is tokenised again
_PRICE = 4.0  # log probability for a unit of score, for each unit that a token still has to add
_MOST_PRICE = 6.0
_POSITION_WEIGHT = 3.0  # passing over the surest position costs more than its own confidence shows
_MOST_SCORE = 5.0  # evidence that rests on a few cells is lost with them
_REPEAT_COST = 0.5  # in score: a loop adds no evidence
_SWAP_COST = 0.05  # so that nothing is pushed for next to nothing
_STREAM_FOCUS = 0.27  # the detector pays for every stream, so the leading ones are followed
_LOOK_AHEAD = 6  # tokens at a masked neighbour
_COMES_ANYWAY = 0.7  # of a position's mean gain: it is earned even if the position waits
_LEAST_TOKENS_LEFT = 8
_EARLY_END_SHARE, _EARLY_END_TOKENS = 0.6, 160  # where to be done, if the output may end early
_TRIAL_SHARE = 1 / 8  # of the way, a random sampler is left to show what the races give

Commit = tuple[int, int]  # a position and its token


@dataclass(frozen=True)
class Plausible:
    """The likeliest tokens at each masked position, best first, before temperature and filters."""

    positions: Ints  # [n], ascending
    tokens: Ints  # [n, k]
    probabilities: Floats  # [n, k]


class Steering:
    def __init__(
        self, marker: Marker, guard: "Guard", target_p: float, tries: int, length: int
    ) -> None:
        self._marker, self._guard, self._length = marker, guard, length
        self.target_p = target_p
        self._share = min(PLAUSIBLE_SHARE, max(target_p**0.25, _LEAST_SHARE))
        self._z = -NormalDist().inv_cdf(max(target_p / tries * math.exp(-_MARGIN), 1e-300))
        early = min(_EARLY_END_SHARE * length, _EARLY_END_TOKENS)
        self._horizon = early if guard.end_ids else length
        self._uses: Counter[int] = Counter()  # by cell
        self._totals = np.zeros(marker.scores_by_stream(np.zeros(1, dtype=np.int64)).shape[1])
        self._committed = 0
        self._raced_excess = 0.0  # what the sampler's own commits scored above chance
        self.pushed = self.guarded = 0
        self.given_up = 0.0  # log probability

    def steer(self, commits: list[Commit], plausible: Plausible, is_random: bool) -> list[Commit]:
        """What to commit in place of the sampler's own commits."""
        known, steered = self._marker.known, list(commits)
        for position, _ in commits:
            known.pop(position, None)
        for index, own in enumerate(commits):
            if is_random:
                self._raced_excess += self._excess(*own)
            if (price := self._price(is_random)) > 0:
                steered[index] = self._best(own, dict(commits[index + 1 :]), plausible, price)
            position, token = steered[index]
            self.pushed += steered[index] != own
            self._committed += 1
            self.count(position, token)
            known[position] = token
        return steered

    def count(self, position: int, token: int) -> None:
        """Add the cells that a token completes to the evidence."""
        if token not in self._guard.end_ids:
            cells = self._cells_of(position, token)
            if len(new := self._unused(cells)):
                self._totals += self._marker.scores_by_stream(new).sum(axis=0)
            self._uses.update(cells)

    def _cells_of(self, position: int, token: int) -> set[int]:
        cells = self._marker.cells(np.array([position]), np.array([token]))
        return set(cells.ravel().tolist()) - {NO_CELL}

    def _unused(self, cells: set[int]) -> Ints:
        return np.array([cell for cell in cells if cell not in self._uses], dtype=np.int64)

    def _excess(self, position: int, token: int) -> float:
        return float((self._marker.scores(self._unused(self._cells_of(position, token))) - 1).sum())

    def _price(self, is_random: bool) -> float:
        done = self._committed
        if is_random and done < _TRIAL_SHARE * self._horizon:
            return 0.0
        rest = self._length - done  # an output may run past the length that it was steered for
        left = max(
            self._horizon - done, rest if 0 < rest < _LEAST_TOKENS_LEFT else _LEAST_TOKENS_LEFT
        )
        cells = len(self._uses) + left
        # The quantile of a Gamma law, by Wilson and Hilferty.
        goal = cells * (1 - 1 / (9 * cells) + self._z / (3 * math.sqrt(cells))) ** 3
        from_races = max(0, self._raced_excess - math.sqrt(done)) / max(done, 1)
        # Chance alone adds 1 for each cell, give or take the root of their number.
        expected = self._totals.max() + left * (1 + from_races) - 0.5 * math.sqrt(left)
        return min(float(_PRICE * (goal - expected) / left), _MOST_PRICE)

    def _best(
        self, own: Commit, later: dict[int, int], plausible: Plausible, price: float
    ) -> Commit:
        rows, columns = self._options(own, later, plausible).nonzero()
        if not len(rows):
            return own
        own_row = int(plausible.positions.searchsorted(own[0]))
        log_p = np.log(plausible.probabilities.clip(min=1e-30))
        own_log_p = log_p[own_row, plausible.tokens[own_row] == own[1]].max(
            initial=log_p[own_row, -1]
        )
        # The sampler's own commit comes first, and so wins a tie.
        tokens = np.append(own[1], plausible.tokens[rows, columns])
        token_log_p = np.append(own_log_p, log_p[rows, columns])
        chances = np.append(0, plausible.probabilities[rows, columns])
        rows = np.append(own_row, rows)
        worth = token_log_p + _POSITION_WEIGHT * log_p[rows, 0]
        # Nothing is rewarded for being likelier than the sampler's draw: that would cool it.
        costs = np.maximum(worth[0] - worth, 0) + _SWAP_COST
        costs[0] = 0
        gains = self._gains(rows, tokens, plausible)
        gains -= _COMES_ANYWAY * np.bincount(rows, chances * gains)[rows]
        best = int((price * gains - costs).argmax())
        self.given_up += float(token_log_p[0] - token_log_p[best])
        return int(plausible.positions[rows[best]]), int(tokens[best])

    def _options(
        self, own: Commit, later: dict[int, int], plausible: Plausible
    ) -> NDArray[np.bool_]:
        known, probabilities = self._marker.known, plausible.probabilities
        likely = probabilities >= self._share * probabilities[:, :1]
        positions, tokens = plausible.positions.tolist(), plausible.tokens.tolist()
        guesses = {at: row[0] for at, row in zip(positions, tokens, strict=True) if at not in known}
        wanted = {
            at: row[:count]
            for at, row, count in zip(positions, tokens, likely.sum(axis=1).tolist(), strict=True)
            if at not in known and at not in later
        }
        allowed = self._guard.options(known, {**guesses, **later, own[0]: own[1]}, wanted)
        options = np.zeros_like(likely)
        if own[0] not in allowed:
            self.guarded += 1
            return options
        for row, at in enumerate(positions):
            if at in allowed:
                options[row, : len(allowed[at])] = allowed[at]
        return options

    def _gains(self, rows: Ints, tokens: Ints, plausible: Plausible) -> Floats:
        """The score above chance that each outcome adds now, and may add beside a masked place."""
        marker, positions = self._marker, plausible.positions
        gains: Floats = self._cell_gains(marker.cells(positions[rows], tokens)).sum(axis=0)
        is_masked = np.array([at not in marker.known for at in positions.tolist()])
        for side in (-1, 1):
            beside = (rows + side).clip(0, len(positions) - 1)
            ahead = ((positions[beside] == positions[rows] + side) & is_masked[beside]).nonzero()[0]
            if len(ahead):
                pair = tokens[ahead, None], plausible.tokens[beside[ahead], :_LOOK_AHEAD]
                chances = plausible.probabilities[beside[ahead], :_LOOK_AHEAD]
                expected = self._cell_gains(marker.adjacent_cells(*pair[::side])) * chances
                gains[ahead] += expected.sum(axis=1)
        return gains

    def _cell_gains(self, cells: Ints) -> Floats:
        flat = cells.ravel()
        weights = np.exp(_STREAM_FOCUS * (self._totals - self._totals.max()))
        scores = self._marker.scores_by_stream(flat).clip(max=_MOST_SCORE) @ weights / weights.sum()
        uses = np.fromiter(map(self._uses.get, flat.tolist(), repeat(0)), np.int64, len(flat))
        gains = (scores - 1) * self._marker.echo**uses - _REPEAT_COST * (uses > 0)
        return np.where(flat == NO_CELL, 0, gains).reshape(cells.shape)
