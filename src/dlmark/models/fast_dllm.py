"""Fast-dLLM v2, which is Qwen2 under block-causal attention, with its logits one place to the left.

The blocks of its attention have a fixed size. `block_length` is that of upstream's small blocks.
"""

from typing import ClassVar, Unpack

from dlmark.core.keywords import SamplingKeywords
from dlmark.decoding.settings import Sampling
from dlmark.errors import InputError
from dlmark.models.blocks import BlockCausal, Grid


class FastDLLM(BlockCausal):
    kinds: ClassVar = {"Fast_dLLM_Qwen": "qwen2"}
    mask_token = "|<MASK>|"
    shifted = True
    own_settings = ("bd_size",)

    @property
    def defaults(self) -> Sampling:
        return Sampling(block_length=min(8, self._size), top_p=0.95)

    @property
    def _size(self) -> int:
        return int(getattr(self.module.config, "bd_size", 32))

    def grid(self, prompt_length: int, block_length: int) -> Grid:
        return Grid(self._size)

    def block_starts(self, prompt_length: int, settings: Sampling) -> list[int]:
        # A block's first token is predicted from the block before, and is written on its own.
        seconds = range(-prompt_length % self._size + 1, settings.length, self._size)
        return sorted({*super().block_starts(prompt_length, settings), *seconds})

    def settings(self, **changes: Unpack[SamplingKeywords]) -> Sampling:
        settings = super().settings(**changes)
        if self._size % (settings.block_length or 1):
            raise InputError(f"block_length must divide {self._size} for {self.name!r}")
        return settings
