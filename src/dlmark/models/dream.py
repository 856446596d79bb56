"""Dream, which is Qwen2 without the causal mask, and with its logits one place to the left."""

from functools import cached_property
from typing import ClassVar

from dlmark.decoding.settings import Sampling
from dlmark.models.converted import Converted


class Dream(Converted):
    kinds: ClassVar = {"Dream": "qwen2"}
    shifted = True
    may_run_own_code = True
    fixed_settings: ClassVar = {"use_mrope": False}

    @property
    def defaults(self) -> Sampling:
        # Upstream's example has temperature 0.2, which leaves an exact watermark little to use.
        return Sampling(
            length=128,
            block_length=32 if self.cached else None,  # as in Fast-dLLM: a block renews the cache
            temperature=0.8,
            remasking="entropy",
            top_k=50,
            top_p=0.95,
            schedule="dream",
        )

    @property
    def tokens_suggest_chat(self) -> bool | None:
        return None

    @cached_property
    def frame(self) -> tuple[list[int], list[int]]:
        """A plain text starts with a token that the tokenizer does not add."""
        (before, after), first = super().frame, self.tokenizer.bos_token_id
        return before or ([] if first is None else [first]), after
