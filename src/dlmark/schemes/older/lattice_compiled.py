"""The twin of `lattice.forward`, cell by cell, for numba to compile."""

import math

import numpy as np

from dlmark.core.arrays import Floats, Ints
from dlmark.core.compiled import compiled
from dlmark.schemes.older.lattice import ARCS, INSERT, SKIP, STOP

_RESCALE_AT = 1e100


def forward(
    rows: Ints, table: Floats, start: int, end: int, _with_starts: bool
) -> tuple[Floats, Ints]:
    found: tuple[Floats, Ints] = _compiled(rows[start:end], table, start, len(rows))
    return found


def _forward(rows: Ints, ratios: Floats, first: int, length: int) -> tuple[Floats, Ints]:
    slots = ratios.shape[1]
    # weight[arc, j]: paths whose next slot is the j-th of the arc. `age` weighs each path by the
    # number of tokens that it has read as well.
    weight, age = np.zeros((ARCS, slots)), np.zeros((ARCS, slots))
    log_scale = 0.0
    log_stops = np.empty(len(rows))
    starts = np.full(len(rows), first)

    for index in range(len(rows)):
        position = first + index
        # Half of the paths start with the text, and the others anywhere.
        fresh = (0.5 / length + (0.5 if position == 0 else 0.0)) / (ARCS * slots)
        fresh *= math.exp(-log_scale)
        stop = 1.0 if position == length - 1 else STOP
        row = ratios[rows[index]]
        stopped = stopped_age = 0.0
        for arc in range(ARCS):
            slot = arc * slots // ARCS
            here = here_age = matched = matched_age = 0.0
            for j in range(slots):
                arrived = weight[arc, j] + fresh
                here = arrived + here * SKIP
                here_age = age[arc, j] + arrived + here_age * SKIP
                total, total_age = here * INSERT + matched, here_age * INSERT + matched_age
                weight[arc, j], age[arc, j] = total * (1 - stop), total_age * (1 - stop)
                stopped += total * stop
                stopped_age += total_age * stop

                match = (1 - INSERT - SKIP) * row[slot]
                matched, matched_age = here * match, here_age * match
                slot = slot + 1 if slot + 1 < slots else 0
            stopped += matched  # it has reached the end of its arc
            stopped_age += matched_age
        if stopped == 0:
            log_stops[index] = -math.inf
            continue
        log_stops[index] = math.log(stopped) + log_scale
        starts[index] = max(first, position + 1 - round(stopped_age / stopped))

        if stopped > _RESCALE_AT or (log_scale > 0 and stopped < 1):
            shift = max(math.log(stopped), -log_scale)
            weight *= math.exp(-shift)
            age *= math.exp(-shift)
            log_scale += shift
    return log_stops, starts


_compiled = compiled(_forward, fastmath={"contract"})
