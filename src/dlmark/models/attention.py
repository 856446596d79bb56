"""A left-to-right architecture, made to attend in both directions."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from dlmark.decoding.denoiser import Batch, Denoiser, Row
from dlmark.models.attention_calls import Reading
from dlmark.models.cache import Cache
from dlmark.models.head import logits_at
from dlmark.models.packed import ATTENTION, NO_MASK, packed_logits


def positions_of(attention: Tensor) -> Tensor:
    """Counted from each row's first real token."""
    return (attention.cumsum(1) - 1).clamp(min=0)


class FullAttention(Denoiser):
    """With `cached`, Fast-dLLM's dual cache: a block's first step reads the whole canvas, and its
    other steps read the block alone, against the keys and values of that first step."""

    def __init__(self, module: Any, *, shifted: bool = False, cached: bool = False) -> None:
        self._module, self._shifted, self._cached = module, shifted, cached
        self._cache = Cache()

    def logits(self, rows: Sequence[Row]) -> Tensor:
        if self._shifted:  # a token is predicted at the column before it, and the first at its own
            rows = [replace(row, wanted=(row.wanted - 1).clip(min=0)) for row in rows]
        if self._module.config._attn_implementation != ATTENTION:
            return self._padded_logits(rows)
        readings = list(map(self._read, rows))
        return packed_logits(self._module, readings, attention_mask=NO_MASK, use_cache=False)

    def release(self, lane: int) -> None:
        self._cache.release(lane)

    def _read(self, row: Row) -> Reading:
        fresh, cache = range(len(row.ids)), None
        if self._cached and row.block is not None:
            cache = self._cache.lane(row.lane, len(row.ids))
            if cache.block == row.block:
                fresh = range(max(0, row.block.start - self._shifted), row.block.stop)
            cache.block = row.block
        return Reading(cache, row.ids, fresh, row.wanted)

    def _padded_logits(self, rows: Sequence[Row]) -> Tensor:
        """For a model that its owner loaded, with another implementation of attention."""
        module = self._module
        batch = Batch.of(rows, module.device)
        # Only an additive 4D mask turns causality off under every one. All queries share its row.
        bias = torch.zeros_like(batch.attention, dtype=module.dtype)
        bias.masked_fill_(~batch.attention, torch.finfo(module.dtype).min)
        inputs = {"attention_mask": bias[:, None, None]}
        inputs["position_ids"] = positions_of(batch.attention)
        return logits_at(module, batch.wanted, lambda: module(batch.ids, use_cache=False, **inputs))
