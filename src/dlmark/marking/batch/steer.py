"""Compiled: steering one turn's commits. `marking/steering.py` is its twin, and says why."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dlmark.core.arrays import Floats, Ints
from dlmark.core.compiled import Record, inlined, inner, part
from dlmark.marking.batch.cells import (
    complete_all,
    describe,
    has_part,
    is_end,
    put,
    read_around,
    score,
    token_at,
    uses,
    write,
)
from dlmark.marking.batch.layout import CANVAS_SIZE, UNKNOWN, Shortlists, Tables
from dlmark.marking.guard import Classes, may_enter, settle, survey
from dlmark.marking.pace import set_prices, tick
from dlmark.marking.tuning import (
    COMES_ANYWAY,
    COMMITS_AT_ONE_PRICE,
    LOOK_AHEAD,
    MOST_GAIN,
    MOST_SCORE,
    POSITION_WEIGHT,
    SWAP_COST,
)
from dlmark.schemes.layered.cells import CELL_BITS, LEAST_PAIR_WEIGHT, PAIRS, SEAL

_READ_AHEAD = 32  # tokens that the guard sees after the last position in question
_OPENING = 48  # tokens, before which the guard settles none
_LONGEST_GAP = 256  # the guard waits no longer for a token that it was never told
_STAYS = 1.0  # in log probability: what a token is worth for standing in a draft already


class Desk(NamedTuple):
    """One turn's masks, and room to steer them."""

    positions: Ints
    plausible: Ints
    probabilities: NDArray[np.float32]
    contexts: Record
    gains: Floats  # [masks, k]; NaN until worked out, and good while the context `is_read`
    guesses: Ints  # the sampler's own commit, or else the likeliest token
    is_taken: NDArray[np.bool_]  # by one of this step's commits
    draft: Ints
    permits: NDArray[np.uint8]


@part
def new_desk(lists: Shortlists, contexts: Record) -> Desk:
    rows, room = len(contexts), CANVAS_SIZE
    return Desk(
        lists.positions,
        lists.plausible,
        lists.probabilities,
        contexts,
        np.empty((rows, lists.plausible.shape[1])),
        np.empty(rows, np.int64),
        np.empty(rows, np.bool_),
        np.empty(room, np.int64),
        np.empty(room, np.uint8),
    )


@part
def desk_for(desk: Desk, turn: Record) -> Desk:
    first, last = turn.first, turn.first + turn.count
    for row in range(turn.count):
        desk.guesses[row], desk.is_taken[row] = desk.plausible[first + row, 0], False
    return Desk(
        desk.positions[first:last], desk.plausible[first:last], desk.probabilities[first:last],
        desk.contexts, desk.gains, desk.guesses, desk.is_taken, desk.draft, desk.permits,
    )  # fmt: skip


@inner
def steer(
    slot: Record,
    tables: Tables,
    classes: Classes,
    desk: Desk,
    committed: Ints,
    is_random: bool,
    chosen: Ints,
) -> None:
    """`chosen` has the sampler's own tokens at the `committed` rows, and is changed in place."""
    rows, is_behind = len(desk.positions), False
    for own in committed:
        put(slot, desk.positions[own], UNKNOWN)
        desk.guesses[own], desk.is_taken[own], chosen[own] = chosen[own], True, UNKNOWN
    for index, own in enumerate(committed):
        row, token = own, desk.guesses[own]
        if is_random and not slot.is_steady:
            slot.raced_excess += _excess(slot, tables, desk, own)
        if index % COMMITS_AT_ONE_PRICE == 0:
            is_behind = set_prices(slot, is_random)
            for other in range(rows):
                desk.contexts[other].is_read = False
        desk.is_taken[own] = False
        if is_behind:
            row, token = _best(slot, tables, classes, desk, own, 0, rows, UNKNOWN)
        slot.pushed += row != own or token != desk.guesses[own]
        desk.guesses[own] = desk.plausible[own, 0]
        desk.is_taken[row], chosen[row] = True, token
        write(slot, tables, desk.contexts[row], desk.positions[row], token, True)
        for side in (-1, 1):  # a cell needs all between its tokens, so only the next mask gains any
            other = row + side
            while 0 <= other < rows and chosen[other] != UNKNOWN:
                other += side
            if 0 <= other < rows:
                desk.contexts[other].is_read = False


