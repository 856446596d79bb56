"""ModernBERT, with a cache that makes it fast enough to stand in for a diffusion model on a CPU."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from dlmark.decoding.denoiser import Denoiser, Row
from dlmark.models.attention_calls import Reading
from dlmark.models.cache import Cache
from dlmark.models.masked import BlockView, MaskedLM
from dlmark.models.packed import ATTENTION, packed_logits

_READ_AGAIN = 16
_NO_MASKS = {"full_attention": None, "sliding_attention": None}


class ModernBert(MaskedLM):
    has_cache = True

    @staticmethod
    def recognises(config: dict[str, Any]) -> bool:
        return config.get("model_type") == "modernbert"

    @staticmethod
    def load(name: str, config: dict[str, Any], **options: Any) -> Any:
        return MaskedLM.load(name, config, attn_implementation=ATTENTION, **options)

    @property
    def can_cache(self) -> bool:
        return self.chats and not self.runs_own_code

    def denoiser(self) -> Denoiser:
        if (self.chats and not self.cached) or self.module.config._attn_implementation != ATTENTION:
            return super().denoiser()
        return _CachedView(self.module, self.tail, self.pad_id)


class _CachedView(BlockView):
    """A block's first step also reads the tail and the last tokens before it. Its others do not.

    A chat model has no tail, and reads the whole canvas at that step, as in the dual cache.
    """

    def __init__(self, module: Any, tail: list[int], pad_id: int) -> None:
        super().__init__(module, tail, pad_id)
        self._cache = Cache()

    def logits(self, rows: Sequence[Row]) -> Tensor:
        return packed_logits(self.module, list(map(self._read, rows)), attention_mask=_NO_MASKS)

    def release(self, lane: int) -> None:
        self._cache.release(lane)

    def _read(self, row: Row) -> Reading:
        ids = self.view(row)
        cache = self._cache.lane(row.lane, len(row.ids) + len(self.tail))
        if row.block is None or cache.block is None or (row.block != cache.block and not self.tail):
            fresh = range(len(ids))
        elif row.block != cache.block:
            fresh = range(max(0, min(row.block.start - _READ_AGAIN, cache.block.start)), len(ids))
        else:
            fresh = row.block
        cache.block = row.block
        return Reading(cache, ids, fresh, row.wanted, self.module.config.sliding_window)
