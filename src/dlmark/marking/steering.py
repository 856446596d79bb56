"""Steering, for any scheme, in plain NumPy. It is not exact. `batch/steer.py` is held to it.

The sampler's own commit stands while the evidence is on course. Otherwise it gives way to the
plausible position and token that buy the most score for the log probability given up.
"""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from itertools import repeat

import numpy as np
from numpy.typing import NDArray

from dlmark.core.arrays import Floats, Ints
from dlmark.core.compiled import Record
from dlmark.marking import pace
from dlmark.marking.guard import Guard
from dlmark.marking.policy import Plan
from dlmark.marking.tuning import (
    COMES_ANYWAY,
    COMMITS_AT_ONE_PRICE,
    LOOK_AHEAD,
    MOST_GAIN,
    MOST_SCORE,
    POSITION_WEIGHT,
    SWAP_COST,
)
from dlmark.schemes.base import NO_CELL, Marker

Commit = tuple[int, int]  # a position and its token


@dataclass(frozen=True)
class Plausible:
    """The likeliest tokens at each masked position, best first, before temperature and filters."""

    positions: Ints  # [n], ascending
    tokens: Ints  # [n, k]
    probabilities: Floats  # [n, k]


def start_pace(
    record: Record, plan: Plan, streams: int, length: int, ends: Collection[int]
) -> None:
    horizon = plan.horizon(length, ends)
    if plan.has_deadline:
        assert plan.target_p
        pace.start_deadline(record, streams, plan.target_p, plan.scheme.tries, length, horizon)
    else:
        pace.start_steady(record, *plan.steady_rates(horizon))


