"""Compiled: one race between outcomes, on keyed clocks.

Under the exact policy each cell has a clock of its own, as docs/proofs.md requires. Where the mark
steers anyway, an outcome has one clock, mixed from the scores of all its new cells. Every layer
then gains from the same draw, and the sampler's law is kept nearly, though not provably.
"""

import math
from typing import NamedTuple

import numpy as np

from dlmark.core.arrays import Floats, Ints
from dlmark.core.clocks import LEAST_KEYED
from dlmark.core.compiled import Record, inlined, inner, part
from dlmark.schemes.layered.cells import CELL_BITS, MOST_WIDTH, PAIRS, SEAL, TAG
from dlmark.schemes.layered.kernel.cells import (
    complete,
    complete_all,
    mixed,
    read_around,
    score,
    uniform,
    uses,
)
from dlmark.schemes.layered.kernel.layout import CLOCK_BITS, Tables

_U = np.uint64
_KEYED_SHARE = 7 / 8  # of each chance; the rest is what lets two answers to one prompt differ
_ROUNDED_UP = 1 + 2.0**-20  # a winner's clock must not be left with time that float32 rounded off


class Track(NamedTuple):
    """Room for one race."""

    rows: Ints  # of the outcomes
    tokens: Ints
    chances: Floats
    cells: Ints  # that race
    clocks: Floats  # their whole times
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
        track.starts[index] = slot.spent[mixed(track.cells[index], CLOCK_BITS)]
        left = track.clocks[index] - track.starts[index]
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
        token, clock = track.tokens[outcome], 0.0
        if slot.steers:
            cells, clock = _mix(slot, context, complete_all(slot, tables, context, token))
        else:
            cells = _racing_cells(slot, tables, context, token)
        share = _KEYED_SHARE * track.chances[outcome] / max(cells, 1)
        if cells:
            track.chances[outcome] *= 1 - _KEYED_SHARE
        for cell in context.cells[:cells]:
            place = mixed(cell, bits)
            while track.places[place] and track.cells[track.places[place] - 1] != cell:
                place = (place + 1) & ((1 << bits) - 1)
            index = track.places[place] - 1
            if index < 0:
                track.cells[racing], track.rates[racing] = cell, share
                if not slot.steers:
                    clock = -math.log1p(-uniform(slot, cell, cell >> CELL_BITS))
                track.entrants[racing], track.clocks[racing] = outcome, clock
                racing += 1
                track.places[place] = racing
            else:  # where cells coincide, their rates add
                track.rates[index] += share
                if random(turn) * track.rates[index] < share:
                    track.entrants[index] = outcome
    return racing


@inlined
def _racing_cells(slot: Record, tables: Tables, context: Record, token: int) -> int:
    """Sharing a race weakens all that share it, so runs race only where no pair does."""
    pairs = complete(slot, tables, context, token, PAIRS, 0)
    if not pairs:
        return complete(slot, tables, context, token, SEAL, 0)
    return complete(slot, tables, context, token, TAG, pairs) if slot.tag >= 0 else pairs


@inlined
def _mix(slot: Record, context: Record, count: int) -> tuple[int, float]:
    """Make the context's new cells one: (1 if there are any, or else 0; its clock)."""
    joined, total, shape = 0, 0.0, 0
    for index in range(count):
        cell, own = context.cells[index], context.shapes[index]
        if not uses(slot, cell):
            joined, layer = joined + cell, cell >> CELL_BITS
            total, shape = total + score(slot, cell, own, layer), shape + own
            if layer == PAIRS and slot.tag >= 0:
                total, shape = total + score(slot, cell, own, TAG), shape + own
    # The chance of so high a total is uniform, as a single cell's noise is.
    tail, term = 0.0, math.exp(-total)
    for power in range(shape):
        tail, term = tail + term, term * total / (power + 1)
    context.cells[0] = joined
    return min(shape, 1), -math.log1p(-min(tail, 1 - 1e-12))
