"""Listing and scoring the options for the steering rule, from any scheme's `Marker`."""

from collections import Counter
from copy import copy
from typing import NamedTuple, Self

import numpy as np

from dlmark.core.arrays import Floats, Ints
from dlmark.core.compiled import Record
from dlmark.marking.base import Commit
from dlmark.schemes.base import NO_CELL, Marker
from dlmark.steering import rule
from dlmark.steering.guard import Guard

_MOST_SCORE = 5.0  # evidence that rests on a few cells is lost with them


class Plausible(NamedTuple):
    """The likeliest tokens at each masked position, best first, before temperature and filters."""

    positions: Ints  # [n], ascending
    tokens: Ints  # [n, k]
    chances: Floats  # [n, k]


class PlainSteering:
    def __init__(self, marker: Marker, guard: Guard, state: Record) -> None:
        self._marker, self._guard, self._state = marker, guard, state
        self._uses: Counter[int] = Counter()  # by cell

    def steer(self, commits: list[Commit], plausible: Plausible) -> list[Commit]:
        """What to commit in place of the sampler's own commits."""
        known, steered = self._marker.known, list(commits)
        for commit in commits:
            del known[commit.position]
        for index, own in enumerate(commits):
            if rule.is_due(self._state, own.position):
                others = {one.position for one in steered} - {own.position}
                # Neighbours that are written in one step know nothing of each other, and clash.
                crowded = {at + side for at in others for side in (-1, 0, 1)} - {own.position}
                places = set(plausible.positions.tolist()) - crowded
                steered[index] = self._choose(steered[index:], places, plausible, rule.NO_TOKEN)
            self.write(*steered[index][:2], is_due=True)
        return steered

    def redraft(self, draft: Ints, plausible: Plausible) -> Ints:
        """Choose again at every position, from the left. Nothing counts as evidence yet."""
        trial, (positions, tokens, chances) = self._copy(), plausible
        known, draft = trial._marker.known, draft.copy()
        has_choice = (chances[:, 1:2] >= self._state["floor"] * chances[:, :1]).any(axis=1)
        known |= zip(positions[~has_choice].tolist(), tokens[~has_choice, 0].tolist(), strict=True)
        for row, position in enumerate(positions.tolist()):
            known.pop(position, None)
            own = Commit(position, int(tokens[row, 0]))
            if has_choice[row] and rule.is_due(trial._state, position):
                own = trial._choose([own], {position}, plausible, int(draft[row]))
            trial.write(position, own.token, is_due=True)
            draft[row] = own.token
        return draft

    def write(self, position: int, token: int, *, is_due: bool) -> None:
        """Add a token's cells to the evidence, and withdraw those of one that it replaces."""
        known = self._marker.known
        if (earlier := known.pop(position, None)) is not None:
            self._count(position, earlier, -1)
        self._count(position, token, 1)
        known[position] = token
        if is_due and earlier is None and token not in self._guard.end_ids:
            rule.tick(self._state)

    def scores(self, cells: Ints, uses: Ints) -> Floats:
        """[cells, layers]: what each would add above chance, after so many uses."""
        fresh = self._marker.scores(cells).clip(max=_MOST_SCORE) - 1
        scores: Floats = fresh * self._marker.echo**uses + rule.REPEAT_SCORE * (uses > 0)
        return scores[:, None]

    def _copy(self) -> Self:
        trial = copy(self)
        trial._marker, trial._guard = copy(self._marker), self._guard.copy()
        trial._marker.known, trial._uses = dict(self._marker.known), self._uses.copy()
        trial._state = np.array([self._state], rule.STATE)[0]
        return trial

    def _count(self, position: int, token: int, sign: int) -> None:
        cells = self._marker.cells(np.array([position]), np.array([token])).ravel()
        for cell in () if token in self._guard.end_ids else cells[cells != NO_CELL].tolist():
            before = self._uses[cell]
            self._uses[cell] = max(before + sign, 0)
            if bool(before) != bool(self._uses[cell]):
                [scores] = self.scores(np.array([cell]), np.zeros(1, np.int64))
                for layer, score in enumerate(scores.tolist()):
                    rule.credit(self._state, layer, sign * score)

    def _choose(
        self, waiting: list[Commit], places: set[int], plausible: Plausible, standing: int
    ) -> Commit:
        """For the first of the `waiting` commits, among the tokens at these places."""
        own, known, (positions, tokens, chances) = waiting[0], self._marker.known, plausible
        is_listed = chances >= self._state["floor"] * chances[:, :1]
        is_listed &= np.array([at in places and at not in known for at in positions])[:, None]
        guesses = dict(zip(positions.tolist(), tokens[:, 0].tolist(), strict=True))
        guesses = {at: token for at, token in guesses.items() if at not in known}
        wanted = {
            int(positions[row]): tokens[row, is_listed[row]].tolist()
            for row in is_listed[:, 0].nonzero()[0]
        }
        permits = self._guard.options(known, guesses | {one[0]: one[1] for one in waiting}, wanted)

        rows, columns = is_listed.nonzero()
        own_row = int(positions.searchsorted(own.position))
        own_chance = chances[own_row, tokens[own_row] == own.token].max(initial=0)
        options = np.zeros(1 + len(rows), rule.OPTION)
        options["token"] = [own.token, *tokens[rows, columns]]
        options["chance"] = [own_chance, *chances[rows, columns]]
        options["is_permitted"] = [own.position in permits] + [
            permit for at, some in wanted.items() for permit in permits.get(at, [False] * len(some))
        ]
        rows = np.append(own_row, rows)
        options["position"], options["best"] = positions[rows], chances[rows, 0]
        scores = self._scores_at(rows, options["token"], plausible)
        options["scores"][:, : scores.shape[1]] = scores
        chosen = rule.choose(self._state, options, standing)
        return Commit(int(options["position"][chosen]), int(options["token"][chosen]), chosen > 0)

    def _scores_at(self, rows: Ints, tokens: Ints, plausible: Plausible) -> Floats:
        """What each token adds now, and may add beside a masked neighbour."""
        marker, positions = self._marker, plausible.positions
        scores: Floats = self._scores_of(marker.cells(positions[rows], tokens)).sum(axis=0)
        is_masked = np.array([at not in marker.known for at in positions.tolist()])
        chances = plausible.chances * (plausible.chances >= rule.LOOK_AHEAD)
        reach = int(np.count_nonzero(chances, axis=1).max())
        for side in (-1, 1) if reach else ():
            beside = (rows + side).clip(0, len(positions) - 1)
            ahead = ((positions[beside] == positions[rows] + side) & is_masked[beside]).nonzero()[0]
            if len(ahead):
                pair = tokens[ahead, None], plausible.tokens[beside[ahead], :reach]
                expected = self._scores_of(marker.adjacent_cells(*pair[::side]))
                scores[ahead] += (expected * chances[beside[ahead], :reach, None]).sum(axis=1)
        return scores

    def _scores_of(self, cells: Ints) -> Floats:
        flat = cells.ravel()
        scores = self.scores(flat, np.array([self._uses[cell] for cell in flat.tolist()]))
        return np.where(flat[:, None] == NO_CELL, 0, scores).reshape(*cells.shape, -1)
