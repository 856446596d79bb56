"""What the sampler asks of a model."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from dlmark.errors import InputError


@dataclass(frozen=True)
class Query:
    ids: Tensor  # [rows, canvas], padded on the left
    attention: Tensor | None  # [rows, canvas], false at padding; None if there is none
    wanted: Tensor  # [n, 2] of (row, column): the logits to return
    lanes: tuple[int, ...]  # a lasting name for each row, as finished rows are dropped
    block: range | None  # the block's columns, if all before them is final and all after is masked


class Denoiser(ABC):
    """Serves one run, so it may keep a cache."""

    @abstractmethod
    def logits(self, query: Query) -> Tensor:
        """[n, vocabulary], which the caller may overwrite."""


class FunctionDenoiser(Denoiser):
    """Any function from [batch, length] ids to logits, or to an output with `.logits`."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def logits(self, query: Query) -> Tensor:
        padding = {} if query.attention is None else {"attention_mask": query.attention.long()}
        output = self._function(query.ids, **padding)
        logits = getattr(output, "logits", output)
        if not isinstance(logits, Tensor) or logits.shape[:-1] != query.ids.shape:
            raise InputError("the denoiser must return logits of shape [batch, length, vocabulary]")
        return logits[query.wanted[:, 0], query.wanted[:, 1]]