@inner
def redraft(slot: Record, tables: Tables, classes: Classes, desk: Desk, draft: Ints) -> None:
    """Choose again at every position, from the left. `draft` has the tokens that stand there."""
    for row, position in enumerate(desk.positions):
        put(slot, position, UNKNOWN if _has_choice(slot, desk, row) else desk.guesses[row])
    for row, position in enumerate(desk.positions):
        put(slot, position, UNKNOWN)
        token = desk.guesses[row]
        if _has_choice(slot, desk, row):
            set_prices(slot, False)
            desk.contexts[row].is_read = False
            token = _best(slot, tables, classes, desk, row, row, row + 1, draft[row])[1]
        write(slot, tables, desk.contexts[row], position, token, False)
        tick(slot)
        draft[row] = token


@inner
def _has_choice(slot: Record, desk: Desk, row: int) -> bool:
    chances = desk.probabilities[row]
    return bool(len(chances) > 1 and chances[1] >= slot.share * chances[0])


@inner
def _best(
    slot: Record,
    tables: Tables,
    classes: Classes,
    desk: Desk,
    own: int,
    first: int,
    last: int,
    standing: int,
) -> tuple[int, int]:
    """The row among [first, last), and its token."""
    origin, size = _survey(slot, classes, desk, first, last)
    best_row, best_token = own, desk.guesses[own]
    if not _permit(slot, desk, own, origin, size):
        slot.guarded += 1
        return best_row, best_token
    own_p = slot.share * desk.probabilities[own, 0]
    for column in range(desk.plausible.shape[1]):
        if desk.plausible[own, column] == best_token:
            own_p = max(own_p, desk.probabilities[own, column])
    own_worth = math.log(own_p) + POSITION_WEIGHT * math.log(desk.probabilities[own, 0])
    reach = _STAYS * (standing != UNKNOWN)
    for column in range(slot.columns):
        reach += MOST_GAIN * slot.prices[column]
    best_p, best = own_p, -np.inf
    for turn in range(first - 1, last):  # the sampler's own commit comes first, and so wins a tie
        row = own if turn < first else turn
        permit = _permit(slot, desk, row, origin, size)
        if not permit or (row != own and _is_crowded(desk, row)):
            continue
        for_place = POSITION_WEIGHT * math.log(desk.probabilities[row, 0])
        least = max(
            slot.share * desk.probabilities[row, 0], math.exp(own_worth - reach - for_place)
        )
        if least > desk.probabilities[row, 0] and turn >= first:
            continue
        anyway = _appraise(slot, tables, classes, desk, row, permit, least)
        if turn < first:
            best = _gain(slot, tables, desk, own, best_token) - anyway
            best += _STAYS * (best_token == standing)
            continue
        for column in range(desk.plausible.shape[1]):
            token, p = desk.plausible[row, column], np.float64(desk.probabilities[row, column])
            if p < least:
                break
            value = desk.gains[row, column] - anyway - SWAP_COST + _STAYS * (token == standing)
            if value > best and _may_enter(slot, classes, permit, token):
                value -= max(own_worth - math.log(p) - for_place, 0)
                if value > best:
                    best, best_row, best_token, best_p = value, row, token, p
    slot.given_up += math.log(own_p / best_p)
    return best_row, best_token


@inner
def _survey(slot: Record, classes: Classes, desk: Desk, first: int, last: int) -> tuple[int, int]:
    """Have the guard read from its last settled token on: (that position, how many)."""
    start = desk.positions[first]
    if slot.committed >= _OPENING or start - slot.unread > _OPENING:
        while slot.unread < start:
            token = token_at(slot, slot.unread)
            if token != UNKNOWN:
                settle(classes, slot.guard, token)
            elif start - slot.unread <= _LONGEST_GAP:
                break
            slot.unread, slot.has_settled = max(slot.unread + 1, start - CANVAS_SIZE), True
    origin = min(slot.unread, start)
    reach = min(desk.positions[last - 1] + 1 + _READ_AHEAD - origin, len(desk.draft))
    size, row = 0, first
    for index in range(reach):
        token = token_at(slot, origin + index)
        if row < len(desk.positions) and desk.positions[row] == origin + index:
            token = desk.guesses[row] if token == UNKNOWN else token
            row += 1
        desk.draft[index] = token
        size = size if token == UNKNOWN else index + 1
    survey(classes, slot.guard, desk.draft[:size], desk.permits[:size])
    return origin, size


