"""The watermark for transformers' DiffusionGemma. It is never exact."""

from typing import Any
from weakref import WeakSet

from torch import Tensor
from transformers.generation.logits_process import LogitsProcessor

from dlmark.core.checks import check_number
from dlmark.decoding.drafts.favour import choose, trade
from dlmark.decoding.watermark import Watermark
from dlmark.errors import InputError
from dlmark.integrations.callers import key_for, required_call, seed_from_torch
from dlmark.key import Key
from dlmark.marking.open_block import NEEDS_STEERING, OpenBlock
from dlmark.marking.policy import Marking
from dlmark.steering.strength import MOST_STRENGTH

_GENERATE = "DiffusionGemmaGenerationMixin.generate"


class DiffusionGemmaProcessor(LogitsProcessor):
    """Steers each canvas at the key's strength, times `strength`.

    DiffusionGemma redraws every position at every step and emits the argmax, so there is no single
    draw to key, and an older key steers too. It serves one call of `generate` at a time. The key is
    checked against `tokenizer`, or else against the one that is stored with the model.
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
        guard: bool = True,
    ) -> None:
        check_number("strength", strength, 0, MOST_STRENGTH)
        self._key = key if tokenizer is None else key_for(key, tokenizer)
        if isinstance(key, Key) and (key.engine.policy == "exact" or not key.engine.exact):
            raise InputError(NEEDS_STEERING)
        own = getattr(getattr(key, "settings", None), "strength", 1)
        self._marking: dict[str, Any] = {"tag": tag, "strength": strength * own, "guard": guard}
        Marking(**self._marking).plan(self._key)  # refuses a bad key or tag now
        self._tokenizer, self._seed = None if tokenizer is None else self._key.vocabulary, seed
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
        start, (rows, size, _) = input_ids.shape[1], scores.shape
        if not self._blocks or self._blocks[0].first != start:
            # Finished canvases are appended to the prompt.
            for block, tokens in zip(self._blocks, input_ids[:, -size:].cpu(), strict=False):
                block.settle(tokens.numpy())
            self._blocks = [OpenBlock.of(watermark.mark(row), start, size) for row in range(rows)]
        # A copy would take most of the time, and `generate` has no other use for its scores.
        logits = scores.flatten(0, 1)
        trade(logits, choose(self._blocks, logits))
        return logits.view_as(scores)

    def _of_this_call(self, input_ids: Tensor, width: int) -> Watermark:
        call = required_call(_GENERATE, "self", "generation_config", "logits_processor")
        config = call["generation_config"]  # each call makes its own copy
        if self._watermark is None or config is not self._config:
            ends = config.eos_token_id
            self._watermark = Watermark(
                key_for(self._key, self._tokenizer, call["self"], width),
                seed=seed_from_torch(self._seed),
                prompts=input_ids.tolist(),
                end_ids=[ends] if isinstance(ends, int) else ends or (),
                **self._marking,
            )
            self._config, self._blocks = config, []
            self._drop_earlier_temperatures(call["logits_processor"])
        return self._watermark

    def _drop_earlier_temperatures(self, processors: list[Any]) -> None:
        """`generate` appends its temperature to the caller's own list, where they would pile up."""
        if self in processors[:-1]:
            after = processors.index(self) + 1
            processors[after:] = [one for one in processors[after:] if one not in self._appended]
            self._appended.add(processors[-1])
