"""The compiled calls. Each takes all slots that share their tables, in one go."""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from dlmark.core.arrays import Ints
from dlmark.core.compiled import Record, compiled, inner
from dlmark.schemes.layered.kernel import cells
from dlmark.schemes.layered.kernel.commit import commit, new_outcomes
from dlmark.schemes.layered.kernel.layout import CONTEXT, FAILED, SLOT, TURN, Shortlists, Tables
from dlmark.schemes.layered.kernel.race import new_track
from dlmark.schemes.layered.kernel.steer import desk_for, new_desk, redraft, steer
from dlmark.steering.guard import Classes, classes_of

NO_TABLES = Tables(np.zeros(0, np.uint64), np.zeros(0, np.int64))


@compiled
def step(
    slots: Record,
    tables: Tables,
    classes: Classes,
    turns: Record,
    lists: Shortlists,
    chosen: Ints,
    is_pushed: NDArray[np.bool_],
) -> None:
    """Race and steer. `chosen` [masks] gets the tokens, and FAILED at a failed turn's first row."""
    rows, width = _most_rows(turns), lists.tokens.shape[1]
    outcomes, desk = new_outcomes(rows, width), new_desk(lists, rows)
    room = np.empty(rows, CONTEXT), outcomes, new_track(rows * width)
    for turn in turns:
        slot, own = slots[max(turn.slot, 0)], chosen[turn.first : turn.first + turn.count]
        done = commit(slot, tables, turn, lists, room, own)
        if done == FAILED:
            own[0] = FAILED
        elif turn.slot >= 0 and slot.steers:
            cells.begin_at(slot, lists.positions[turn.first])
            committed, pushed = outcomes.committed[:done], is_pushed[turn.first :]
            steer(slot, tables, classes, desk_for(desk, turn), committed, own, pushed)


@compiled
def redraft_all(
    slots: Record, tables: Tables, classes: Classes, turns: Record, lists: Shortlists, drafts: Ints
) -> None:
    """Steer whole drafts, in place. Each works on a copy of its slot, so nothing counts yet."""
    desk, copy = new_desk(lists, _most_rows(turns)), np.empty(1, SLOT)
    for turn in turns:
        copy[0] = slots[turn.slot]
        cells.begin_at(copy[0], lists.positions[turn.first])
        own = drafts[turn.first : turn.first + turn.count]
        redraft(copy[0], tables, classes, desk_for(desk, turn), own)


@compiled
def write(
    slots: Record, index: int, tables: Tables, position: int, token: int, is_due: bool
) -> None:
    slot = slots[index]
    cells.begin_at(slot, position)
    cells.write(slot, tables, position, token, is_due)


@compiled
def begin_at(slots: Record, index: int, position: int) -> None:
    cells.begin_at(slots[index], position)


@compiled
def token_at(slots: Record, index: int, position: int) -> int:
    return cells.token_at(slots[index], position)


@inner
def _most_rows(turns: Record) -> int:
    rows = 1
    for turn in turns:
        rows = max(rows, turn.count)
    return rows


@cache
def unmarked() -> tuple[Record, Tables, Classes]:
    """The first arguments of a step whose turns have no slot."""
    return np.zeros(1, SLOT), NO_TABLES, classes_of(None)


def compile_now() -> None:
    """Only the first call after an install is slow. Later ones read Numba's cache."""
    ints, floats = np.zeros((0, 1), np.int64), np.zeros((0, 1), np.float32)
    lists = Shortlists(np.zeros(0, np.int64), ints, floats, floats, ints, floats)
    slots = np.zeros(1, SLOT)
    shared = slots, NO_TABLES, classes_of(None), np.zeros(0, TURN), lists, lists.positions
    step(*shared, np.zeros(0, np.bool_))
    redraft_all(*shared)
    write(slots, 0, NO_TABLES, 0, 0, False)
    begin_at(slots, 0, 0)
    token_at(slots, 0, 0)
