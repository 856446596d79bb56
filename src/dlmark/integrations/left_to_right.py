"""The watermark for transformers' left-to-right `generate`. The key's policy holds here too."""

from collections.abc import Collection, Mapping, Sequence
from itertools import takewhile
from typing import Any, Unpack

import torch
from torch import Tensor
from transformers.generation.configuration_utils import GenerationMode
from transformers.generation.logits_process import (
    LogitsProcessor,
    LogitsProcessorList,
    TemperatureLogitsWarper,
    TopKLogitsWarper,
    TopPLogitsWarper,
)
from transformers.generation.stopping_criteria import StoppingCriteriaList

from dlmark.core.keywords import MarkingKeywords
from dlmark.decoding.settings import Sampling
from dlmark.decoding.watermark import Watermark
from dlmark.errors import InputError
from dlmark.integrations.callers import changed_upstream, key_for, running_call, seed_from_torch
from dlmark.key import Key

_REFUSAL = "a watermark works with plain sampling, not with beam search or assisted decoding"
_OF_GENERATE = [
    "self",
    "generation_config",
    "assistant_model",
    "logits_processor",
    "stopping_criteria",
]
_PLAIN = (GenerationMode.SAMPLE, GenerationMode.GREEDY_SEARCH)


class WatermarkKeywords(MarkingKeywords, total=False):
    seed: int | None
    prompts: Sequence[Sequence[int]] | None
    first_row: int
    length: int
    end_ids: Collection[int]


class WatermarkLogitsProcessor(LogitsProcessor):
    """Draws each token after all other processors, and leaves `generate` no other choice.

    It samples with the temperature and filters of `generate`. Given a `temperature`, it samples
    with that, `top_k` and `top_p` instead. It serves any number of calls and threads, and
    `watermark` is the state of the latest call. `options` are those of `Watermark`. The key is
    checked against `tokenizer`, or else against the one that is stored with the model.
    """

    def __init__(
        self,
        key: Key,
        *,
        temperature: float | None = None,
        top_k: int = 0,
        top_p: float = 1.0,
        tokenizer: Any = None,
        **options: Unpack[WatermarkKeywords],
    ) -> None:
        self._key = key if tokenizer is None else key_for(key, tokenizer)
        self._options = options
        self._tokenizer = None if tokenizer is None else self._key.vocabulary
        checked: WatermarkKeywords = {"prompts": [[]], **options}  # each call tells its own
        self.watermark = Watermark(self._key, **checked)
        self._sampling = None
        if temperature is not None:
            self._sampling = Sampling(temperature=temperature, top_k=top_k, top_p=top_p)
            self.watermark.check_temperature(0 if top_k == 1 else temperature)
        elif top_k or top_p != 1:
            raise InputError("top_k and top_p need a temperature here; or give all to generate")
        self._loose: _Drawer | None = None

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Any:
        if scores.ndim != 2:
            raise InputError("this processor is for models that write one token at a time")
        call = running_call("GenerationMixin.generate", *_OF_GENERATE)
        if call:
            config = call["generation_config"]
            mode = config.get_generation_mode(call["assistant_model"])
            if mode not in _PLAIN or config.is_assistant:
                raise InputError(_REFUSAL)
            processors = _made_by(call, LogitsProcessorList, "logits_processor")
            if self in processors:
                return self._take_over(call, processors, input_ids, scores)
        if self._sampling is None:
            raise InputError(
                "give the processor a temperature, unless it is listed in the logits_processor "
                "of transformers' own generate"
            )
        if self._loose is None or not self._loose.goes_on(input_ids):
            self._loose = self._drawer(call, [], input_ids, scores)
        return self._loose(input_ids, scores)

    def _take_over(
        self, call: Mapping[str, Any], processors: list[Any], input_ids: Tensor, scores: Tensor
    ) -> Tensor:
        """In the call's own list, a drawer takes the place of this processor and all after it."""
        place = processors.index(self)
        later = processors[place + 1 :]
        if any(isinstance(one, WatermarkLogitsProcessor) for one in later):
            raise InputError("a call of generate takes only one watermark")
        drawer = self._drawer(call, later, input_ids, scores)
        processors[place:] = [drawer]
        _made_by(call, StoppingCriteriaList, "stopping_criteria").insert(0, drawer.restore_scores)
        return drawer(input_ids, scores)

    def _drawer(
        self, call: Mapping[str, Any] | None, later: list[Any], input_ids: Tensor, scores: Tensor
    ) -> "_Drawer":
        options: WatermarkKeywords = {"prompts": input_ids.tolist()}
        if call:
            config = call["generation_config"]
            ends = [] if config.eos_token_id is None else config.eos_token_id
            options["length"] = max(config.max_length - input_ids.shape[1], 1)
            options["end_ids"] = torch.as_tensor(ends).flatten().tolist()
        options |= self._options
        options["seed"] = seed_from_torch(options.get("seed"))
        key = key_for(self._key, self._tokenizer, call and call["self"], scores.shape[1])
        watermark = Watermark(key, **options)

        before = list(takewhile(lambda one: not _is_warper(one), later))
        after = later[len(before) :]
        if self._sampling is None:
            is_greedy = not config.do_sample or config.top_k == 1
            try:
                watermark.check_temperature(0 if is_greedy else 1)
            except InputError as error:
                raise InputError(
                    f"{error}. To sample, pass do_sample=True and a top_k other than 1"
                ) from None
        else:
            is_greedy = not self._sampling.temperature
            watermark.check_temperature(
                0 if self._sampling.top_k == 1 else self._sampling.temperature
            )
            after = [*_warpers(self._sampling), *(one for one in after if not _is_warper(one))]
        self.watermark = watermark
        return _Drawer(watermark, before, after, is_greedy)


