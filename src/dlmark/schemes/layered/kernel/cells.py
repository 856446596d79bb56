"""Compiled: a slot's tokens, the cells that one more would complete, and their scores."""

import numpy as np

from dlmark.core.compiled import Record, inlined, inner
from dlmark.core.labels import MOST_WEIGHT
from dlmark.core.siphash import siphash
from dlmark.schemes.layered.cells import CELL_BITS, CELL_MASK, LEAST_PAIR_WEIGHT, PAIRS, SEAL, TAG
from dlmark.schemes.layered.kernel.layout import (
    CANVAS_SIZE,
    MIDDLE,
    NOWHERE,
    UNKNOWN,
    USED_BITS,
    Tables,
)
from dlmark.schemes.layered.scores import BINS, QUANTILES, SHAPES, SPREADS
from dlmark.steering import rule

_TOKEN_BITS, _POSITION_OFFSET = 24, 2**36  # so that an empty entry stands for no position
_MIXER = np.uint64(0x9E3779B97F4A7C15)
_MOST_USES = 255
# Cells with one hash share so many entries, or one would soon push another out.
_WAY_BITS, _WAYS, _PRINT_BITS = 2, 4, 24

_siphash = inlined(siphash)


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
    rule.begin_at(slot.steering, position)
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
        while found < slot.width - 1:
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
        total, letters, words, at = np.uint64(0), 0, 0, MIDDLE
        for index in range(size):
            at = MIDDLE - left + start + index
            at += at >= MIDDLE and not solid
            total += context.labels[at] * slot.multipliers[index]
            letters += context.weights[at]
            words += context.weights[at] > 0
        if 2 * words > size if layer == SEAL else letters >= LEAST_PAIR_WEIGHT:
            context.cells[count] = np.int64(total >> slot.shift) | layer << CELL_BITS
            context.shapes[count] = SHAPES[layer, context.weights[at]]
            count += 1
    return count


@inlined
def complete_all(slot: Record, tables: Tables, context: Record, token: int) -> int:
    return complete(
        slot, tables, context, token, SEAL, complete(slot, tables, context, token, PAIRS, 0)
    )


@inlined
def uniform(slot: Record, cell: int, layer: int) -> float:
    message = np.uint64(cell & CELL_MASK | (slot.tag if layer == TAG else 0) << CELL_BITS)
    word = _siphash(slot.subkeys[layer, 0], slot.subkeys[layer, 1], message)
    return (np.int64(word >> np.uint64(12)) + 0.5) * 2.0**-52


@inlined
def score(slot: Record, cell: int, shape: int, layer: int) -> float:
    return float(QUANTILES[shape, int(uniform(slot, cell, layer) * BINS)])


@inlined
def excess(slot: Record, cell: int, shape: int, layer: int) -> float:
    """Its score as the steering rule takes it."""
    return float((score(slot, cell, shape, layer) - shape) / SPREADS[layer])


@inlined
def _entry(slot: Record, cell: int) -> tuple[int, int, bool]:
    """A cell's place in `used`, or else its hash's first; its print; and whether it is in."""
    hashed = mixed(cell, USED_BITS - _WAY_BITS + _PRINT_BITS)
    first, mark = hashed >> _PRINT_BITS << _WAY_BITS, hashed & (1 << _PRINT_BITS) - 1
    for place in range(first, first + _WAYS):
        if slot.used[place] >> 8 == mark:
            return place, mark, True
    return first, mark, False


@inlined
def uses(slot: Record, cell: int) -> int:
    place, _, is_in = _entry(slot, cell)
    return np.int64(slot.used[place]) & _MOST_USES if is_in else 0  # type: ignore[return-value]


@inner
def write(slot: Record, tables: Tables, position: int, token: int, is_due: bool) -> None:
    """Add a token's cells to the evidence, and withdraw those of one that it replaces."""
    earlier = token_at(slot, position)
    if slot.steers:
        read_around(slot, tables, position, slot.context)
        if earlier != UNKNOWN:
            _count(slot, tables, earlier, -1)
        _count(slot, tables, token, 1)
        if is_due and earlier == UNKNOWN and not is_end(slot, token):
            rule.tick(slot.steering)
    put(slot, position, token)
    if is_end(slot, token):
        slot.end = min(slot.end, position)
    elif position == slot.end:
        slot.end = NOWHERE


@inner
def _count(slot: Record, tables: Tables, token: int, sign: int) -> None:
    context = slot.context
    for index in range(0 if is_end(slot, token) else complete_all(slot, tables, context, token)):
        cell, shape = context.cells[index], context.shapes[index]
        before, (place, mark, is_in) = uses(slot, cell), _entry(slot, cell)
        for way in range(0 if is_in else _WAYS - 1, 0, -1):  # the oldest is forgotten
            slot.used[place + way] = slot.used[place + way - 1]
        after = min(max(before + sign, 0), _MOST_USES)
        slot.used[place] = mark << 8 | after
        if (before > 0) != (after > 0):
            layer = cell >> CELL_BITS
            rule.credit(slot.steering, layer, sign * excess(slot, cell, shape, layer))
            if layer == PAIRS and slot.tag >= 0:
                by_tag = sign * excess(slot, cell, shape, TAG)
                rule.credit(slot.steering, np.int64(TAG), by_tag)  # type: ignore[arg-type]
