"""Compiled: listing and scoring the options for the steering rule, in one turn."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dlmark.core.arrays import Ints
from dlmark.core.compiled import Record, inlined, inner, part
from dlmark.schemes.layered.cells import CELL_BITS, LEAST_PAIR_WEIGHT, PAIRS, SEAL, TAG
from dlmark.schemes.layered.kernel.cells import (
    complete_all,
    describe,
    excess,
    is_end,
    put,
    read_around,
    token_at,
    uses,
    write,
)
from dlmark.schemes.layered.kernel.layout import CANVAS_SIZE, UNKNOWN, Shortlists, Tables
from dlmark.schemes.layered.scores import SHAPES
from dlmark.steering import rule
from dlmark.steering.guard import Classes, may_enter, settle, survey
from dlmark.steering.rule import LOOK_AHEAD, LOOP_SCORE, OPTION

_READ_AHEAD = 32  # tokens that the guard sees after the last position in question
_UNSETTLED = 48  # tokens, before which the guard settles none
_LONGEST_GAP = 256  # the guard waits no longer for a token that it was never told


class Desk(NamedTuple):
    """One turn's masks, and room to steer them."""

    positions: Ints
    plausible: Ints
    probabilities: NDArray[np.float32]
    options: Record
    rows: Ints  # of the options
    guesses: Ints  # the sampler's own commit, or else the likeliest token
    is_taken: NDArray[np.bool_]  # by one of this step's commits
    draft: Ints
    permits: NDArray[np.uint8]


@part
def new_desk(lists: Shortlists, rows: int) -> Desk:
    options = 1 + rows * lists.plausible.shape[1]
    return Desk(
        lists.positions,
        lists.plausible,
        lists.probabilities,
        np.empty(options, OPTION),
        np.empty(options, np.int64),
        np.empty(rows, np.int64),
        np.empty(rows, np.bool_),
        np.empty(CANVAS_SIZE, np.int64),
        np.empty(CANVAS_SIZE, np.uint8),
    )


@part
def desk_for(desk: Desk, turn: Record) -> Desk:
    first, last = turn.first, turn.first + turn.count
    for row in range(turn.count):
        desk.guesses[row], desk.is_taken[row] = desk.plausible[first + row, 0], False
    return Desk(
        desk.positions[first:last], desk.plausible[first:last], desk.probabilities[first:last],
        desk.options, desk.rows, desk.guesses, desk.is_taken, desk.draft, desk.permits,
    )  # fmt: skip


@inner
def steer(
    slot: Record,
    tables: Tables,
    classes: Classes,
    desk: Desk,
    committed: Ints,
    chosen: Ints,
    is_pushed: NDArray[np.bool_],
) -> None:
    """`chosen` has the sampler's own tokens at the `committed` rows, and is changed in place."""
    for own in committed:
        put(slot, desk.positions[own], UNKNOWN)
        desk.guesses[own], desk.is_taken[own], chosen[own] = chosen[own], True, UNKNOWN
    for own in committed:
        desk.is_taken[own] = False
        row, token = _choose(slot, tables, classes, desk, own, 0, len(desk.positions), UNKNOWN)
        is_pushed[row] = row != own or token != desk.guesses[own]
        desk.guesses[own] = desk.plausible[own, 0]
        desk.is_taken[row], chosen[row] = True, token
        write(slot, tables, desk.positions[row], token, True)


@inner
def redraft(slot: Record, tables: Tables, classes: Classes, desk: Desk, draft: Ints) -> None:
    """Choose again at every position, from the left. `draft` has the tokens that stand there."""
    for row, position in enumerate(desk.positions):
        put(slot, position, UNKNOWN if _has_choice(slot, desk, row) else desk.guesses[row])
    for row, position in enumerate(desk.positions):
        put(slot, position, UNKNOWN)
        token = desk.guesses[row]
        if _has_choice(slot, desk, row):
            token = _choose(slot, tables, classes, desk, row, row, row + 1, draft[row])[1]
        write(slot, tables, position, token, True)
        draft[row] = token


@inner
def _has_choice(slot: Record, desk: Desk, row: int) -> bool:
    chances = desk.probabilities[row]
    return bool(len(chances) > 1 and chances[1] >= slot.steering.floor * chances[0])