class Steering:
    def __init__(self, marker: Marker, guard: Guard, plan: Plan, length: int) -> None:
        self._marker, self._guard = marker, guard
        self._columns = marker.scores_by_stream(np.zeros(1, dtype=np.int64)).shape[1]
        self._pace = np.zeros(1, pace.FIELDS)[0]
        start_pace(self._pace, plan, self._columns, length, guard.end_ids)
        self._uses: Counter[int] = Counter()  # by cell
        self.share = float(self._pace["share"])
        self.pushed = self.guarded = 0
        self.given_up = 0.0  # log probability

    def steer(self, commits: list[Commit], plausible: Plausible, is_random: bool) -> list[Commit]:
        """What to commit in place of the sampler's own commits."""
        known, steered, is_behind = self._marker.known, list(commits), False
        for position, _ in commits:
            known.pop(position, None)
        for index, own in enumerate(commits):
            if is_random and not self._pace["is_steady"]:
                self._pace["raced_excess"] += self._excess(*own)
            if index % COMMITS_AT_ONE_PRICE == 0:
                is_behind = pace.set_prices(self._pace, is_random)
            if is_behind:
                steered[index] = self._best(steered, index, plausible)
            self.pushed += steered[index] != own
            self.write(*steered[index], is_due=True)
        return steered

    def write(self, position: int, token: int, *, is_due: bool) -> None:
        """Add a token's cells to the evidence, and withdraw those of one that it replaces."""
        known = self._marker.known
        if (earlier := known.pop(position, None)) is not None:
            self._count(position, earlier, -1)
        self._count(position, token, 1)
        known[position] = token
        if is_due and earlier is None:
            pace.tick(self._pace)

    def _count(self, position: int, token: int, sign: int) -> None:
        for cell in () if token in self._guard.end_ids else self._cells_of(position, token):
            before = self._uses[cell]
            self._uses[cell] = max(before + sign, 0)
            if bool(before) != bool(self._uses[cell]):
                scores = self._marker.scores_by_stream(np.array([cell]))[0]
                self._pace["lead"][: self._columns] += sign * (scores - 1)
                self._pace["cells"] += sign

    def _cells_of(self, position: int, token: int) -> list[int]:
        cells = self._marker.steered_cells(np.array([position]), np.array([token]))
        return [cell for cell in cells.ravel().tolist() if cell != NO_CELL]

    def _excess(self, position: int, token: int) -> float:
        new = [cell for cell in self._cells_of(position, token) if not self._uses[cell]]
        return float((self._marker.scores(np.array(new, dtype=np.int64)) - 1).sum())

    def _best(self, commits: list[Commit], index: int, plausible: Plausible) -> Commit:
        own, probabilities = commits[index], plausible.probabilities
        own_row = int(plausible.positions.searchsorted(own[0]))
        log_p = np.log(probabilities.clip(min=1e-30))
        own_log_p = log_p[own_row, plausible.tokens[own_row] == own[1]].max(
            initial=log_p[own_row, 0] + np.log(self.share)
        )
        is_likely = probabilities >= self.share * probabilities[:, :1]
        reach = MOST_GAIN * self._pace["prices"][: self._columns].sum()
        is_likely &= (
            log_p + POSITION_WEIGHT * (log_p[:, :1] - log_p[own_row, 0]) >= own_log_p - reach
        )
        rows, columns = self._options(commits, index, plausible, is_likely).nonzero()
        if not len(rows):
            return own
        # The sampler's own commit comes first, and so wins a tie.
        tokens = np.append(own[1], plausible.tokens[rows, columns])
        token_log_p = np.append(own_log_p, log_p[rows, columns])
        chances = np.append(0, probabilities[rows, columns])
        rows = np.append(own_row, rows)
        worth = token_log_p + POSITION_WEIGHT * log_p[rows, 0]
        # Nothing is rewarded for being likelier than the sampler's draw: that would cool it.
        costs = np.maximum(worth[0] - worth, 0) + SWAP_COST
        costs[0] = 0
        gains = self._gains(rows, tokens, plausible)
        gains -= COMES_ANYWAY * np.bincount(rows, chances * gains)[rows]
        best = int((gains - costs).argmax())
        self.given_up += float(token_log_p[0] - token_log_p[best])
        return int(plausible.positions[rows[best]]), int(tokens[best])

    def _options(
        self, commits: list[Commit], index: int, plausible: Plausible, is_likely: NDArray[np.bool_]
    ) -> NDArray[np.bool_]:
        known, (own, _) = self._marker.known, commits[index]
        positions, tokens = plausible.positions.tolist(), plausible.tokens.tolist()
        guesses = {at: row[0] for at, row in zip(positions, tokens, strict=True) if at not in known}
        # Neighbours that are written in one step know nothing of each other, and often clash.
        crowded = {at + side for at, _ in commits if at != own for side in (-1, 0, 1)} - {own}
        wanted = {
            at: row[:count]
            for at, row, count in zip(positions, tokens, is_likely.sum(axis=1), strict=True)
            if at not in known and at not in crowded
        }
        allowed = self._guard.options(known, guesses | dict(commits[index:]), wanted)
        options = np.zeros_like(is_likely)
        if own not in allowed:
            self.guarded += 1
            return options
        for row, at in enumerate(positions):
            if at in allowed:
                options[row, : len(allowed[at])] = allowed[at]
        return options

    def _gains(self, rows: Ints, tokens: Ints, plausible: Plausible) -> Floats:
        """The worth of the score that each outcome adds now, and may add beside a masked place."""
        marker, positions = self._marker, plausible.positions
        gains: Floats = self._cell_gains(marker.steered_cells(positions[rows], tokens)).sum(axis=0)
        is_masked = np.array([at not in marker.known for at in positions.tolist()])
        chances = plausible.probabilities * (plausible.probabilities >= LOOK_AHEAD)
        reach = int(np.count_nonzero(chances, axis=1).max())
        for side in (-1, 1) if reach else ():
            beside = (rows + side).clip(0, len(positions) - 1)
            ahead = ((positions[beside] == positions[rows] + side) & is_masked[beside]).nonzero()[0]
            if len(ahead):
                pair = tokens[ahead, None], plausible.tokens[beside[ahead], :reach]
                expected = self._cell_gains(marker.adjacent_cells(*pair[::side]))
                gains[ahead] += (expected * chances[beside[ahead], :reach]).sum(axis=1)
        return gains

    def _cell_gains(self, cells: Ints) -> Floats:
        marker, flat = self._marker, cells.ravel()
        uses = np.fromiter(map(self._uses.get, flat.tolist(), repeat(0)), np.int64, len(flat))
        excess = marker.scores_by_stream(flat).clip(max=MOST_SCORE) - 1
        gains = excess * (marker.echo**uses)[:, None]
        gains -= self._pace["repeat_cost"] * (uses > 0)[:, None] * marker.loop_costs(flat)
        worth = gains @ self._pace["prices"][: self._columns]
        return np.where(flat == NO_CELL, 0, worth).reshape(cells.shape)
