"""Compiled: two passes over laws that are on the host already, where PyTorch's are far slower."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from dlmark.core.arrays import Floats, Ints
from dlmark.core.compiled import compiled, inlined, vectorised

Laws = NDArray[np.float32]
_CHUNK, _LAST = 32, 2**32 - 1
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
    chances, tokens = (
        np.zeros((len(laws), count), np.float32),
        np.zeros((len(laws), count), np.int64),
    )
    as_integers = laws.view(np.int32)  # positive floats sort as their bits do, and those vectorise
    tops = np.empty(laws.shape[1] // _CHUNK + 2, np.int32)  # the last is that of all
    top_chances = tops.view(np.float32)
    listed = np.empty(laws.shape[1] + 1, np.int64)  # a chance's bits, and then the token's
    for row in range(len(laws)):
        bits = as_integers[row]
        _top_chunks(bits, tops)
        top_chances[-1] *= share * _SURELY_BELOW
        bar, size = tops[-1], np.uint64(0)
        if len(tops) > 4 * count:  # a flat law has thousands above that, but not in its best chunks
            bar = max(bar, _nth_best(tops[:-1], listed[:count]))
        for chunk in range(len(tops) - 1):
            if tops[chunk] >= bar:
                last = np.uint64(min((chunk + 1) * _CHUNK, len(bits)))
                for token in range(np.uint64(chunk * _CHUNK), last):
                    # No branch, which would mostly be guessed wrong.
                    listed[size] = np.int64(bits[token]) << 32 | _LAST - np.int64(token)
                    size += np.uint64(bits[token] >= bar)
        _keep_best(laws[row], listed, np.int64(size), chances[row], tokens[row])
    return chances, tokens


@inlined
def _nth_best(values: NDArray[np.int32], best: Ints) -> Any:
    for place in range(len(best)):
        best[place] = 0
    for value in values:
        place = len(best) - 1
        if value > best[place]:
            while place and best[place - 1] < value:
                best[place] = best[place - 1]
                place -= 1
            best[place] = value
    return best[-1]


@inlined
def _keep_best(law: Laws, listed: Ints, size: Any, chances: Laws, tokens: Ints) -> None:
    most = len(tokens)
    for index in range(most if size > 4 * most else 0):  # of very many, move the best to the front
        best = index
        for other in range(index + 1, size):
            best = other if listed[other] > listed[best] else best
        listed[index], listed[best] = listed[best], listed[index]
    size = most if size > 4 * most else size
    for index in range(size):  # counting is quicker than sorting, for it has no branches
        place, own = 0, listed[index]
        for other in range(size):
            place += listed[other] > own
        if place < most:
            tokens[place] = _LAST - (own & _LAST)
            chances[place] = law[tokens[place]]


@inlined
def _top_chunks(values: NDArray[np.int32], tops: NDArray[np.int32]) -> None:
    whole = len(values) // _CHUNK
    for chunk in range(whole):
        top = np.int32(0)
        for at in range(np.uint64(chunk * _CHUNK), np.uint64((chunk + 1) * _CHUNK)):
            top = max(top, values[at])
        tops[chunk] = top
    tops[whole] = 0
    for at in range(whole * _CHUNK, len(values)):
        tops[whole] = max(tops[whole], values[at])
    top = np.int32(0)
    for chunk in range(whole + 1):
        top = max(top, tops[chunk])
    tops[-1] = top
