"""Compiled: a slot's tokens, the cells that one more would complete, and their scores."""

import math

import numpy as np

from dlmark.core.arrays import Ints
from dlmark.core.compiled import Record, inlined, inner
from dlmark.core.labels import MOST_WEIGHT
from dlmark.core.siphash import siphash
from dlmark.marking.batch.layout import CANVAS_SIZE, MIDDLE, NOWHERE, UNKNOWN, USED_BITS, Tables
from dlmark.marking.pace import tick
from dlmark.schemes.layered.cells import CELL_BITS, CELL_MASK, LEAST_PAIR_WEIGHT, PAIRS, SEAL, TAG

_TOKEN_BITS, _POSITION_OFFSET = 24, 2**36  # so that an empty entry stands for no position
_MIXER = np.uint64(0x9E3779B97F4A7C15)
_MOST_USES = 255

_siphash = inlined(siphash)


def known_tokens(canvas: Ints) -> dict[int, int]:
    positions, tokens = np.divmod(np.sort(canvas[canvas != 0]), 2**_TOKEN_BITS)
    return dict(zip((positions - _POSITION_OFFSET).tolist(), tokens.tolist(), strict=True))


@inlined
def token_at(slot: Record, position: int) -> int:
    entry = slot.canvas[position & (CANVAS_SIZE - 1)]
    is_here = entry >> _TOKEN_BITS == position + _POSITION_OFFSET
    return entry & (2**_TOKEN_BITS - 1) if is_here else UNKNOWN


@inlined
def put(slot: Record, position: int, token: int) -> None:
    entry = (position + _POSITION_OFFSET) << _TOKEN_BITS | token
    slot.canvas[position & (CANVAS_SIZE - 1)] = 0 if token == UNKNOWN else entry


@inner
def begin_at(slot: Record, position: int) -> None:
    """Until the guard has settled a token, an output may turn out to start further left."""
    if not slot.has_settled:
        slot.unread = min(slot.unread, position)


@inlined
def is_end(slot: Record, token: int) -> bool:
    for index in range(slot.end_count):  # noqa: SIM110 (Numba has no generators)
        if slot.ends[index] == token:
            return True
    return False


@inlined
def mixed(cell: int, bits: int) -> int:
    return np.int64(np.uint64(cell) * _MIXER >> np.uint64(64 - bits))  # type: ignore[return-value]


@inlined
def describe(tables: Tables, token: int) -> tuple[np.uint64, int]:
    if not len(tables.labels):
        return np.uint64(token + 1), MOST_WEIGHT
    token = min(token, len(tables.labels) - 1)
    return tables.labels[token], tables.weights[token]


@inner
def read_around(slot: Record, tables: Tables, position: int, context: Record) -> None:
    """The labelled tokens on each side, as far as all are known."""
    for side in (-1, 1):
        found, at = 0, position + side
        while found < max(slot.width - 1, 1):
            token = token_at(slot, at)
            if token == UNKNOWN:
                break
            label, weight = describe(tables, token)
            if label:
                found += 1
                context.labels[MIDDLE + side * found] = label
                context.weights[MIDDLE + side * found] = weight
            at += side
        if side < 0:
            context.left = found
        else:
            context.right = found
    context.is_read = True


@inlined
def complete(
    slot: Record, tables: Tables, context: Record, token: int, layer: int, count: int
) -> int:
    """Append one layer's cells to the first `count` of the context's, and give the new count."""
    size = slot.width if layer == SEAL else 2
    label, weight = describe(tables, token)
    context.labels[MIDDLE], context.weights[MIDDLE] = label, weight
    solid, left = int(label != 0), context.left
    # Those that hold the token; or, if it has no label, that reach across it.
    last = min(left + solid - 1, left + solid + context.right - size)
    for start in range(max(0, left - size + 1), last + 1):
        total, letters, words = np.uint64(0), 0, 0
        for index in range(size):
            at = MIDDLE - left + start + index
            at += at >= MIDDLE and not solid
            total += context.labels[at] * slot.multipliers[index]
            letters += context.weights[at]
            words += context.weights[at] > 0
        if 2 * words > size if layer == SEAL else letters >= LEAST_PAIR_WEIGHT:
            context.cells[count] = np.int64(total >> slot.shift) | layer << CELL_BITS
            count += 1
    return count


@inlined
def complete_all(slot: Record, tables: Tables, context: Record, token: int) -> int:
    return complete(
        slot, tables, context, token, SEAL, complete(slot, tables, context, token, PAIRS, 0)
    )


@inlined
def uniform(slot: Record, tables: Tables, cell: int, layer: int) -> float:
    if not slot.width:
        return math.exp(-np.float64(tables.scores[cell, slot.stream]))
    message = np.uint64(cell & CELL_MASK | (slot.tag if layer == TAG else 0) << CELL_BITS)
    word = _siphash(slot.subkeys[layer, 0], slot.subkeys[layer, 1], message)
    return (np.int64(word >> np.uint64(12)) + 0.5) * 2.0**-52


@inlined
def has_part(slot: Record, cell: int, column: int) -> bool:
    if not slot.width:
        return True
    if cell >> CELL_BITS == SEAL:
        return column == SEAL
    return column == PAIRS or (column == TAG and slot.tag >= 0)


@inlined
def score(slot: Record, tables: Tables, cell: int, column: int) -> float:
    if not slot.width:
        return np.float64(tables.scores[cell, column])
    return -math.log(uniform(slot, tables, cell, column))


@inlined
def uses(slot: Record, cell: int) -> int:
    place = mixed(cell, USED_BITS + 24)
    if not slot.touched[place >> 30] >> (place >> 24 & 63) & 1:
        return 0
    entry = np.int64(slot.used[place >> 24])
    return entry & _MOST_USES if entry >> 8 == place & (2**24 - 1) else 0  # type: ignore[return-value]


@inner
def write(
    slot: Record, tables: Tables, context: Record, position: int, token: int, is_due: bool
) -> None:
    """Add a token's cells to the evidence, and withdraw those of one that it replaces."""
    earlier = token_at(slot, position)
    if slot.steers:
        read_around(slot, tables, position, context)
        if earlier != UNKNOWN:
            _count(slot, tables, context, earlier, -1)
        _count(slot, tables, context, token, 1)
        if is_due and earlier == UNKNOWN:
            tick(slot)
    put(slot, position, token)
    if is_end(slot, token):
        slot.end = min(slot.end, position)
    elif position == slot.end:
        slot.end = NOWHERE


@inner
def _count(slot: Record, tables: Tables, context: Record, token: int, sign: int) -> None:
    for index in range(0 if is_end(slot, token) else complete_all(slot, tables, context, token)):
        cell = context.cells[index]
        before = uses(slot, cell)
        after = min(max(before + sign, 0), _MOST_USES)
        place = mixed(cell, USED_BITS + 24)
        slot.used[place >> 24] = (place & (2**24 - 1)) << 8 | after
        slot.touched[place >> 30] |= 1 << (place >> 24 & 63)
        if (before > 0) != (after > 0):
            slot.cells += sign
            for column in range(slot.columns):
                if has_part(slot, cell, column):
                    slot.lead[column] += sign * (score(slot, tables, cell, column) - 1)
