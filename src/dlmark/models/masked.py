"""Any masked LM. With a chat template it is run as LLaDA is; without, it continues a text."""

import re
from typing import Any

import torch
from torch import Tensor
from transformers import AutoModelForMaskedLM
from transformers.models.auto.modeling_auto import MODEL_FOR_MASKED_LM_MAPPING_NAMES

from dlmark.generation.denoiser import Denoiser, Query
from dlmark.generation.settings import Sampling
from dlmark.models.base import Model, attention_of, logits_at

# Such a model never saw a long run of masks, so it is shown only this many after the block.
_LOOKAHEAD = 4


class MaskedLM(Model):
    @staticmethod
    def recognises(config: dict[str, Any]) -> bool:
        is_decoder = config.get("is_decoder") or config.get("is_encoder_decoder")
        return config.get("model_type") in MODEL_FOR_MASKED_LM_MAPPING_NAMES and not is_decoder

    @staticmethod
    def load(name: str, config: dict[str, Any], **options: Any) -> Any:
        return AutoModelForMaskedLM.from_pretrained(name, trust_remote_code=False, **options)

    @property
    def defaults(self) -> Sampling:
        if self.chats:
            return Sampling(block_length=32)
        return Sampling(block_length=8, temperature=1.1, top_k=50, repeat_penalty=0.5)

    @property
    def context_length(self) -> int:
        # RoBERTa's config counts two positions that no token can use; its tokenizer does not.
        return min(super().context_length, int(self.tokenizer.model_max_length)) - len(self.tail)

    @property
    def tail(self) -> list[int]:
        """What the model sees after the block."""
        return [] if self.chats else [self.mask_id] * _LOOKAHEAD + self.frame[1]

    @property
    def sees_length(self) -> bool:
        return self.chats

    @property
    def end_ids(self) -> tuple[int, ...]:
        return super().end_ids if self.chats else ()

    @property
    def banned_ids(self) -> tuple[int, ...]:
        if self.chats:
            return ()
        tokens = enumerate(self.vocabulary.tokens)
        unused = [id_ for id_, token in tokens if re.fullmatch(r"\[unused\d+\]", token or "")]
        return (*self.tokenizer.all_special_ids, *unused)

    def denoiser(self) -> Denoiser:
        return BlockView(self.module, self.tail)


class BlockView(Denoiser):
    def __init__(self, module: Any, tail: list[int]) -> None:
        self.module, self._tail = module, tail

    def view(self, query: Query) -> tuple[Tensor, Tensor]:
        """The ids that the model sees, and which of them are not padding."""
        ids, attention = query.ids, attention_of(query)
        if query.block is None or not self._tail:
            return ids, attention
        tail = ids.new_tensor(self._tail).expand(len(ids), -1)
        end = query.block.stop
        return (
            torch.cat([ids[:, :end], tail], 1),
            torch.cat([attention[:, :end], torch.ones_like(tail, dtype=torch.bool)], 1),
        )

    def logits(self, query: Query) -> Tensor:
        ids, attention = self.view(query)
        # Models differ in how they count positions, but all are right when padded on the right.
        padding = (~attention).sum(1)
        rolled = (torch.arange(ids.shape[1], device=ids.device) + padding[:, None]) % ids.shape[1]
        rows, columns = query.wanted.unbind(1)
        return logits_at(
            self.module,
            torch.stack([rows, columns - padding[rows]], 1),
            lambda: self.module(
                ids.gather(1, rolled), attention_mask=attention.gather(1, rolled).long()
            ),
        )
