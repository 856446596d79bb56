"""Steering for samplers that write every position of a block again at every step."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from dlmark.core.arrays import Ints
from dlmark.marking.batch import kernel
from dlmark.marking.batch.layout import TURN, Shortlists
from dlmark.marking.batch.slots import SlotMark


def preferred(
    marks: Sequence[SlotMark],
    firsts: Sequence[int],
    drafts: Sequence[Ints],
    tokens: Ints,
    probabilities: NDArray[np.floating],
) -> Ints:
    """The token that steering prefers at each position of each row's open block, as one array.

    A row's draft starts at its first position, and has -1 where nothing stands. `tokens` and
    their `probabilities` are [all positions, k], best first. The same input gives the same choice,
    and a token that stands is favoured, so that a block settles. Nothing counts as evidence until
    `settle` is given the block's final tokens.
    """
    counts = list(map(len, drafts))
    positions = np.concatenate([np.arange(n) + at for n, at in zip(counts, firsts, strict=True)])
    tokens = np.ascontiguousarray(tokens, np.int64)
    # A row of NaN is its caller's to refuse.
    chances = np.ascontiguousarray(np.nan_to_num(probabilities, nan=1.0), np.float32)
    lists = Shortlists(positions, tokens, chances, chances, tokens, chances)
    turns = np.zeros(len(marks), TURN)
    turns["slot"], turns["count"] = [mark.index for mark in marks], counts
    turns["first"] = np.cumsum(counts) - counts
    companies, chosen = defaultdict(list), np.concatenate(drafts, dtype=np.int64)
    for number, mark in enumerate(marks):
        companies[mark.company(int(tokens.max()))].append(number)
    for numbers in companies.values():
        kernel.redraft_all(*marks[numbers[0]].shared, turns[numbers], lists, chosen)
    return chosen
