"""The host's time for a step, with a model that takes none and a small vocabulary."""

import re
import time
from collections.abc import Sequence as Many
from functools import cache
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
from tokenizers import Tokenizer, decoders, models
from torch import Tensor

from dlmark.decoding import step
from dlmark.decoding.decoder import Decoder
from dlmark.decoding.denoiser import Denoiser, Row
from dlmark.decoding.sequence import Sequence, SpecialIds
from dlmark.decoding.settings import Sampling
from dlmark.decoding.shortlists import shortlists_from_logits
from dlmark.decoding.watermark import Watermark
from dlmark.key import Key

WORDS, BLOCK, LENGTH = 512, 32, 192
_SCALE = 6  # of normal logits: about eight tokens have 1% of the probability of the best
_LAWS, _ROUNDS = 4096, 5


class _Table(Denoiser):
    def __init__(self) -> None:
        self._rng = np.random.default_rng(0)
        self._logits = _SCALE * torch.from_numpy(self._rng.standard_normal((_LAWS, WORDS), "f4"))

    def logits(self, rows: Many[Row]) -> Tensor:
        count = sum(len(row.wanted) for row in rows)
        first = int(self._rng.integers(_LAWS - count))
        return self._logits[first : first + count].clone()


@cache
def _key() -> Key:
    prose = Path(__file__).with_name("prompts.txt").read_text(encoding="utf-8")
    words = list(dict.fromkeys(re.findall(r"\b[a-z]+\b", prose)))[: WORDS - 1]
    tokenizer = Tokenizer(models.WordLevel({f" {w}": n for n, w in enumerate(words)}, " a"))
    tokenizer.decoder = decoders.Fuse()
    return Key.create(tokenizer=tokenizer, secret=bytes(32))


def start(
    rows: int, marking: dict[str, Any] | None, length: int = LENGTH, **sampling: Any
) -> Decoder:
    """Without a `marking`, there is no mark."""
    settings, decoder = Sampling(length, block_length=BLOCK, **sampling), Decoder(_Table())
    watermark = None
    if marking is not None:
        watermark = Watermark(_key(), seed=0, prompts=[[0]] * rows, **marking)
    special = SpecialIds(WORDS - 1)
    for row in range(rows):
        mark = watermark.mark(row) if watermark else None
        rng = np.random.default_rng(row)
        decoder.add(Sequence([0], special, settings, rng, mark))
    return decoder


def seconds(decoder: Decoder, steps: int | None) -> float:
    """The mean of the next steps, or of all, in CPU time, without what a GPU would take over."""
    on_device, done = 0.0, 0

    def timed(*arguments: Any) -> Any:
        nonlocal on_device
        on_device -= time.process_time()
        made = shortlists_from_logits(*arguments)
        on_device += time.process_time()
        return made

    with mock.patch.object(step, "shortlists_from_logits", timed):
        began = time.process_time()
        while done != steps and decoder.step():
            done += 1
        return (time.process_time() - began - on_device) / done


def added(
    rows: int, marking: dict[str, Any], rounds: int = _ROUNDS, **sampling: Any
) -> list[float]:
    """A plain step, and what marking adds to it: medians over rounds in which they take turns."""
    seconds(start(1, marking, **sampling), 2)
    times = np.array(
        [
            [seconds(start(rows, own, **sampling), None) for own in (None, marking)]
            for _ in range(rounds)
        ]
    )
    return [float(np.median(times[:, 0])), float(np.median(times[:, 1] - times[:, 0]))]
