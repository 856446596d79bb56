"""Block-causal attention: a token sees its own block and all before it.

A finished block never sees a later one, so keeping its keys and values changes nothing.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Unpack

import numpy as np
import torch
from torch import Tensor

from dlmark.core.arrays import Ints
from dlmark.core.keywords import SamplingKeywords
from dlmark.decoding.denoiser import Denoiser, Row
from dlmark.decoding.settings import Sampling
from dlmark.errors import InputError
from dlmark.models.attention_calls import Reading
from dlmark.models.cache import Cache
from dlmark.models.converted import Converted
from dlmark.models.head import logits_at
from dlmark.models.packed import ATTENTION, NO_MASK, packed_logits

_LONGEST_BLOCK = 256  # a step reads a whole block, however short the output


@dataclass(frozen=True)
class Grid:
    size: int
    origin: int = 0  # a column at which a block starts

    def start(self, column: int) -> int:
        return max(0, column - (column - self.origin) % self.size)

    def stop(self, column: int) -> int:
        return column - (column - self.origin) % self.size + self.size

    def numbers(self, width: int) -> Ints:
        return (np.arange(width) - self.origin) // self.size


class View(NamedTuple):
    """What the model reads for a row."""

    ids: Ints  # up to the end of the last block that matters
    wanted: Ints  # the columns that predict the row's
    blocks: Ints  # each column's block

    def start(self, column: int) -> int:
        """Of that column's block."""
        if column >= len(self.ids):
            return len(self.ids)
        return int(self.blocks.searchsorted(self.blocks[column]))


class BlockCausal(Converted):
    fills_gaps = False
    fills_last_block: ClassVar[bool] = True  # with masks, where the output ends inside it

    def grid(self, prompt_length: int, block_length: int) -> Grid:
        return Grid(block_length)

    def block_starts(self, prompt_length: int, settings: Sampling) -> list[int]:
        size = settings.block_length or settings.length
        first = (self.grid(prompt_length, size).origin - prompt_length) % size
        return sorted({0, *range(first, settings.length, size)})

    def overhang(self, prompt_length: int, settings: Sampling) -> int:
        if not (settings.order.rewrites and self.fills_last_block):
            return 0
        last = prompt_length + settings.length - 1
        return (
            self.grid(prompt_length, settings.block_length or settings.length).stop(last) - last - 1
        )

    def settings(self, **changes: Unpack[SamplingKeywords]) -> Sampling:
        settings = super().settings(**changes)
        if (settings.block_length or 0) > _LONGEST_BLOCK:
            raise InputError(f"block_length may be at most {_LONGEST_BLOCK} for {self.name!r}")
        return settings

    def view(self, row: Row, grid: Grid) -> View:
        wanted = (row.wanted - self.shifted).clip(min=0)
        stop = grid.stop(int(wanted.max()))
        missing = max(0, stop - len(row.ids)) * self.fills_last_block
        ids = np.append(row.ids[:stop], np.full(missing, self.special.mask))
        return View(ids, wanted, grid.numbers(len(ids)))

    def denoiser(self) -> Denoiser:
        return _Blocks(self)


class _Blocks(Denoiser):
    def __init__(self, model: BlockCausal) -> None:
        self._model, self._usual_size = model, model.defaults.block_length or 1
        self._cache = Cache()

    def logits(self, rows: Sequence[Row]) -> Tensor:
        module = self._model.module
        if module.config._attn_implementation != ATTENTION:
            return torch.cat(list(map(self._uncached_logits, rows)))
        readings = list(map(self._read, rows))
        return packed_logits(module, readings, attention_mask=NO_MASK, use_cache=False)

    def release(self, lane: int) -> None:
        self._cache.release(lane)

    def _grid(self, row: Row) -> Grid:
        return self._model.grid(row.prompt_length, row.block_length or self._usual_size)

    def _read(self, row: Row) -> Reading:
        grid, cache, first = self._grid(row), None, 0
        view = self._model.view(row, grid)
        if row.block is not None:
            cache = self._cache.lane(row.lane, len(row.ids) + grid.size)
            first = min(cache.final, view.start(int(view.wanted.min())))
            cache.final = view.start(row.block.start)
        fresh = range(first, len(view.ids))
        return Reading(cache, view.ids, fresh, view.wanted, blocks=view.blocks)

    def _uncached_logits(self, row: Row) -> Tensor:
        """For a model that its owner loaded, with another implementation of attention."""
        module, (ids, wanted, numbers) = self._model.module, self._model.view(row, self._grid(row))
        places = np.stack([np.zeros_like(wanted), wanted], 1)
        ids_on, blocks, places_on = (
            torch.from_numpy(one).to(module.device) for one in (ids, numbers, places)
        )
        bias = torch.zeros((1, 1, len(ids), len(ids)), dtype=module.dtype, device=module.device)
        bias.masked_fill_(blocks[:, None] < blocks, torch.finfo(module.dtype).min)
        return logits_at(
            module, places_on, lambda: module(ids_on[None], attention_mask=bias, use_cache=False)
        )
