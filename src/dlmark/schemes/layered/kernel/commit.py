"""Compiled: the sampler's own commits in one turn. `Order.commit` is the plain loop's."""

import math
from typing import NamedTuple

import numpy as np

from dlmark.core.arrays import Floats, Ints
from dlmark.core.compiled import Record, inlined, inner, part
from dlmark.schemes.layered.kernel.cells import put
from dlmark.schemes.layered.kernel.layout import FAILED, UNKNOWN, Shortlists, Tables
from dlmark.schemes.layered.kernel.race import Track, race, random

_UNLISTED = 1e-3  # the chance that is left to one unkeyed outcome, "further down the ranks"


class Outcomes(NamedTuple):
    """Room for one turn's distinct outcomes, and then for its rows."""

    rows: Ints
    tokens: Ints
    chances: Floats
    confidence: Floats
    heap: Ints
    ranked: Ints
    hazards: Floats  # by rank
    listed: Ints  # the rank of each outcome on the track
    unranked: Ints  # by row: how many outcomes are left
    mass: Floats  # and their chance
    committed: Ints  # rows, in the order of their commits


@part
def new_outcomes(rows: int, width: int) -> Outcomes:
    ints, floats = np.empty((7, rows * width), np.int64), np.empty((4, rows * width))
    return Outcomes(
        ints[0],
        ints[1],
        floats[0],
        floats[1],
        ints[2],
        ints[3],
        floats[2],
        ints[4],
        ints[5],
        floats[3],
        ints[6],
    )


@inner
def commit(
    slot: Record,
    tables: Tables,
    turn: Record,
    lists: Shortlists,
    room: tuple[Record, Outcomes, Track],
    chosen: Ints,
) -> int:
    """Write tokens to `chosen`, by row, and give their number; or FAILED, if a law is no law."""
    contexts, outcomes, track = room
    size = _list(turn, lists, outcomes)
    if size == FAILED:
        return FAILED
    positions = lists.positions[turn.first : turn.first + turn.count]
    if turn.by_token:
        for place in range(size):
            outcomes.heap[place] = place
        for place in range(size // 2 - 1, -1, -1):
            _sift(outcomes, place, size)
    done = cursor = ranked = 0
    while done < turn.count:
        if turn.by_token:
            bar = -np.inf if done < turn.quota else turn.bar
            count, rest, ranked = _by_token(outcomes, track, chosen, bar, cursor, ranked, size)
        else:
            count = _by_law(turn, outcomes, track, chosen, size) if done < turn.quota else 0
            rest = 0.0
        if not count:
            break
        for row in range(turn.count if count > 1 or rest else 0):
            contexts[row].is_read = False
        winner = race(slot, tables, turn, positions, contexts, track, count, rest)
        cursor = outcomes.listed[min(winner, count - 1)] + 1
        if winner < count:
            row = outcomes.committed[done] = track.rows[winner]
            chosen[row] = track.tokens[winner]
            if turn.slot >= 0:
                put(slot, positions[row], chosen[row])
            done += 1
    return done


@inner
def _list(turn: Record, lists: Shortlists, outcomes: Outcomes) -> int:
    size = 0
    for row in range(turn.count):
        at, first, total, last = turn.first + row, size, 0.0, UNKNOWN
        # Dream's noise on the choice, which is held fixed.
        noise = (
            -turn.noise * math.log(-math.log(random(turn))) if turn.by_token and turn.noise else 0
        )
        for column in range(lists.tokens.shape[1]):
            weight = np.float64(lists.weights[at, column])
            if not 0 <= weight < np.inf:
                return FAILED
            if weight > 0:
                if lists.tokens[at, column] != last:  # even draws of one token stand together
                    last = outcomes.tokens[size] = lists.tokens[at, column]
                    outcomes.rows[size], outcomes.chances[size] = row, 0
                    outcomes.confidence[size] = lists.confidence[at, column] + noise
                    size += 1
                outcomes.chances[size - 1] += weight
                total += weight
        if not total:
            return FAILED
        for outcome in range(first, size):
            outcomes.chances[outcome] /= total
        outcomes.unranked[row], outcomes.mass[row] = size - first, 1
    return size


@inner
def _by_token(
    outcomes: Outcomes, track: Track, chosen: Ints, bar: float, rank: int, ranked: int, size: int
) -> tuple[int, float, int]:
    """Go down the ranks, sorting only as far as needed: (outcomes, the chance of none, ranked)."""
    count, passed = 0, 1.0
    while passed > _UNLISTED and rank < size:
        if rank == ranked:
            outcome = outcomes.ranked[rank] = outcomes.heap[0]
            ranked += 1
            outcomes.heap[0] = outcomes.heap[size - ranked]
            _sift(outcomes, 0, size - ranked)
            row, chance = outcomes.rows[outcome], outcomes.chances[outcome]
            outcomes.unranked[row] -= 1
            is_last = not outcomes.unranked[row] or chance >= outcomes.mass[row]
            outcomes.hazards[rank] = 1 if is_last else chance / outcomes.mass[row]
            outcomes.mass[row] -= chance
        outcome = outcomes.ranked[rank]
        if outcomes.confidence[outcome] < bar:
            break
        if chosen[outcomes.rows[outcome]] == UNKNOWN:
            track.rows[count], track.tokens[count] = (
                outcomes.rows[outcome],
                outcomes.tokens[outcome],
            )
            track.chances[count], outcomes.listed[count] = passed * outcomes.hazards[rank], rank
            passed *= 1 - outcomes.hazards[rank]
            count += 1
        rank += 1
    return count, passed, ranked


@inlined
def _sift(outcomes: Outcomes, place: int, size: int) -> None:
    heap, confidence = outcomes.heap, outcomes.confidence
    while 2 * place + 1 < size:
        child = 2 * place + 1
        if child + 1 < size and _is_ahead(confidence, heap[child + 1], heap[child]):
            child += 1
        if not _is_ahead(confidence, heap[child], heap[place]):
            return
        heap[place], heap[child] = heap[child], heap[place]
        place = child


@inlined
def _is_ahead(confidence: Floats, one: int, other: int) -> bool:
    """A tie goes to the left."""
    lead = confidence[one] - confidence[other]
    return bool((lead > 0) | ((lead == 0) & (one < other)))


@inner
def _by_law(turn: Record, outcomes: Outcomes, track: Track, chosen: Ints, size: int) -> int:
    best = -1
    for outcome in range(size):
        is_open = chosen[outcomes.rows[outcome]] == UNKNOWN
        if is_open and (best < 0 or outcomes.confidence[outcome] > outcomes.confidence[best]):
            best = outcome
    count, total = 0, 0.0
    for outcome in range(size):
        row = outcomes.rows[outcome]
        if chosen[row] == UNKNOWN and (turn.noise or row == outcomes.rows[best]):
            behind = outcomes.confidence[outcome] - outcomes.confidence[best]
            odds = math.exp(behind / turn.noise) if behind else 1.0
            track.rows[count], track.tokens[count] = row, outcomes.tokens[outcome]
            track.chances[count] = odds * outcomes.chances[outcome]
            total += track.chances[count]
            count += 1
    for outcome in range(count):
        track.chances[outcome] /= total
    return count
