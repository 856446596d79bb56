"""A cache of keys and values for each lane, as in Fast-dLLM's dual cache.

The tokens that a step reads afresh are packed into one row without padding, so all lanes share the
matrix products. Each attends to its own cache, in both directions or block by block.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

from dlmark.core.arrays import Ints
from dlmark.models.head import logits_at

ATTENTION = "dlmark_cached"  # the `attn_implementation` that a model must be loaded with
NO_MASK = torch.empty(0, 0, 0, 0)  # transformers passes a 4D mask on as it is, and lanes ignore it


@dataclass
class LaneCache:
    capacity: int  # tokens
    layers: dict[Any, Tensor] = field(default_factory=dict)  # [2, 1, heads, capacity, size]
    block: range | None = None  # that was read last
    final: int = 0  # under block-causal attention, the columns that can no longer change


@dataclass(frozen=True)
class Reading:
    """A lane's part in one forward pass. All of `ids` outside `fresh` must be cached."""

    cache: LaneCache | None  # none is needed if all is read afresh at every step
    ids: Ints
    fresh: range
    wanted: Ints  # columns, inside `fresh`
    reach: int = 0  # how far a sliding layer looks to each side
    blocks: Ints | None = None  # under block-causal attention, each column's block
    # The columns that a kind of layer sees, and its mask on a device: made once for all its layers.
    _sights: dict[Any, tuple[slice, Tensor | None]] = field(default_factory=dict)

    def attend(
        self, layer: Any, query: Tensor, fresh: Tensor, slides: bool, scale: float | None
    ) -> Tensor:
        stored = fresh
        if self.cache:
            if layer not in self.cache.layers:
                shape = (*fresh.shape[:3], self.cache.capacity, fresh.shape[4])
                self.cache.layers[layer] = fresh.new_empty(shape)
            stored = self.cache.layers[layer]
            stored[:, :, :, self.fresh.start : self.fresh.stop] = fresh
        if (kind := (slides, query.device)) not in self._sights:
            seen, allowed = self._window() if slides else (slice(len(self.ids)), self._by_blocks())
            mask = None if allowed is None else torch.from_numpy(allowed).to(query.device)
            self._sights[kind] = seen, mask
        seen, mask = self._sights[kind]
        stored, groups = stored[:, :, :, seen], query.shape[1] // stored.shape[2]
        if mask is not None and groups > 1:
            # CUDA's only kernel for a mask with grouped heads holds the whole score matrix.
            stored, groups = stored.repeat_interleave(groups, 2), 1
        return torch.nn.functional.scaled_dot_product_attention(
            query, stored[0], stored[1], mask, scale=scale, enable_gqa=groups > 1
        )

    def _by_blocks(self) -> Any:
        blocks = self.blocks
        if blocks is None or blocks[self.fresh.start] == blocks[-1]:
            return None
        return blocks[self.fresh.start :, None] >= blocks

    def _window(self) -> tuple[slice, Any]:
        first = max(0, self.fresh.start - self.reach)
        last = min(len(self.ids), self.fresh.stop + self.reach)
        distances = np.array(self.fresh)[:, None] - np.arange(first, last)
        return slice(first, last), abs(distances) <= self.reach


def packed_logits(module: Any, readings: Sequence[Reading], **inputs: Any) -> Tensor:
    """The logits at each reading's wanted columns. `inputs` must keep the model from masking."""
    starts = np.cumsum([0, *(len(one.fresh) for one in readings)])
    ids, positions, places = (
        torch.from_numpy(np.concatenate(parts)).to(module.device)[None]
        for parts in (
            [one.ids[one.fresh.start : one.fresh.stop] for one in readings],
            [np.array(one.fresh) for one in readings],
            [one.wanted - one.fresh.start + at for one, at in zip(readings, starts, strict=False)],
        )
    )
    wanted = torch.cat([torch.zeros_like(places), places]).T
    return logits_at(
        module, wanted, lambda: module(ids, position_ids=positions, readings=readings, **inputs)
    )


def _attend(
    layer: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    readings: Sequence[Reading] | None = None,
    **options: Any,
) -> Any:
    if readings is None:
        return sdpa_attention_forward(layer, query, key, value, mask, **options)
    return _attend_by_lane(layer, query, key, value, readings, options)


# A compiled model leaves this out, since the lanes differ at every step.
@torch.compiler.disable  # type: ignore[untyped-decorator]
def _attend_by_lane(
    layer: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    readings: Sequence[Reading],
    options: dict[str, Any],
) -> Any:
    sizes, slides = [len(one.fresh) for one in readings], bool(options.get("sliding_window"))
    parts = zip(
        readings, query.split(sizes, 2), torch.stack([key, value]).split(sizes, 3), strict=True
    )
    scale = options.get("scaling")
    outputs = [one.attend(layer, own, fresh, slides, scale) for one, own, fresh in parts]
    return torch.cat(outputs, 2).transpose(1, 2), None


AttentionInterface.register(ATTENTION, _attend)
AttentionMaskInterface.register(ATTENTION, sdpa_mask)
