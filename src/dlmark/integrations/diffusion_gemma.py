"""The watermark for transformers' DiffusionGemma. It is never exact."""

from typing import Any
from weakref import WeakSet

import numpy as np
import torch
from torch import Tensor
from transformers.generation.logits_process import LogitsProcessor

from dlmark.core.checks import check_number
from dlmark.decoding.drafts.favour import choose, trade
from dlmark.decoding.laws import top_tokens
from dlmark.decoding.watermark import Watermark
from dlmark.errors import InputError
from dlmark.integrations.callers import key_for, running_call, seed_from_torch
from dlmark.key import Key
from dlmark.marking.open_block import NEEDS_STEERING, OpenBlock

_CANDIDATES = 16
_MOST_GAIN = 4.0  # so that no score, however large, carries an implausible token


class DiffusionGemmaProcessor(LogitsProcessor):
    """Steers each canvas at the key's steady rate, times `strength`.

    DiffusionGemma redraws every position at every step and emits the argmax, so there is no single
    draw to key. Under a key older than `layered`, the likeliest tokens' logits are raised by
    `strength` times the score that they would add. It serves one call of `generate` at a time. The
    key is checked against `tokenizer`, or else against the one that is stored with the model.
    """

    exact = False

    def __init__(
        self,
        key: Key,
        *,
        strength: float = 1.0,
        tag: int | None = None,
        seed: int | None = None,
        tokenizer: Any = None,
    ) -> None:
        check_number("strength", strength, 0, 100)
        self._key = key if tokenizer is None else key_for(key, tokenizer)
        steers = Watermark(self._key, tag=tag).steers  # refuses a bad key or tag now
        if key.engine.policy and not steers:
            raise InputError(NEEDS_STEERING)
        self._marking: dict[str, Any] = {"tag": tag}
        if steers:
            self._marking["strength"] = strength * key.settings.strength
            Watermark(self._key, **self._marking)
        self._tokenizer = None if tokenizer is None else self._key.vocabulary
        self._seed, self._strength = seed, strength * getattr(key.settings, "delta", 1)
        self._watermark: Watermark | None = None
        self._config: object = None
        self._blocks: list[OpenBlock] = []
        self._appended: WeakSet[Any] = WeakSet()

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Any:
        if scores.ndim != 3:
            raise InputError(
                "this processor is for DiffusionGemma, whose scores cover a whole canvas"
            )
        watermark = self._of_this_call(input_ids, scores.shape[-1])
        if not watermark.steers:
            return self._boosted(watermark, input_ids, scores)
        start, (rows, size, _) = input_ids.shape[1], scores.shape
        if not self._blocks or self._blocks[0].first != start:
            # Finished canvases are appended to the prompt.
            for block, tokens in zip(self._blocks, input_ids[:, -size:].cpu(), strict=False):
                block.settle(tokens.numpy())
            self._blocks = [OpenBlock.of(watermark.mark(row), start, size) for row in range(rows)]
        # A copy would take most of the time, and `generate` has no other use for its scores.
        logits = (scores.clone() if self._config is None else scores).flatten(0, 1)
        trade(logits, choose(self._blocks, logits))
        return logits.view_as(scores)

    def _boosted(self, watermark: Watermark, input_ids: Tensor, scores: Tensor) -> Tensor:
        """The boost is the same whenever the logits are, which lets a canvas settle."""
        start = input_ids.shape[1]
        best, tokens = (
            part.unflatten(0, scores.shape[:2])
            for part in top_tokens(scores.flatten(0, 1).float(), _CANDIDATES)
        )
        logits, candidates = best.cpu().numpy(), tokens.cpu().numpy()
        boosts = np.zeros_like(logits)
        for row in range(len(scores)):
            watermark.mark(row).begin_at(start)
            marker = watermark.marker(row)
            first = marker.start or 0
            marker.known = dict(enumerate(input_ids[row, first:].tolist(), first))
            # From left to right, so that each token is scored beside the one that will precede it.
            for offset, options in enumerate(candidates[row]):
                boosts[row, offset] = self._strength * marker.gains(start + offset, options).clip(
                    max=_MOST_GAIN
                )
                marker.known[start + offset] = int(
                    options[(logits[row, offset] + boosts[row, offset]).argmax()]
                )
        return scores.scatter_add(-1, tokens, torch.from_numpy(boosts).to(scores))

    def _of_this_call(self, input_ids: Tensor, width: int) -> Watermark:
        call = running_call("DiffusionGemmaGenerationMixin.generate") or {}
        config = call.get("generation_config")  # each call makes its own copy
        if self._watermark is None or config is not self._config:
            ends = getattr(config, "eos_token_id", None)
            self._watermark = Watermark(
                key_for(self._key, self._tokenizer, call.get("self"), width),
                seed=seed_from_torch(self._seed),
                prompts=input_ids.tolist(),
                end_ids=[ends] if isinstance(ends, int) else ends or (),
                **self._marking,
            )
            self._config, self._blocks = config, []
            if config is not None:
                self._drop_earlier_temperatures(call["logits_processor"])
        return self._watermark

    def _drop_earlier_temperatures(self, processors: list[Any]) -> None:
        """`generate` appends its temperature to the caller's own list, where they would pile up."""
        if self in processors[:-1]:
            after = processors.index(self) + 1
            processors[after:] = [one for one in processors[after:] if one not in self._appended]
            self._appended.add(processors[-1])
