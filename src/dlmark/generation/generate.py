"""From prompts to marked text."""

from collections import abc
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Unpack, overload

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from dlmark.core.keywords import MarkingKeywords, PromptingKeywords, SamplingKeywords
from dlmark.core.settings import given, refuse_unknown
from dlmark.decoding.decoder import Decoder
from dlmark.decoding.sequence import Sequence
from dlmark.decoding.settings import Sampling
from dlmark.errors import InputError
from dlmark.generation.layout import is_chat, lay_out
from dlmark.generation.outputs import Output, closed_at, output_of, start_sequence
from dlmark.generation.settings import Prompting
from dlmark.key import Key
from dlmark.marking.policy import Marking
from dlmark.models import load_model
from dlmark.models.base import Messages, Model, Prompt


@dataclass(frozen=True)
class Progress:
    """A look at one batch between steps."""

    first_row: int
    model: Model
    ids: Tensor  # [rows, output], with the model's mask id where nothing is yet

    @property
    def rows_done(self) -> float:
        """Over the whole call, with the finished share of this batch."""
        return self.first_row + float((self.ids != self.model.mask_id).float().mean(1).sum())

    def draft(self, row: int = 0, blank: str = " \u2591\u2591") -> str:
        """The row's text so far, with `blank` for each mask."""
        parts: list[str] = []
        run: list[int] = []
        for token in self.ids[row].tolist():
            if token == self.model.mask_id:
                parts += [self.model.decode(run), blank]
                run = []
            else:
                run.append(token)
        return "".join([*parts, self.model.decode(run)])


class GenerateKeywords(SamplingKeywords, MarkingKeywords, PromptingKeywords, total=False):
    tags: abc.Sequence[int | None] | None
    first_row: int
    on_step: Callable[[Progress], None] | None


@overload
def generate(
    model: Any, prompts: str | Messages, key: Key | None = ..., **settings: Unpack[GenerateKeywords]
) -> Output: ...
@overload
def generate(
    model: Any,
    prompts: Iterable[Prompt],
    key: Key | None = ...,
    **settings: Unpack[GenerateKeywords],
) -> list[Output]: ...
def generate(
    model: Any, prompts: Any, key: Key | None = None, **settings: Unpack[GenerateKeywords]
) -> Output | list[Output]:
    """Write one output for a prompt, or a list of them for a list of prompts.

    A prompt is a string or a list of chat messages. The settings are those of `generate_stream`.
    """
    outputs = generate_stream(model, prompts, key, **settings)
    return next(outputs) if _is_one_prompt(prompts) else list(outputs)


def generate_stream(
    model: Any,
    prompts: Iterable[Prompt],
    key: Key | None = None,
    **settings: Unpack[GenerateKeywords],
) -> Iterator[Output]:
    """Yield an output for each prompt, batch by batch. All prompts are checked before the first.

    It takes the settings of sampling, marking and prompting. `tags` gives each prompt its own tag,
    where that is not None. `seed` is mixed with each prompt and its number, counted from
    `first_row`. `on_step` is called after every step.
    """
    refuse_unknown(settings, GenerateKeywords.__annotations__)
    model = load_model(model, revision=key.revision_of(model) if isinstance(key, Key) else None)
    sampling = model.settings(**given(Sampling, settings))
    prompting = Prompting(**given(Prompting, settings))
    every: list[Any] = [prompts] if _is_one_prompt(prompts) else list(prompts)
    markings = _markings(Marking(**given(Marking, settings)), settings.get("tags"), len(every))
    for marking in set(markings):
        marking.check(key, sampling.temperature)
    key = key and key.with_tokenizer(model.vocabulary)
    laid_out = [
        lay_out(model, prompt, number, sampling, prompting)
        for number, prompt in enumerate(every, 1)
    ]

    first_row = settings.get("first_row", 0)
    for first in range(0, len(every), prompting.batch_size):
        rows = range(first, min(first + prompting.batch_size, len(every)))
        sequences = [
            start_sequence(
                model,
                laid_out[row],
                sampling,
                key,
                markings[row],
                seed=prompting.seed,
                row=first_row + row,
                infill=prompting.infill,
            )
            for row in rows
        ]
        _write(model, sequences, first_row + first, settings.get("on_step"))
        for row, sequence in zip(rows, sequences, strict=True):
            yield output_of(model, every[row], sequence, key)


def _is_one_prompt(prompts: object) -> bool:
    return isinstance(prompts, str) or is_chat(prompts)


def _markings(shared: Marking, tags: abc.Sequence[int | None] | None, count: int) -> list[Marking]:
    if tags is None:
        return [shared] * count
    if len(tags) != count:
        raise InputError(f"there are {len(tags)} tags for {count} prompts")
    return [shared if tag is None else replace(shared, tag=tag) for tag in tags]


def _write(
    model: Model,
    sequences: list[Sequence],
    first_row: int,
    on_step: Callable[[Progress], None] | None,
) -> None:
    def after_step(_number: int) -> None:
        for sequence in sequences:
            if closed_at(model, sequence) is not None:
                decoder.remove(sequence)
        if on_step:
            outputs = [torch.from_numpy(one.output) for one in sequences]
            ids = pad_sequence(outputs, True, model.pad_id, padding_side="left")
            on_step(Progress(first_row, model, ids))

    decoder = Decoder(model.denoiser())
    for sequence in sequences:
        decoder.add(sequence)
    decoder.finish(after_step if on_step or model.closings else None)
