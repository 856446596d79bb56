"""A step's logits, which are left as the model gave them: in their own dtype, and never copied.

They are read through once, a piece at a time, to sum up each *chunk* of neighbouring tokens. After
that, only the few chunks that matter are looked at again.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dlmark.core.arrays import Ints
from dlmark.decoding.devices import sent

CHUNK = 64  # tokens
# Each piece costs a few launches, and a float32 copy of itself. These bound both, in logits.
_PIECES, _SMALLEST_PIECE, _LARGEST_PIECE = 20, 2**20, 2**24


class Logits:
    """These `rows` of a `table` [positions, vocabulary], or all of them."""

    def __init__(self, table: Tensor, rows: Ints | None = None) -> None:
        if rows is not None and len(rows) and (np.diff(rows) == 1).all():
            table, rows = table[rows[0] : rows[-1] + 1], None
        table = table.float() if table.dtype == torch.float64 else table
        self._table, self._is_whole = table.contiguous(), rows is None
        self._rows = np.arange(len(table)) if rows is None else rows
        self.width, self.dtype, self.device = table.shape[1], table.dtype, table.device
        self._chunk, self.chunks = min(CHUNK, self.width), -(-self.width // CHUNK)
        self._firsts = sent(self._rows[:, None] * self.width, self.device)

    def __len__(self) -> int:
        return len(self._rows)

    def some(self, rows: Ints) -> "Logits":
        return Logits(self._table, self._rows[rows])

    def copy(self) -> Tensor:
        """As float32, for the few uses that need every number at once."""
        return self._table.index_select(0, sent(self._rows, self.device)).float()

    def pieces(self, *per_row: Tensor, parts: int = 1) -> Iterator[tuple[Tensor, ...]]:
        """Some rows at a time: their logits, float32 room of that shape, and their part of each of
        `per_row`. A reader that needs more room of its own cuts each piece into `parts`."""
        size = min(max(self._table.numel() / _PIECES, _SMALLEST_PIECE), _LARGEST_PIECE)
        count = min(int(np.ceil(size / parts / self.width)), len(self))
        room = torch.empty((count, self.width), dtype=torch.float32, device=self.device)
        source = self._table if self._is_whole else sent(self._rows, self.device)
        for part, *own in zip(*(one.split(count) for one in (source, *per_row)), strict=True):
            piece = part if self._is_whole else self._table.index_select(0, part)
            yield piece, room if piece.shape[0] == count else room[: piece.shape[0]], *own

    def by_chunk(
        self, values: Tensor, reduce: Callable[..., Any], out: Tensor | None = None
    ) -> Tensor:
        """[rows, chunks], from [rows, vocabulary]. The last chunk may be short."""
        out = values.new_empty((len(values), self.chunks)) if out is None else out
        whole, rest = divmod(self.width, self._chunk)
        reduce(values.unfold(1, self._chunk, self._chunk), -1, out=out[:, :whole] if rest else out)
        if rest:
            reduce(values[:, -rest:], -1, out=out[:, -1])
        return out

    def at(self, tokens: Tensor) -> Tensor:
        """Those of `tokens` [rows, k], as float32."""
        return self._table.take(self._firsts + tokens).float()

    def in_chunks(self, chunks: Tensor) -> tuple[Tensor, Tensor]:
        """For `chunks` [rows, k]: logits [rows, k, chunk], and the token at which each starts."""
        size = self._chunk
        starts = (chunks * size).clamp(max=self.width - size)
        windows = self._table.view(-1).unfold(0, size, 1)
        values = windows.index_select(0, (self._firsts + starts).view(-1)).view(*chunks.shape, size)
        if self.width % size:  # the last chunk's window reaches into the one before
            is_before = torch.arange(size, device=self.device) < (chunks * size - starts)[..., None]
            values.masked_fill_(is_before, -torch.inf)
        return values, starts

    def best(self, tops: Tensor) -> Tensor:
        """[rows, 1]: the first likeliest token, given each chunk's largest logit."""
        values, starts = self.in_chunks(tops.argmax(-1, keepdim=True))
        return starts + values.argmax(-1)

    def likeliest(self, count: int, tops: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """As `topk`, in float32. The best tokens lie in the chunks with the largest `tops`."""
        if 4 * count * CHUNK > self.width:
            found = [piece.topk(min(count, self.width)) for piece, _ in self.pieces()]
            best, tokens = map(torch.cat, zip(*found, strict=True))
            return best.float(), tokens
        if tops is None:
            tops = torch.cat([self.by_chunk(piece, torch.amax) for piece, _ in self.pieces()])
        values, starts = self.in_chunks(tops.topk(count, sorted=False).indices)
        best, places = values.flatten(1).topk(count)
        return best.float(), starts.gather(1, places // CHUNK) + places % CHUNK
