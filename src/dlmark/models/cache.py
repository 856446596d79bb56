"""The keys and values that a decoder keeps, in tensors that its lanes share."""

from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

# Lanes of up to so many tokens share a shelf, and longer ones share with those of up to twice their
# length. So one long prompt does not make every other lane as costly.
SHORT = 1024
_SLOTS_AT_ONCE, _COLUMNS_AT_ONCE = 4, 64  # a shelf is copied when it grows


@dataclass(eq=False)
class LaneCache:
    shelf: "Shelf"
    capacity: int  # tokens
    slot: int | None = None  # on the shelf, from its first step on
    block: range | None = None  # that was read last
    final: int = 0  # under block-causal attention, the columns that can no longer change


@dataclass(eq=False)
class Shelf:
    """Each layer's keys and values, as [2, slots, width, heads, size]."""

    lanes: list[LaneCache] = field(default_factory=list)
    slots: int = 0
    width: int = 0
    layers: dict[Any, Tensor] = field(default_factory=dict)

    def stored(self, layer: Any, keys: Tensor) -> Tensor:
        """Fresh `keys` [tokens, heads, size] show what a new layer needs."""
        if layer not in self.layers:
            self.layers[layer] = keys.new_zeros(2, self.slots, self.width, *keys.shape[1:])
        return self.layers[layer]

    def arrange(self) -> None:
        """Before a step: close the gaps that lanes have left, and make room for new ones."""
        count = len(self.lanes)
        taken = {lane.slot for lane in self.lanes}
        free = [slot for slot in range(count) if slot not in taken]
        leaving = [lane for lane in self.lanes if lane.slot is not None and lane.slot >= count]
        joining = [lane for lane in self.lanes if lane.slot is None]
        if leaving:
            self._move([lane.slot for lane in leaving], free[: len(leaving)])
        self._resize(
            _room(self.slots, count, _SLOTS_AT_ONCE),
            _room(self.width, max(lane.capacity for lane in self.lanes), _COLUMNS_AT_ONCE),
        )
        if joining:
            self._wipe(free[len(leaving) :])
        for lane, slot in zip(leaving + joining, free, strict=True):
            lane.slot = slot

    def _move(self, sources: list[Any], targets: list[int]) -> None:
        for stored, (old, new) in self._with_slots([sources, targets]):
            stored.index_copy_(1, new, stored.index_select(1, old))

    def _wipe(self, slots: list[int]) -> None:
        """A mask does not hide a NaN that an earlier lane has left."""
        for stored, own in self._with_slots(slots):
            stored.index_fill_(1, own, 0)

    def _with_slots(self, slots: list[Any]) -> list[tuple[Tensor, Tensor]]:
        devices = {stored.device for stored in self.layers.values()}
        on = {device: torch.tensor(slots, device=device) for device in devices}
        return [(stored, on[stored.device]) for stored in self.layers.values()]

    def _resize(self, slots: int, width: int) -> None:
        for layer, stored in self.layers.items():
            if any(more := (0, 0, 0, 0, 0, width - stored.shape[2], 0, slots - stored.shape[1])):
                self.layers[layer] = torch.nn.functional.pad(stored, more)
        self.slots, self.width = slots, width


def _room(held: int, needed: int, at_once: int) -> int:
    """Room is given back once half of it is unused."""
    rounded = needed if needed < at_once else -(-needed // at_once) * at_once
    return held if rounded <= held < 2 * rounded else rounded


class Cache:
    """One decoder's."""

    def __init__(self) -> None:
        self._lanes: dict[int, LaneCache] = {}
        self._shelves: dict[int, Shelf] = {}

    def __len__(self) -> int:
        return len(self._shelves)

    def lane(self, lane: int, capacity: int) -> LaneCache:
        if lane not in self._lanes:
            shelf = self._shelves.setdefault(_size_class(capacity), Shelf())
            self._lanes[lane] = LaneCache(shelf, capacity)
            shelf.lanes.append(self._lanes[lane])
        return self._lanes[lane]

    def release(self, lane: int) -> None:
        if own := self._lanes.pop(lane, None):
            own.shelf.lanes.remove(own)
            if not own.shelf.lanes:
                del self._shelves[_size_class(own.capacity)]


def _size_class(capacity: int) -> int:
    return ((capacity - 1) // SHORT).bit_length()
