"""DiffusionGemma: a causal encoder reads the finished text, and a decoder reads the open block.

Its noise is random tokens. On our canvas the mask stands for them, and the denoiser draws them.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Unpack

import numpy as np
import torch
import transformers
from torch import Tensor

from dlmark.core.arrays import Ints
from dlmark.core.keywords import SamplingKeywords
from dlmark.decoding.denoiser import Denoiser, Row
from dlmark.decoding.settings import Sampling
from dlmark.errors import InputError
from dlmark.models.base import Model
from dlmark.models.causal import CACHE


class DiffusionGemma(Model):
    fills_gaps = False
    may_run_own_code = False
    end_tokens = (*Model.end_tokens, "<turn|>", "<|tool_response>")

    @staticmethod
    def recognises(config: dict[str, Any]) -> bool:
        return config.get("model_type") == "diffusion_gemma"

    @staticmethod
    def load(name: str, config: dict[str, Any], **options: Any) -> Any:
        return transformers.DiffusionGemmaForBlockDiffusion.from_pretrained(name, **options)

    @property
    def defaults(self) -> Sampling:
        size = self.module.config.canvas_length
        return Sampling(length=max(size, 128), block_length=size, remasking="renoise")

    def settings(self, **changes: Unpack[SamplingKeywords]) -> Sampling:
        settings, size = super().settings(**changes), self.module.config.canvas_length
        if settings.remasking != "renoise" or settings.block_length != size or settings.cfg_scale:
            raise InputError(
                f"{self.name!r} redraws blocks of {size} tokens, so it has no other order, "
                "block_length or guidance"
            )
        return settings

    def overhang(self, prompt_length: int, settings: Sampling) -> int:
        return -settings.length % int(self.module.config.canvas_length)

    @property
    def context_length(self) -> int:
        config = self.module.config
        return int(config.text_config.max_position_embeddings - config.canvas_length)

    @property
    def tokens_suggest_chat(self) -> bool | None:
        return True

    @property
    def sees_length(self) -> bool:
        return False

    @property
    def mask_id(self) -> int:
        return len(self.vocabulary.tokens)  # which the model never sees

    def plain_ids(self, text: str) -> list[int]:
        return super().plain_ids(text) or [self.tokenizer.bos_token_id or self.end_ids[0]]

    @cached_property
    def thought_ids(self) -> tuple[int, int] | None:
        """Even with thinking off, it opens an answer with an empty thought."""
        opens, closes = self._id_of("<|channel>"), self._id_of("<channel|>")
        return None if opens is None or closes is None else (opens, closes)

    def denoiser(self) -> Denoiser:
        return _Canvases(self.module, self.mask_id)


@dataclass
class _Context:
    cache: Any = None
    length: int = 0  # of the text that it holds


class _Canvases(Denoiser):
    """Each lane encodes its own text. All lanes' blocks are decoded together."""

    def __init__(self, module: Any, mask_id: int) -> None:
        self._module, self._mask_id, self._config = module, mask_id, module.config.text_config
        self._contexts: dict[int, _Context] = {}
        self._joined: tuple[object, dict[str, Any]] = None, {}  # for which lanes, at which lengths

    def logits(self, rows: Sequence[Row]) -> Tensor:
        module, contexts = self._module, list(map(self._encoded, rows))
        if (state := [(row.lane, int(row.wanted[0])) for row in rows]) != self._joined[0]:
            self._joined = state, self._join(contexts)
        parts = [list(map(self._noised, rows)), [row.wanted for row in rows]]
        canvas, positions = torch.from_numpy(np.array(parts)).to(module.device)
        output = module(
            decoder_input_ids=canvas,
            decoder_position_ids=positions,
            **self._joined[1],
            **self._beliefs(rows),
        )
        logits: Tensor = output.logits.flatten(0, 1)
        return logits

    def release(self, lane: int) -> None:
        self._contexts.pop(lane, None)
        self._joined = None, {}

    def _encoded(self, row: Row) -> _Context:
        context, start = self._contexts.setdefault(row.lane, _Context()), int(row.wanted[0])
        if context.length < start:
            ids = torch.from_numpy(row.ids[None, context.length : start]).to(self._module.device)
            encoded = self._module.model.encoder(input_ids=ids, **{CACHE: context.cache})
            context.cache, context.length = encoded[CACHE], start
        return context

    def _noised(self, row: Row) -> Ints:
        tokens = row.ids[row.wanted]
        if row.rng is None:
            return tokens
        noise = row.rng.integers(self._config.vocab_size, size=len(tokens))
        return np.where(tokens == self._mask_id, noise, tokens)

    def _join(self, contexts: list[_Context]) -> dict[str, Any]:
        """One cache, padded on the left, and each kind of layer's mask for that padding."""
        if len(contexts) == 1:
            return {CACHE: contexts[0].cache}
        joined, masks, size = transformers.DynamicCache(), {}, self._module.config.canvas_length
        for number, kind in enumerate(self._config.layer_types):
            layers = [context.cache.layers[number] for context in contexts]
            widths = [layer.keys.shape[2] for layer in layers]
            keys = _padded([layer.keys for layer in layers], max(widths))
            joined.update(keys, _padded([layer.values for layer in layers], max(widths)), number)
            if kind not in masks:
                columns = torch.arange(-max(widths), size)
                is_padding = (columns < -torch.tensor(widths)[:, None]).to(keys)
                masks[kind] = is_padding[:, None, None] * torch.finfo(keys.dtype).min
        return {CACHE: joined, "decoder_attention_mask": masks}

    def _beliefs(self, rows: Sequence[Row]) -> dict[str, Tensor]:
        """The model is conditioned on its last logits, except at a block's first step."""
        known = next((row.belief for row in rows if row.belief is not None), None)
        if known is None:
            return {}
        beliefs = [(known if row.belief is None else row.belief) for row in rows]
        has_one = torch.tensor([row.belief is not None for row in rows], device=known.device)
        return {
            "self_conditioning_logits": torch.stack(
                [one.to(self._module.dtype) for one in beliefs]
            ),
            "self_conditioning_mask": has_one,
        }


def _padded(tensors: list[Tensor], width: int) -> Tensor:
    pad = torch.nn.functional.pad
    return torch.cat([pad(one, (0, 0, width - one.shape[2], 0)) for one in tensors])
