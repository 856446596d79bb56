"""`dlmark.sample`: the loop on token ids, with any function as the model."""

from collections import abc
from typing import Any, Unpack

import numpy as np
import torch
from torch import Tensor

from dlmark.core.keywords import MarkingKeywords, SamplingKeywords
from dlmark.core.randomness import row_generator
from dlmark.core.settings import given, refuse_unknown
from dlmark.decoding.decoder import Decoder
from dlmark.decoding.denoiser import Denoiser, FunctionDenoiser
from dlmark.decoding.sequence import Sequence, SpecialIds
from dlmark.decoding.settings import Sampling
from dlmark.decoding.watermark import Watermark
from dlmark.errors import InputError
from dlmark.key import Key
from dlmark.marking.policy import Marking


class SampleKeywords(SamplingKeywords, MarkingKeywords):
    pass


def sample(
    denoiser: abc.Callable[..., Any] | Denoiser,
    prompt_ids: Any,
    *,
    mask_id: int,
    key: Key | abc.Sequence[Key] | None = None,
    attention_mask: Tensor | None = None,
    end_ids: abc.Sequence[int] = (),
    seed: int | None = None,
    on_step: abc.Callable[[int, Tensor], None] | None = None,
    **settings: Unpack[SampleKeywords],
) -> Tensor:
    """Unmask `length` tokens after each row of `prompt_ids`, and return them as [batch, length].

    `denoiser` maps [batch, canvas] ids to logits; with padded prompts it also gets
    `attention_mask`. `key` is one key, one for each row, or None for no watermark. A row stops at
    one of `end_ids`. `on_step` gets the number of each step, and the canvas after it.
    """
    refuse_unknown(settings, SampleKeywords.__annotations__)
    sampling, marking = Sampling().changed(**given(Sampling, settings)), given(Marking, settings)
    padded = _as_batch(prompt_ids)
    prompts, pad_id = _without_padding(padded, attention_mask)
    watermark = None
    if key is None:
        Marking(**marking).check(None, sampling.temperature)
    else:
        watermark = Watermark(
            key, seed=seed, prompts=prompts, length=sampling.length, end_ids=end_ids, **marking
        )
        watermark.check_temperature(sampling.temperature)
        watermark.check_rows(len(prompts))

    if not isinstance(denoiser, Denoiser):
        width = padded.shape[1] + sampling.length
        denoiser = FunctionDenoiser(denoiser, padded.device, pad_id, width)
    decoder, special, sequences = Decoder(denoiser), SpecialIds(mask_id, tuple(end_ids)), []
    for row, prompt in enumerate(prompts):
        rng = row_generator(seed, row, "sampler", prompt)
        mark = watermark.mark(row) if watermark else None
        sequences.append(Sequence(prompt, special, sampling, rng, mark))
        decoder.add(sequences[-1])

    def outputs() -> Tensor:
        return torch.from_numpy(np.stack([one.output for one in sequences])).to(padded.device)

    decoder.finish(on_step and (lambda step: on_step(step, torch.cat([padded, outputs()], 1))))
    return outputs()


def _as_batch(prompt_ids: Any) -> Tensor:
    try:
        prompts = torch.as_tensor(prompt_ids)
    except (TypeError, ValueError, RuntimeError):
        prompts = torch.tensor(0.0)
    if prompts.ndim != 2 or not len(prompts) or (prompts.numel() and prompts.is_floating_point()):
        raise InputError(
            "prompt_ids must be whole numbers of shape [batch, length], padded on the left"
        )
    return prompts.long()


def _without_padding(padded: Tensor, attention: Tensor | None) -> tuple[list[list[int]], int]:
    """The prompts, and the id that they were padded with."""
    if attention is None:
        return padded.tolist(), 0
    if attention.shape != padded.shape:
        raise InputError("attention_mask must have the shape of prompt_ids")
    ids, is_real = padded.cpu().numpy(), attention.cpu().numpy() != 0
    prompts = [row[real].tolist() for row, real in zip(ids, is_real, strict=True)]
    return prompts, int(ids[~is_real].max(initial=0))
