"""Finding out how a model works by running it.

A trial shows which tokens see which, also through a wrapper, and in which column a mask is
predicted.
"""

from collections.abc import Callable
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from dlmark.core.arrays import Ints

Logits = Callable[[Ints], Tensor]  # at every column of one row

_TEXT = (
    "The old man walked down to the harbour in the morning, and he looked at the boats on the "
    "water. There was not a cloud in the sky, so he made up his mind to go out to sea. "
) * 2
_WIDTH, _CUT = 80, 71  # a prime, so that it is no block's edge
_MASK_EVERY = 5
_LEAST_RIGHT = 1 / 3


def sample_ids(encode: Callable[[str], list[int]]) -> Ints:
    return np.array(encode(_TEXT) or [0], dtype=np.int64)


def attention_of(logits: Logits, ids: Ints) -> Literal["full", "causal", "partial"]:
    """By which columns notice a change in the last ones."""
    ids = np.resize(ids, _WIDTH)
    changed = np.append(ids[:_CUT], ids[: _WIDTH - _CUT])
    before, after = logits(ids), logits(changed)
    # Experts are given other batches, which moves the rounding.
    rounding = max(1e-5, 2 * torch.finfo(before.dtype).eps)
    before, after = (one.float().nan_to_num(0, 0, 0) for one in (before, after))
    moved = (before - after).abs().mean(1) > rounding * before.std(1)
    if not moved.any() or moved[: _CUT // 2].any():
        return "full"  # one that ignores its input is right under any attention
    return "partial" if moved[:_CUT].any() else "causal"


def is_shifted(logits: Logits, ids: Ints, mask_id: int) -> bool | None:
    """By where it guesses the masked words of an easy text. None if it cannot guess them."""
    columns, canvas = np.arange(_MASK_EVERY, len(ids), _MASK_EVERY), ids.copy()
    canvas[columns] = mask_id
    found = logits(canvas).float().cpu()
    own, before = found[columns], found[columns - 1]
    if own.equal(before):
        return False
    right_own, right_before = (
        np.mean(one.argmax(1).numpy() == ids[columns]) for one in (own, before)
    )
    if max(right_own, right_before) < max(_LEAST_RIGHT, 2 * min(right_own, right_before)):
        return None
    return bool(right_before > right_own)