@inner
def _choose(
    slot: Record,
    tables: Tables,
    classes: Classes,
    desk: Desk,
    own: int,
    first: int,
    last: int,
    standing: int,
) -> tuple[int, int]:
    """The row among [first, last), and its token. What the rule would pass over is not listed."""
    if not rule.is_due(slot.steering, desk.positions[own]):
        return own, desk.guesses[own]
    origin, size = _survey(slot, classes, desk, first, last)
    chance = 0.0
    for column in range(desk.plausible.shape[1]):
        if desk.plausible[own, column] == desk.guesses[own]:
            chance = max(chance, desk.probabilities[own, column])
    read_around(slot, tables, desk.positions[own], slot.context)
    _list(slot, tables, desk, 0, own, desk.guesses[own], chance)
    desk.options[0].is_permitted = _permit(slot, desk, own, origin, size) > 0
    count = 1
    for row in range(first, last if desk.options[0].is_permitted else first):
        permit = _permit(slot, desk, row, origin, size)
        if not permit or (row != own and _is_crowded(desk, row)):
            continue
        least = rule.least_chance(slot.steering, desk.options[0], float(desk.probabilities[row, 0]))
        for column in range(desk.plausible.shape[1]):
            token, chance = desk.plausible[row, column], desk.probabilities[row, column]
            if chance < least:
                break
            if not column:
                read_around(slot, tables, desk.positions[row], slot.context)
            if may_enter(classes, slot.guard, permit, token) and not is_end(slot, token):
                _list(slot, tables, desk, count, row, token, chance)
                count += 1
    index = rule.choose(slot.steering, desk.options[:count], standing)
    return desk.rows[index], desk.options[index].token


@inner
def _survey(slot: Record, classes: Classes, desk: Desk, first: int, last: int) -> tuple[int, int]:
    """Have the guard read from its last settled token on: (that position, how many)."""
    start = desk.positions[first]
    if slot.steering.written >= _UNSETTLED or start - slot.unread > _UNSETTLED:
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
    """Neighbours that are written in one step know nothing of each other, and often clash."""
    for other in range(max(row - 1, 0), min(row + 2, len(desk.positions))):
        if desk.is_taken[other] and abs(desk.positions[other] - desk.positions[row]) <= 1:
            return True
    return False


@inner
def _list(
    slot: Record, tables: Tables, desk: Desk, index: int, row: int, token: int, chance: float
) -> None:
    """An option, with what it adds now and may add beside a masked neighbour.

    The slot's context is that of its row.
    """
    option, desk.rows[index] = desk.options[index], row
    option.position, option.token, option.is_permitted = desk.positions[row], token, True
    option.chance, option.best = chance, desk.probabilities[row, 0]
    option.scores[PAIRS] = option.scores[SEAL] = option.scores[TAG] = 0
    for place in range(complete_all(slot, tables, slot.context, token)):
        _add(slot, option, slot.context.cells[place], slot.context.shapes[place], 1.0)
    label, weight = describe(tables, token)
    for side in (-1, 1):
        beside, position = row + side, desk.positions[row] + side
        if not label or not 0 <= beside < len(desk.positions):
            continue
        if desk.positions[beside] != position or token_at(slot, position) != UNKNOWN:
            continue
        own_part = label * slot.multipliers[int(side < 0)]
        for column in range(desk.plausible.shape[1]):
            p = np.float64(desk.probabilities[beside, column])
            if p < LOOK_AHEAD:
                break
            other, other_weight = describe(tables, desk.plausible[beside, column])
            if other and weight + other_weight >= LEAST_PAIR_WEIGHT:
                total = own_part + other * slot.multipliers[int(side > 0)]
                shape = SHAPES[PAIRS, other_weight if side > 0 else weight]
                _add(slot, option, np.int64(total >> slot.shift), shape, p)  # type: ignore[arg-type]


@inlined
def _add(slot: Record, option: Record, cell: int, shape: int, chance: float) -> None:
    layer = cell >> CELL_BITS
    if uses(slot, cell):
        # Any prose repeats pairs, and only a loop repeats runs.
        option.scores[PAIRS] += chance * LOOP_SCORE * (layer == SEAL)
        return
    option.scores[layer] += chance * excess(slot, cell, shape, layer)
    if layer == PAIRS and slot.tag >= 0:
        option.scores[TAG] += chance * excess(slot, cell, shape, TAG)
