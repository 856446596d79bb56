"""A left-to-right model, run by the diffusion loop in blocks of one token."""

from typing import Any

import torch
from torch import Tensor
from transformers import AutoModelForCausalLM
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

from dlmark.errors import InputError
from dlmark.generation.denoiser import Denoiser, Query
from dlmark.generation.settings import Sampling
from dlmark.models.base import Model, attention_of, logits_at, positions_of


class CausalLM(Model):
    fills_gaps = False

    @staticmethod
    def recognises(config: dict[str, Any]) -> bool:
        expected = MODEL_FOR_CAUSAL_LM_MAPPING_NAMES.get(config.get("model_type", ""))
        return expected is not None and expected in (config.get("architectures") or [expected])

    @staticmethod
    def load(name: str, config: dict[str, Any], **options: Any) -> Any:
        return AutoModelForCausalLM.from_pretrained(name, trust_remote_code=False, **options)

    @property
    def defaults(self) -> Sampling:
        # With one position to choose from, this order spares the work of ranking it.
        return Sampling(block_length=1, temperature=0.8, top_k=50, remasking="random")

    def settings(self, **changes: Any) -> Sampling:
        settings = super().settings(**changes)
        if (
            settings.block_length != 1
            or settings.cfg_scale
            or settings.steps not in (None, settings.length)
        ):
            raise InputError(
                f"{self.name!r} writes left to right, so it has no blocks, steps or guidance"
            )
        return settings

    @property
    def sees_length(self) -> bool:
        return False

    @property
    def mask_id(self) -> int:
        return len(
            self.vocabulary.tokens
        )  # a placeholder on the canvas, which the model never sees

    def plain_ids(self, text: str) -> list[int]:
        return super().plain_ids(text) or [self.tokenizer.bos_token_id or self.end_ids[0]]

    def denoiser(self) -> Denoiser:
        return _NextToken(self.module)


class _NextToken(Denoiser):
    def __init__(self, module: Any) -> None:
        self._module = module
        self._cache: Any = None
        self._lanes: tuple[int, ...] = ()
        self._seen = 0

    def logits(self, query: Query) -> Tensor:
        end = query.block.start if query.block else 0
        if self._cache is not None and query.lanes != self._lanes:
            self._cache.reorder_cache(
                torch.tensor([self._lanes.index(lane) for lane in query.lanes])
            )
        attention = attention_of(query)[:, :end]

        def forward() -> Any:
            output = self._module(
                query.ids[:, self._seen : end],
                attention_mask=attention.long(),
                position_ids=positions_of(attention)[:, self._seen :],
                cache=self._cache,
                use_cache=True,
            )
            self._cache = output.cache
            return output

        logits = logits_at(
            self._module, query.wanted - query.wanted.new_tensor([0, self._seen + 1]), forward
        )
        self._lanes, self._seen = query.lanes, end
        return logits
