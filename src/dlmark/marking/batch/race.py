"""Compiled: one race between outcomes, on keyed clocks. `Mark.race` is its twin."""

import math
from typing import NamedTuple

import numpy as np

from dlmark.core.arrays import Floats, Ints
from dlmark.core.compiled import Record, inlined, inner, part
from dlmark.marking.batch.cells import complete, mixed, read_around, uniform
from dlmark.marking.batch.layout import CLOCK_BITS, Tables
from dlmark.marking.tuning import LEAST_KEYED
from dlmark.schemes.layered.cells import CELL_BITS, MOST_WIDTH, PAIRS, SEAL, TAG

_U = np.uint64
_ROUNDED_UP = 1 + 2.0**-20  # a winner's clock must not be left with time that float32 rounded off


class Track(NamedTuple):
    """Room for one race."""

    rows: Ints  # of the outcomes
    tokens: Ints
    chances: Floats
    cells: Ints  # that race
    rates: Floats
    starts: Floats  # the time that each had run before
    entrants: Ints  # for each cell, one of its outcomes, drawn by their shares in it
    places: Ints  # a hash table from cells to their index + 1


@part
def new_track(outcomes: int) -> Track:
    cells = outcomes * MOST_WIDTH
    return Track(
        np.empty(outcomes, np.int64),
        np.empty(outcomes, np.int64),
        np.empty(outcomes),
        np.empty(cells, np.int64),
        np.empty(cells),
        np.empty(cells),
        np.empty(cells, np.int64),
        np.empty(4 * cells, np.int64),
    )


@inlined
def random(turn: Record) -> float:
    """Unkeyed, and strictly between 0 and 1: SplitMix64."""
    turn.seed += _U(0x9E3779B97F4A7C15)
    word = (turn.seed ^ turn.seed >> _U(30)) * _U(0xBF58476D1CE4E5B9)
    word = (word ^ word >> _U(27)) * _U(0x94D049BB133111EB)
    return (np.int64((word ^ word >> _U(31)) >> _U(12)) + 0.5) * 2.0**-52


@inner
def race(
    slot: Record,
    tables: Tables,
    turn: Record,
    positions: Ints,
    contexts: Record,
    track: Track,
    count: int,
    rest: float,
) -> int:
    """The winner among the track's first `count` outcomes, or `count`, whose chance is `rest`."""
    if count == 1 and not rest:
        return 0
    racing = _enter(slot, tables, turn, positions, contexts, track, count) if turn.slot >= 0 else 0
    unkeyed = rest
    for outcome in range(count):
        unkeyed += track.chances[outcome]
    winner, time = -1, -math.log(random(turn)) / unkeyed if unkeyed > 0 else np.inf
    # Rule 2. Cells with one hash all count as having run as long as the longest of them.
    for index in range(racing):
        cell = track.cells[index]
        track.starts[index] = slot.spent[mixed(cell, CLOCK_BITS)]
        left = -math.log1p(-uniform(slot, tables, cell, cell >> CELL_BITS)) - track.starts[index]
        if left <= 0:
            left = -math.log(random(turn))
        if left < time * track.rates[index]:
            winner, time = track.entrants[index], left / track.rates[index]
    for index in range(racing):
        place = mixed(track.cells[index], CLOCK_BITS)
        spent = (track.starts[index] + track.rates[index] * time) * _ROUNDED_UP
        slot.spent[place] = max(slot.spent[place], spent)
    if winner >= 0:
        return winner
    target, last = random(turn) * unkeyed, count
    for outcome in range(count):
        if track.chances[outcome] > 0:
            target, last = target - track.chances[outcome], outcome
            if target <= 0:
                return outcome
    return count if rest else last


@inner
def _enter(
    slot: Record,
    tables: Tables,
    turn: Record,
    positions: Ints,
    contexts: Record,
    track: Track,
    count: int,
) -> int:
    """Move the keyed share of each chance to its cells, and give their number."""
    racing, bits = 0, 1
    while 1 << bits <= count * max(slot.width, 4):
        bits += 1
    for place in range(1 << bits):
        track.places[place] = 0
    for outcome in range(count):
        if track.chances[outcome] <= LEAST_KEYED:
            continue
        context = contexts[track.rows[outcome]]
        if not context.is_read:
            read_around(slot, tables, positions[track.rows[outcome]], context)
        if not context.left and not context.right:
            continue
        cells = _racing_cells(slot, tables, context, track.tokens[outcome])
        share = slot.keyed_share * track.chances[outcome] / max(cells, 1)
        if cells:
            track.chances[outcome] *= 1 - slot.keyed_share
        for cell in context.cells[:cells]:
            place = mixed(cell, bits)
            while track.places[place] and track.cells[track.places[place] - 1] != cell:
                place = (place + 1) & ((1 << bits) - 1)
            index = track.places[place] - 1
            if index < 0:
                track.cells[racing], track.rates[racing] = cell, share
                track.entrants[racing] = outcome
                racing += 1
                track.places[place] = racing
            else:  # where cells coincide, their rates add
                track.rates[index] += share
                if random(turn) * track.rates[index] < share:
                    track.entrants[index] = outcome
    return racing


@inlined
def _racing_cells(slot: Record, tables: Tables, context: Record, token: int) -> int:
    pairs = complete(slot, tables, context, token, PAIRS, 0)
    if not pairs:
        return complete(slot, tables, context, token, SEAL, 0)
    return complete(slot, tables, context, token, TAG, pairs) if slot.tag >= 0 else pairs
