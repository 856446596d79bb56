"""Compiled: two passes over laws that are on the host already, where PyTorch's are far slower."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from dlmark.core.arrays import Floats, Ints
from dlmark.core.compiled import compiled, inlined, inner, vectorised
from dlmark.core.lanes import LANES, lanes_at_least, lowest_lane

Laws = NDArray[np.float32]
Bits = NDArray[np.int32]  # positive floats sort as their bits do, and those vectorise
_CHUNK, _LAST = 32, 2**32 - 1
_STRETCH = 8 * LANES  # read twice, while it is in the nearest cache
_COUNTED = 16  # at a time, so that the loop has a fixed length
_SURELY_BELOW = 1 - 1e-6  # the kernel applies the share again, and rounds in its own way


@vectorised
def _sum_chunks(law: Laws, sums: Laws) -> float:
    whole = len(law) // _CHUNK
    for chunk in range(whole):
        part = np.float32(0)
        for at in range(np.uint64(chunk * _CHUNK), np.uint64((chunk + 1) * _CHUNK)):
            part += law[at]
        sums[chunk] = part
    sums[whole] = 0
    for rest in range(whole * _CHUNK, len(law)):
        sums[whole] += law[rest]
    total = 0.0
    for part in sums:
        total += part
    return total


@compiled
def draw_evenly(laws: Laws, uniforms: Floats, count: int) -> tuple[Ints, Laws, Laws]:
    """As in `laws.py`, but each column once: with its weight, and how often it was drawn.

    A row that is no law has no draws.
    """
    sums = np.empty(laws.shape[1] // _CHUNK + 1, np.float32)
    found, edges = np.empty((len(laws) * count, 2), np.int32), np.zeros(len(laws) + 1, np.int64)
    width = 1
    for row in range(len(laws)):
        size = _draw(laws[row], sums, uniforms[row], count, found[edges[row] :])
        edges[row + 1], width = edges[row] + size, max(width, size)
    columns = np.zeros((len(laws), width), np.int64)
    weights, times = np.zeros(columns.shape, np.float32), np.zeros(columns.shape, np.float32)
    for row in range(len(laws)):
        for place in range(edges[row + 1] - edges[row]):
            column = columns[row, place] = found[edges[row] + place, 0]
            weights[row, place], times[row, place] = laws[row, column], found[edges[row] + place, 1]
    return columns, weights, times


@inlined
def _draw(law: Laws, sums: Laws, uniform: float, count: int, found: NDArray[np.int32]) -> int:
    stride, before = _sum_chunks(law, sums) / count, 0.0
    if not 0 < stride < np.inf:
        return 0
    target, drawn, size = uniform * stride, 0, 0
    for chunk in range(len(sums)):
        after = before + sums[chunk]
        if target <= after:
            for at in range(
                np.uint64(chunk * _CHUNK), np.uint64(min((chunk + 1) * _CHUNK, len(law)))
            ):
                before += law[at]
                if target <= before and drawn < count and law[at] > 0:
                    times = min(int((before - target) / stride) + 1, count - drawn)
                    found[size, 0], found[size, 1] = at, times
                    target, drawn, size = target + times * stride, drawn + times, size + 1
                    if target > after:
                        break
        before = after
    if drawn < count:  # rounding left the last draw just past the end
        last = len(law) - 1
        while not law[last] > 0:
            last -= 1
        found[size, 0], found[size, 1] = last, count - drawn
        size += 1
    return size


@compiled
def likely_tokens(laws: Laws, count: int, share: float) -> tuple[Laws, Ints]:
    """Up to `count` of each row's best, if they have this share of the first. The rest is 0."""
    chances = np.zeros((len(laws), count), np.float32)
    tokens = np.zeros((len(laws), count), np.int64)
    room = np.empty((2, 2 * count + LANES + _COUNTED), np.int64)
    _list_all(laws.view(np.int32), share, room, tokens, chances.view(np.int32))
    return chances, tokens


@inner
def _list_all(laws: Bits, share: float, room: Ints, tokens: Ints, chances: Bits) -> None:
    for row in range(len(laws)):
        size, least = _list(laws[row], share, tokens.shape[1], room[0], room[1])
        for place in range(_keep_best(room[0], size, tokens.shape[1], room[1])):
            chance = room[1, place] >> 32
            is_likely = chance >= least
            tokens[row, place] = is_likely * (_LAST - (room[1, place] & _LAST))
            chances[row, place] = is_likely * chance


@inlined
def _list(law: Bits, share: float, count: int, listed: Ints, best: Ints) -> tuple[int, Any]:
    """List the best and some more, each as its chance and token: (how many, the least chance)."""
    size, top, least, bar = 0, np.int32(0), np.int32(0), np.int32(1)
    for start in range(0, len(law), _STRETCH):
        stop, own = min(start + _STRETCH, len(law)), np.int32(0)
        for at in range(np.uint64(start), np.uint64(stop)):
            own = max(own, law[at])
        if own < bar:
            continue
        top = max(top, own)
        least = np.float32(np.int32(top).view(np.float32) * share * _SURELY_BELOW).view(np.int32)
        bar = max(bar, least)
        for first in range(start, stop, LANES):
            lanes = _at_least(law, first, bar)
            while lanes:
                token = first + np.int64(lowest_lane(lanes))
                listed[size] = np.int64(law[token]) << 32 | _LAST - token
                size, lanes = size + 1, lanes & (lanes - np.uint64(1))
            if size > 2 * count:  # a flat law has thousands above the share
                size = _keep_best(listed, size, count, best)
                for place in range(size):
                    listed[place] = best[place]
                bar = max(bar, np.int32((best[size - 1] >> 32) + 1))
    return size, least


@inlined
def _at_least(law: Bits, first: int, bar: Any) -> Any:
    if first + LANES <= len(law):
        return lanes_at_least(law, first, bar)
    lanes = np.uint64(0)
    for at in range(first, len(law)):
        lanes |= np.uint64(law[at] >= bar) << np.uint64(at - first)
    return lanes


@inlined
def _keep_best(listed: Ints, size: int, count: int, best: Ints) -> int:
    """Counting is quicker than sorting, for it has no branches."""
    for index in range(size, size + _COUNTED):
        listed[index] = 0
    for index in range(size):
        place, own = 0, listed[index]
        for first in range(0, size, _COUNTED):
            for other in range(_COUNTED):
                place += listed[np.uint64(first + other)] > own
        best[np.uint64(place)] = own
    return min(size, count)
