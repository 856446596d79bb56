"""SDAR, which is Qwen3 under block-causal attention."""

from typing import Any, ClassVar

from dlmark.decoding.settings import Sampling
from dlmark.models.blocks import BlockCausal


class SDAR(BlockCausal):
    kinds: ClassVar = {"sdar": "qwen3"}
    mask_token = "<|MASK|>"
    own_settings = ("block_size", "fuse_cross_entropy")

    @classmethod
    def recognises(cls, config: dict[str, Any]) -> bool:
        # SGLang goes by the architecture's name, so some configs keep Qwen3's type.
        is_named = "SDARForCausalLM" in (config.get("architectures") or ())
        return super().recognises(config) or (is_named and config.get("model_type") == "qwen3")

    @property
    def defaults(self) -> Sampling:
        block_length = getattr(self.module.config, "block_size", None) or 4
        return Sampling(block_length=block_length, remasking="threshold", threshold=0.85)
