"""ModernBERT as a small stand-in for a diffusion model: tuned to write prose on a CPU."""

import re
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

from dlmark.generation.denoiser import Denoiser, Query
from dlmark.models.base import logits_at, positions_of
from dlmark.models.masked import BlockView, MaskedLM

_ATTENTION = "dlmark_cached"
# Words, word endings and plain punctuation. Digits, brackets and line breaks all start lists.
_PROSE = re.compile(" [^\\W\\d_]+|[a-z]+|[.,-]|['\u2019][a-z]*")
# Given a chance, the model drifts into the quizzes of its training data, and there it loops.
_QUIZ = re.compile(
    r" ?(?:(?i:yes|answer(?:s|ed|ing)?|questions?|options?|opt|true|false|correct|sentence)"
    r"|No|NO|Which|What|Is|Are|Does|Do|Can|Could|Would|Choose|Select|Pick)"
)
_AFTER_A_QUESTION = (
    " Experts said in interviews this week that there are several things to consider."
)

_READ_AGAIN = 16

KeysAndValues = dict[Any, Tensor]  # by layer


class ModernBert(MaskedLM):
    @staticmethod
    def recognises(config: dict[str, Any]) -> bool:
        return config.get("model_type") == "modernbert"

    @staticmethod
    def load(name: str, config: dict[str, Any], **options: Any) -> Any:
        AttentionInterface.register(_ATTENTION, _attend)
        AttentionMaskInterface.register(_ATTENTION, sdpa_mask)
        return MaskedLM.load(name, config, attn_implementation=_ATTENTION, **options)

    @property
    def banned_ids(self) -> tuple[int, ...]:
        if self.chats:
            return ()
        texts = (self.decode([token]) for token in range(len(self.vocabulary.tokens)))
        return tuple(
            token
            for token, text in enumerate(texts)
            if not _PROSE.fullmatch(text) or _QUIZ.fullmatch(text)
        )

    def plain_ids(self, text: str) -> list[int]:
        text = text.rstrip()  # the next token brings its own space
        asks = "?" in text and text.endswith(("?", ".", "!"))
        return super().plain_ids(text + _AFTER_A_QUESTION if asks else text)

    def denoiser(self) -> Denoiser:
        if self.chats or self.module.config._attn_implementation != _ATTENTION:
            return super().denoiser()
        return _CachedView(self.module, self.tail)


class _CachedView(BlockView):
    """Keeps the keys and values of what lies outside the block, as Fast-dLLM's dual cache does.

    A block's first step also reads the tail and the last tokens before it. Its others do not.
    """

    def __init__(self, module: Any, tail: list[int]) -> None:
        super().__init__(module, tail)
        self._cache: KeysAndValues = {}
        self._lanes: tuple[int, ...] = ()
        self._block = range(0)

    def logits(self, query: Query) -> Tensor:
        if query.block is None:
            return super().logits(query)
        ids, attention = self.view(query)
        first, last = query.block.start, ids.shape[1]
        if not self._cache:
            first, self._lanes = 0, query.lanes
        elif query.block != self._block:
            first = max(0, min(first - _READ_AGAIN, self._block.start))
        else:
            last = query.block.stop
        self._block = query.block
        is_whole = query.lanes == self._lanes
        columns = torch.arange(ids.shape[1], device=ids.device)
        near = (columns[first:last, None] - columns).abs() <= self.module.config.sliding_window
        everywhere = attention[:, None, None, :]
        inputs = {
            "attention_mask": {
                "full_attention": everywhere,
                "sliding_attention": everywhere & near,
            },
            "position_ids": positions_of(attention)[:, first:last],
            "access": _CacheAccess(
                self._cache,
                slice(None) if is_whole else [self._lanes.index(lane) for lane in query.lanes],
                slice(first, last),
                ids.shape[1],
                query.ids.shape[1] + ids.shape[1] - query.block.stop,
            ),
        }
        wanted = query.wanted - query.wanted.new_tensor([0, first])
        return logits_at(self.module, wanted, lambda: self.module(ids[:, first:last], **inputs))


@dataclass(frozen=True)
class _CacheAccess:
    cache: KeysAndValues
    rows: slice | list[int]
    fresh: slice
    width: int
    capacity: int

    def update(self, layer: Any, fresh: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        """Store a layer's keys and values [rows, heads, tokens, size]; return the whole view's."""
        rows, heads, _, size = fresh[0].shape
        if layer not in self.cache:
            self.cache[layer] = fresh[0].new_empty((2, rows, heads, self.capacity, size))
        stored = self.cache[layer][:, :, :, : self.width]
        for kind in (0, 1):
            stored[kind, self.rows, :, self.fresh] = fresh[kind]
        return stored[0, self.rows], stored[1, self.rows]


def _attend(
    layer: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    access: _CacheAccess | None = None,
    **options: Any,
) -> Any:
    if access is not None:
        key, value = access.update(layer, (key, value))
    return sdpa_attention_forward(layer, query, key, value, mask, **options)
