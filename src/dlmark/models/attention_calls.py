"""One call of PyTorch's attention, for several lanes that are padded to one size."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from dlmark.core.arrays import Ints
from dlmark.decoding.devices import sent
from dlmark.models.cache import LaneCache, Shelf

_ALIGNED = 16  # keys: CUDA's kernel copies a mask whose rows are of another length
PADDING = -1


@dataclass(frozen=True)
class Reading:
    """A lane's part in one forward pass. All of `ids` outside `fresh` must be cached."""

    cache: LaneCache | None  # none is needed if all is read afresh at every step
    ids: Ints
    fresh: range
    wanted: Ints  # columns, inside `fresh`
    reach: int = 0  # how far a sliding layer looks to each side
    blocks: Ints | None = None  # under block-causal attention, each column's block

    @property
    def is_whole(self) -> bool:
        return len(self.fresh) == len(self.ids)

    @property
    def columns(self) -> Ints:
        return np.arange(self.fresh.start, self.fresh.stop)

    @property
    def slot(self) -> int:
        assert self.cache
        assert self.cache.slot is not None
        return self.cache.slot

    def sees(self, slides: bool) -> tuple[Ints | int, Ints | int]:
        """For each fresh token, the first column that it attends to, and the one past the last."""
        if slides:
            columns = self.columns
            return (columns - self.reach).clip(0), (columns + self.reach + 1).clip(0, len(self.ids))
        if self.blocks is None:
            return 0, len(self.ids)
        return 0, self.blocks.searchsorted(self.blocks[self.columns], "right")


class Lane(NamedTuple):
    reading: Reading
    start: int  # of its fresh tokens, among the packed ones


class _Sight(NamedTuple):
    queries: Tensor  # among the packed tokens
    keys: slice  # columns
    mask: Tensor | None


@dataclass
class Call:
    """Without a `shelf`, the keys are the lanes' fresh ones."""

    rows: Sequence[Lane | None]
    shelf: Shelf | None = None
    first_slot: int = 0
    _sights: dict[Any, _Sight] = field(default_factory=dict)  # made once for all layers of a kind

    def __post_init__(self) -> None:
        sizes, starts = np.array(
            [(len(row.reading.fresh), row.start) if row else (0, 0) for row in self.rows]
        ).T
        columns = np.arange(sizes.max())
        # [rows, queries]: the packed token that each query is
        self.owners = np.where(columns < sizes[:, None], starts[:, None] + columns, PADDING)

    def attend(
        self, layer: Any, query: Tensor, fresh: list[Tensor], slides: bool, scale: float | None
    ) -> Tensor:
        """From packed [tokens, heads, size] to [rows * queries, heads, size]."""
        (heads, size), shared = query.shape[1:], fresh[0].shape[1]
        (rows, width), sharing = self.owners.shape, heads // shared
        if (kind := (slides, query.device)) not in self._sights:
            self._sights[kind] = self._sight(slides, query, sharing if self.shelf else 1)
        queries, keys, mask = self._sights[kind]
        query = query.index_select(0, queries)
        if self.shelf:
            slots = slice(self.first_slot, self.first_slot + rows)
            key, value = self.shelf.layers[layer][:, slots, keys]
        else:
            key, value = (
                one.index_select(0, queries).view(rows, width, shared, -1) for one in fresh
            )
        # CUDA's only kernel for a mask with grouped heads holds the whole score matrix. So the
        # heads that share cached keys count as further queries, and fresh keys are repeated.
        if sharing > 1 and self.shelf:
            query = query.view(rows, width, shared, sharing, size).transpose(2, 3)
            query = query.reshape(rows, width * sharing, shared, size)
        else:
            query = query.view(rows, width, heads, size)
            if sharing > 1:
                key, value = (one.repeat_interleave(sharing, 2) for one in (key, value))
        query, key, value = (one.transpose(1, 2) for one in (query, key, value))
        output = scaled_dot_product_attention(query, key, value, mask, scale=scale).transpose(1, 2)
        if sharing > 1 and self.shelf:
            output = output.unflatten(1, (width, sharing)).transpose(2, 3)
        return output.reshape(rows * width, heads, size)

    def _sight(self, slides: bool, query: Tensor, sharing: int) -> _Sight:
        firsts, stops = spans = np.zeros((2, *self.owners.shape), np.int64)
        for number, row in enumerate(self.rows):
            if row:
                size = len(row.reading.fresh)
                firsts[number, :size], stops[number, :size] = row.reading.sees(slides)
        # Padding repeats a lane's first token, so it reads nothing that its lane does not.
        is_real, first_lane = self.owners != PADDING, spans[:, :1, :1]
        spans = np.where(is_real, spans, np.where(is_real[:, :1], spans[:, :, :1], first_lane))
        owners = np.where(is_real, self.owners, self.owners[:, :1].clip(0))
        queries, device = sent(owners.ravel(), query.device), query.device
        first, stop = int(spans[0].min()), int(spans[1].max())
        if (spans == first_lane).all():
            return _Sight(queries, slice(first, stop), None)
        if (spans == spans[:, :, :1]).all():
            spans, sharing = spans[:, :, :1], 1
        columns = torch.arange(first, stop - (stop - first) % -_ALIGNED, device=device)
        edges = sent(spans.repeat(sharing, 2)[:, :, None, :, None], device)
        is_hidden = (columns < edges[0]).logical_or_(columns >= edges[1])
        mask = query.new_zeros(is_hidden.shape).masked_fill_(is_hidden, -torch.inf)
        return _Sight(queries, slice(first, stop), mask[..., : stop - first])


def over_cache(shelf: Shelf, lanes: list[Lane]) -> Call:
    """The slots between them take part too, so that the cache need not be gathered."""
    by_slot = {lane.reading.slot: lane for lane in lanes}
    slots = range(min(by_slot), max(by_slot) + 1)
    return Call(list(map(by_slot.get, slots)), shelf, slots.start)
