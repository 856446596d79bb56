"""What the decoder asks of a model."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dlmark.core.arrays import Ints, Rng
from dlmark.errors import InputError


@dataclass(frozen=True, slots=True)
class Row:
    lane: int  # a lasting name for the canvas, under which a cache may be kept
    ids: Ints  # without padding
    wanted: Ints  # the columns whose logits to return
    block: range | None  # the block's columns, if all before them is final and all after is masked
    prompt_length: int = 0
    block_length: int | None = None  # the setting; a model may attend in blocks of that size
    rng: "Rng | None" = None  # for a model whose noise is random tokens
    belief: Tensor | None = None  # for one that is shown its last logits


class Denoiser(ABC):
    """Serves one decoder, so it may keep a cache. A live lane may sit out some calls."""

    @abstractmethod
    def logits(self, rows: Sequence[Row]) -> Tensor:
        """[all wanted columns, vocabulary], which the caller may overwrite."""

    def release(self, lane: int) -> None:  # noqa: B027 (only a cache has anything to do)
        """The lane will not come again."""


@dataclass(frozen=True)
class Batch:
    """Rows padded to one width, on a device."""

    ids: Tensor  # [rows, width]
    attention: Tensor  # [rows, width], false at padding
    wanted: Tensor  # [n, 2] of (row, column)
    is_padded: bool

    @classmethod
    def of(
        cls,
        rows: Sequence[Row],
        device: torch.device,
        pad_id: int = 0,
        *,
        on_left: bool = True,
        least_width: int = 0,
    ) -> "Batch":
        lengths = np.array([len(row.ids) for row in rows])
        width = max(int(lengths.max()), least_width)
        starts = (width - lengths) * on_left
        columns = np.arange(width) - starts[:, None]
        attention = (columns >= 0) & (columns < lengths[:, None])
        ids = np.full(attention.shape, pad_id, dtype=np.int64)
        ids[attention] = np.concatenate([row.ids for row in rows])
        owners = np.repeat(np.arange(len(rows)), [len(row.wanted) for row in rows])
        places = np.concatenate([row.wanted for row in rows]) + starts[owners]
        arrays = (ids, attention, np.stack([owners, places], 1))
        ids_on, attention_on, wanted_on = (torch.from_numpy(one).to(device) for one in arrays)
        return cls(ids_on, attention_on, wanted_on, not attention.all())


class FunctionDenoiser(Denoiser):
    """Any function from [batch, length] ids to logits, or to an output with `.logits`."""

    def __init__(
        self, function: Callable[..., Any], device: torch.device, pad_id: int = 0, width: int = 0
    ) -> None:
        self._function, self._device, self._pad_id, self._width = function, device, pad_id, width

    def logits(self, rows: Sequence[Row]) -> Tensor:
        batch = Batch.of(rows, self._device, self._pad_id, least_width=self._width)
        padding = {"attention_mask": batch.attention.long()} if batch.is_padded else {}
        output = self._function(batch.ids, **padding)
        logits = getattr(output, "logits", output)
        if not isinstance(logits, Tensor) or logits.shape[:-1] != batch.ids.shape:
            raise InputError("the denoiser must return logits of shape [batch, length, vocabulary]")
        return logits[batch.wanted[:, 0], batch.wanted[:, 1]]
