"""One forward pass for lanes of any lengths, with one call of attention in each layer.

The tokens that a step reads afresh are packed into one row without padding, so all lanes share the
matrix products. Only attention sees them as a padded batch, over the cache in place. A step takes
a further call for the lanes that read their whole canvas, and for lanes of a very different length,
since padding the others to their size would cost more than the call.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

from dlmark.core.arrays import Ints
from dlmark.decoding.devices import sent
from dlmark.models.attention_calls import PADDING, Call, Lane, Reading, over_cache
from dlmark.models.cache import SHORT, Shelf
from dlmark.models.head import logits_at

ATTENTION = "dlmark_cached"  # the `attn_implementation` that a model must be loaded with
NO_MASK = torch.empty(0, 0, 0, 0)  # transformers passes a 4D mask on as it is, and lanes ignore it


def packed_logits(module: Any, readings: Sequence[Reading], **inputs: Any) -> Tensor:
    """The logits at each reading's wanted columns. `inputs` must keep the model from masking."""
    starts = np.cumsum([0, *(len(one.fresh) for one in readings)])[:-1]
    ids, positions, places = (
        sent(np.concatenate(parts)[None], module.device)
        for parts in (
            [one.ids[one.fresh.start : one.fresh.stop] for one in readings],
            [one.columns for one in readings],
            [one.wanted - one.fresh.start + at for one, at in zip(readings, starts, strict=True)],
        )
    )
    wanted = torch.cat([torch.zeros_like(places), places]).T
    step = _Step(list(map(Lane, readings, starts.tolist())))
    return logits_at(
        module, wanted, lambda: module(ids, position_ids=positions, step=step, **inputs)
    )


class _Step:
    """What all layers share: who attends in which call, and where keys and results belong."""

    def __init__(self, lanes: list[Lane]) -> None:
        self._calls: list[Call] = []
        self._writings: dict[Shelf, Ints] = {}  # [2, n]: packed tokens, and their places on it
        for shelf in dict.fromkeys(one.cache.shelf for one, _ in lanes if one.cache):
            shelf.arrange()
            own = [Lane(one, at) for one, at in lanes if one.cache and one.cache.shelf is shelf]
            self._writings[shelf] = np.concatenate(
                [
                    one.columns + np.array([[at - one.fresh.start], [one.slot * shelf.width]])
                    for one, at in own
                ],
                axis=1,
            )
            if sizes := [len(one.fresh) for one, _ in own if not one.is_whole]:
                most = max(sizes)
                narrow = [lane for lane in own if len(lane.reading.fresh) <= most]
                self._calls.append(over_cache(shelf, narrow))
        served = {lane.start for call in self._calls for lane in call.rows if lane}
        self._calls += map(Call, _of_like_length([one for one in lanes if one.start not in served]))
        owners = np.concatenate([call.owners.ravel() for call in self._calls])
        self._results = np.argsort(owners)[np.count_nonzero(owners == PADDING) :]
        self._sent: dict[torch.device, list[Tensor]] = {}

    # A compiled model leaves this out, since the lanes differ at every step.
    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def attend(self, layer: Any, *packed: Tensor, slides: bool, scale: float | None) -> Tensor:
        query, *fresh = (one[0].transpose(0, 1) for one in packed)  # [tokens, heads, size]
        if (device := query.device) not in self._sent:
            tables = [self._results, *(row for both in self._writings.values() for row in both)]
            self._sent[device] = [sent(table, device) for table in tables]
        results, *writings = self._sent[device]
        for shelf, tokens, places in zip(
            self._writings, writings[::2], writings[1::2], strict=True
        ):
            for stored, new in zip(shelf.stored(layer, fresh[0]).flatten(1, 2), fresh, strict=True):
                own = new if tokens.shape[0] == new.shape[0] else new.index_select(0, tokens)
                stored.index_copy_(0, places, own)
        outputs = [call.attend(layer, query, fresh, slides, scale) for call in self._calls]
        return (torch.cat(outputs) if outputs[1:] else outputs[0]).index_select(0, results)[None]


def _of_like_length(lanes: list[Lane]) -> Iterator[list[Lane]]:
    """Groups in which padding adds no more work than `SHORT` further keys for each token would."""
    group: list[Lane] = []
    spare = 0
    for lane in sorted(lanes, key=lambda lane: -len(lane.reading.ids)):
        length = len(lane.reading.ids)
        spare += length * (length + SHORT) - len((group or [lane])[0].reading.ids) ** 2
        if spare < 0:
            yield group
            group, spare = [], length * SHORT
        group.append(lane)
    if group:
        yield group


def _attend(
    layer: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    step: _Step | None = None,
    **options: Any,
) -> Any:
    if step is None:
        return sdpa_attention_forward(layer, query, key, value, mask, **options)
    slides, scale = bool(options.get("sliding_window")), options.get("scaling")
    return step.attend(layer, query, key, value, slides=slides, scale=scale), None


AttentionInterface.register(ATTENTION, _attend)
AttentionMaskInterface.register(ATTENTION, sdpa_mask)