class _Drawer:
    """The processor for one call. `before` and `after` run on either side of a scheme's bias."""

    def __init__(
        self, watermark: Watermark, before: list[Any], after: list[Any], is_greedy: bool
    ) -> None:
        self._watermark, self._is_greedy = watermark, is_greedy
        self._before, self._after = LogitsProcessorList(before), LogitsProcessorList(after)
        self._step = 0

    def __call__(self, input_ids: Any, scores: Any) -> Tensor:
        rows = torch.arange(len(scores))
        where = torch.stack([rows, torch.full_like(rows, self._step)], 1)
        logits = self._before(input_ids, scores)
        boosted: Any = self._watermark.boost(where, logits, self._step)
        self._scores: Tensor = self._after(input_ids, boosted)
        draw = self._draw(where, logits)[:, None]
        self._seen, self._step = input_ids.clone(), self._step + 1
        # Steering may draw a token that the filters have ruled out.
        own = self._scores.gather(1, draw).nan_to_num(neginf=0)
        return torch.full_like(self._scores, -torch.inf).scatter_(1, draw, own)

    def restore_scores(self, input_ids: Tensor, scores: Any, **_: Any) -> Tensor:
        """A stopping criterion that never stops. It runs when `generate` has made its choice."""
        if scores:
            scores[-1].copy_(self._scores)
        return input_ids.new_zeros(len(input_ids), dtype=torch.bool)

    def goes_on(self, input_ids: Tensor) -> bool:
        """For other people's loops: whether these are the same outputs, a token later."""
        earlier = input_ids[:, :-1]
        if earlier.shape != self._seen.shape:
            return False
        if torch.equal(earlier, self._seen):
            return True
        if (earlier[:, None] == self._seen).all(-1).any(-1).all():  # rows were copied or reordered
            raise InputError(_REFUSAL)
        return False

    def _draw(self, where: Tensor, logits: Tensor) -> Tensor:
        watermark, scores = self._watermark, self._scores
        if self._is_greedy:
            best = scores.argmax(-1, keepdim=True)
            return watermark.commit(where, torch.zeros_like(scores).scatter_(1, best, 1), logits)
        if watermark.steers or watermark.boosts_logits:
            return watermark.commit(where, scores.float().softmax(-1), logits)
        everywhere = torch.ones((len(scores), 1), dtype=torch.bool)
        # With one position, this order spares the work of ranking it.
        return watermark.step(
            scores[:, None], everywhere, first_position=self._step, remasking="random"
        )[1]


def _made_by(call: Mapping[str, Any], kind: type[list[Any]], argument: str) -> list[Any]:
    """The list that `generate` has built for this call. The caller's own is never changed."""
    for one in call.values():
        if type(one) is kind and one is not call[argument]:
            return one
    raise changed_upstream(f"generate has built no {kind.__name__}")


def _is_warper(processor: Any) -> bool:
    """Whether it is transformers' temperature, or one of its filters."""
    kind = type(processor)
    return kind.__module__ == LogitsProcessor.__module__ and kind.__name__.endswith("Warper")


def _warpers(sampling: Sampling) -> list[LogitsProcessor]:
    warpers: list[LogitsProcessor] = []
    if sampling.temperature not in (0, 1):
        warpers.append(TemperatureLogitsWarper(float(sampling.temperature)))
    if sampling.top_k:
        warpers.append(TopKLogitsWarper(int(sampling.top_k)))
    if sampling.top_p < 1:
        warpers.append(TopPLogitsWarper(sampling.top_p))
    return warpers


def generate(
    model: Any,
    *inputs: Any,
    key: Key,
    tag: int | None = None,
    seed: int | None = None,
    target_p: float | None = None,
    policy: str | None = None,
    **arguments: Any,
) -> Any:
    """`model.generate(*inputs, **arguments)` with a `WatermarkLogitsProcessor`.

    The key is checked against `tokenizer`, if that is among the arguments.
    """
    if arguments.get("cache_implementation") == "paged":
        raise InputError("continuous batching runs no custom processor, so it cannot be marked")
    processor = WatermarkLogitsProcessor(
        key,
        tokenizer=arguments.get("tokenizer"),
        tag=tag,
        seed=seed,
        target_p=target_p,
        policy=policy,
    )
    unused = processor.watermark
    others = inputs[2] if len(inputs) > 2 else arguments.pop("logits_processor", None)
    processors = LogitsProcessorList([*(others or ()), processor])
    if len(inputs) > 2:
        output = model.generate(*inputs[:2], processors, *inputs[3:], **arguments)
    else:
        output = model.generate(*inputs, logits_processor=processors, **arguments)
    if processor.watermark is unused:
        raise InputError("this way of generating runs no custom processor, so it left no mark")
    return output