@inlined
def _permit(slot: Record, desk: Desk, row: int, origin: int, size: int) -> int:
    position = desk.positions[row]
    if position - origin >= size or position >= slot.end or is_end(slot, desk.guesses[row]):
        return 0
    return np.int64(desk.permits[position - origin])  # type: ignore[return-value]


@inlined
def _is_crowded(desk: Desk, row: int) -> bool:
    for other in range(max(row - 1, 0), min(row + 2, len(desk.positions))):
        if desk.is_taken[other] and abs(desk.positions[other] - desk.positions[row]) <= 1:
            return True
    return False


@inlined
def _may_enter(slot: Record, classes: Classes, permit: int, token: int) -> bool:
    return bool(may_enter(classes, slot.guard, permit, token) and not is_end(slot, token))


@inlined
def _appraise(
    slot: Record, tables: Tables, classes: Classes, desk: Desk, row: int, permit: int, least: float
) -> float:
    """Work out the gains of a row's options, and give what it will earn anyway."""
    if not desk.contexts[row].is_read:
        read_around(slot, tables, desk.positions[row], desk.contexts[row])
        for column in range(desk.gains.shape[1]):
            desk.gains[row, column] = np.nan
    mean = 0.0
    for column in range(desk.plausible.shape[1]):
        token, p = desk.plausible[row, column], desk.probabilities[row, column]
        if p < least:
            break
        if _may_enter(slot, classes, permit, token):
            if math.isnan(desk.gains[row, column]):
                desk.gains[row, column] = _gain(slot, tables, desk, row, token)
            mean += p * desk.gains[row, column]
    return COMES_ANYWAY * mean


@inlined
def _gain(slot: Record, tables: Tables, desk: Desk, row: int, token: int) -> float:
    context, gain = desk.contexts[row], 0.0
    for index in range(complete_all(slot, tables, context, token)):
        gain += _cell_gain(slot, tables, context.cells[index])
    label, weight = describe(tables, token)
    for side in (-1, 1):
        beside, position = row + side, desk.positions[row] + side
        if not label or not 0 <= beside < len(desk.positions):
            continue
        if desk.positions[beside] != position or token_at(slot, position) != UNKNOWN:
            continue
        own_part = label * slot.multipliers[int(side < 0)]
        for column in range(desk.plausible.shape[1]):
            p = desk.probabilities[beside, column]
            if p < LOOK_AHEAD:
                break
            other, other_weight = describe(tables, desk.plausible[beside, column])
            if other and weight + other_weight >= LEAST_PAIR_WEIGHT:
                total = own_part + other * slot.multipliers[int(side > 0)]
                gain += p * _cell_gain(slot, tables, np.int64(total >> slot.shift))
    return gain


@inlined
def _cell_gain(slot: Record, tables: Tables, cell: Any) -> float:
    gain, is_used = 0.0, uses(slot, cell) > 0
    if is_used and slot.width:
        return 0.0 if cell >> CELL_BITS == SEAL else -slot.repeat_cost * slot.prices[PAIRS]
    for column in range(slot.columns):
        if slot.prices[column] and has_part(slot, cell, column):
            excess = (
                -slot.repeat_cost
                if is_used
                else min(score(slot, tables, cell, column), MOST_SCORE) - 1
            )
            gain += slot.prices[column] * excess
    return gain


@inner
def _excess(slot: Record, tables: Tables, desk: Desk, row: int) -> float:
    context, excess = desk.contexts[row], 0.0
    read_around(slot, tables, desk.positions[row], context)
    context.is_read = False  # its gains were not worked out
    for index in range(complete_all(slot, tables, context, desk.guesses[row])):
        if not uses(slot, context.cells[index]):
            excess += score(slot, tables, context.cells[index], slot.stream) - 1
    return excess
