"""Compiled: two passes over laws that are on the host already, where PyTorch's are far slower."""

import numpy as np
from numpy.typing import NDArray

from dlmark.core.arrays import Floats, Ints
from dlmark.core.compiled import compiled, inner, vectorised

Laws = NDArray[np.float32]
_CHUNK = 32


@vectorised
def _sum_chunks(law: Laws, sums: Laws) -> float:
    whole = len(law) // _CHUNK
    for chunk in range(whole):
        part = np.float32(0)
        for at in range(np.uint64(chunk * _CHUNK), np.uint64((chunk + 1) * _CHUNK)):
            part += law[at]
        sums[chunk] = part
    sums[whole] = law[whole * _CHUNK :].sum()
    total = 0.0
    for part in sums:
        total += part
    return total


@compiled
def draw_evenly(laws: Laws, uniforms: Floats, count: int) -> tuple[Ints, Laws]:
    """As in `laws.py`, with the weight of each draw; NaN in a row that is no law."""
    columns, weights = (
        np.zeros((len(laws), count), np.int64),
        np.empty((len(laws), count), np.float32),
    )
    sums = np.empty(laws.shape[1] // _CHUNK + 1, np.float32)
    for row in range(len(laws)):
        law = laws[row]
        stride, drawn, before = _sum_chunks(law, sums) / count, 0, 0.0
        if not 0 < stride < np.inf:
            weights[row] = np.nan
            continue
        target, last = uniforms[row] * stride, 0
        for chunk in range(len(sums)):
            after = before + sums[chunk]
            last = chunk if sums[chunk] > 0 else last
            if target <= after and sums[chunk] > 0:
                for at in range(chunk * _CHUNK, min((chunk + 1) * _CHUNK, len(law))):
                    before += law[at]
                    while target <= before and drawn < count and law[at] > 0:
                        columns[row, drawn], weights[row, drawn] = at, law[at]
                        target, drawn = target + stride, drawn + 1
            before = after
        if drawn < count:  # rounding left the last draw just past the end
            at = last * _CHUNK + law[last * _CHUNK : (last + 1) * _CHUNK].nonzero()[0][-1]
            columns[row, drawn:], weights[row, drawn:] = at, law[at]
    return columns, weights


@compiled
def likely_tokens(laws: Laws, count: int, share: float) -> tuple[Laws, Ints]:
    """Up to `count` of each row's best, if they have this share of the first. The rest is 0."""
    chances, tokens = (
        np.zeros((len(laws), count), np.float32),
        np.zeros((len(laws), count), np.int64),
    )
    as_integers = laws.view(np.int32)  # positive floats sort as their bits do, and those vectorise
    tops = np.empty(laws.shape[1] // _CHUNK + 1, np.int32)
    top_chances = tops.view(np.float32)
    for row in range(len(laws)):
        _top_chunks(as_integers[row], tops)
        bar, found = share * top_chances[tops.argmax()], 0
        for chunk in range(len(tops)):
            if not top_chances[chunk] >= bar:
                continue
            for token in range(chunk * _CHUNK, min((chunk + 1) * _CHUNK, laws.shape[1])):
                chance = laws[row, token]
                if chance >= bar and chance > chances[row, count - 1]:
                    place = min(found, count - 1)
                    while place and chances[row, place - 1] < chance:
                        chances[row, place], tokens[row, place] = (
                            chances[row, place - 1],
                            tokens[row, place - 1],
                        )
                        place -= 1
                    chances[row, place], tokens[row, place] = chance, token
                    found += 1
    return chances, tokens


@inner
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
