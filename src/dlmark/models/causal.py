"""A left-to-right model, run by the diffusion loop in blocks of one token."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from itertools import groupby
from typing import Any, Unpack

import torch
from torch import Tensor
from transformers import AutoModelForCausalLM
from transformers.modeling_outputs import CausalLMOutputWithPast
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

from dlmark.core.keywords import SamplingKeywords
from dlmark.decoding.denoiser import Batch, Denoiser, Row
from dlmark.decoding.settings import Sampling
from dlmark.errors import InputError
from dlmark.models.attention import positions_of
from dlmark.models.base import Model
from dlmark.models.head import logits_at

# transformers renamed it between 5.19 and 5.25, and would ignore the new name without a word.
_IS_RENAMED = any(one.name == "cache" for one in fields(CausalLMOutputWithPast))
CACHE = "cache" if _IS_RENAMED else "past_key_values"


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

    def settings(self, **changes: Unpack[SamplingKeywords]) -> Sampling:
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


@dataclass(eq=False)
class _Cohort:
    """Lanes that joined at the same step, and so can share one of transformers' caches."""

    lanes: list[int]
    cache: Any = None
    seen: int = 0  # columns


class _NextToken(Denoiser):
    def __init__(self, module: Any) -> None:
        self._module = module
        self._cohorts: dict[int, _Cohort] = {}

    def logits(self, rows: Sequence[Row]) -> Tensor:
        runs = [list(own) for _, own in groupby(rows, lambda row: self._cohorts.get(row.lane))]
        return torch.cat([self._advance(self._cohort_of(run), run) for run in runs])

    def _cohort_of(self, rows: list[Row]) -> _Cohort:
        """A lane that sits out while its cohort goes on will start afresh."""
        lanes = [row.lane for row in rows]
        cohort = self._cohorts.get(lanes[0]) or _Cohort(lanes)
        for lane in cohort.lanes:
            self.release(lane)
        self._cohorts |= dict.fromkeys(lanes, cohort)
        return cohort

    def release(self, lane: int) -> None:
        self._cohorts.pop(lane, None)

    def _advance(self, cohort: _Cohort, rows: list[Row]) -> Tensor:
        if (lanes := [row.lane for row in rows]) != cohort.lanes:
            cohort.cache.reorder_cache(torch.tensor(list(map(cohort.lanes.index, lanes))))
        known = [replace(row, ids=row.ids[: row.wanted[0]]) for row in rows]
        batch = Batch.of(known, self._module.device, least_width=cohort.seen + 1)

        def forward() -> Any:
            output = self._module(
                batch.ids[:, cohort.seen :],
                attention_mask=batch.attention.long(),
                position_ids=positions_of(batch.attention)[:, cohort.seen :],
                use_cache=True,
                **{CACHE: cohort.cache},
            )
            cohort.cache = output[CACHE]
            return output

        wanted = batch.wanted - batch.wanted.new_tensor([0, cohort.seen + 1])
        logits = logits_at(self._module, wanted, forward)
        cohort.lanes, cohort.seen = lanes, batch.ids.shape[1]
        return logits
