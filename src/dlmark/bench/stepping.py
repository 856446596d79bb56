"""What marking adds to generation: decoders that differ only in their mark take steps in turn."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dlmark.bench import timing
from dlmark.bench.results import Cell, Table
from dlmark.decoding.decoder import Decoder
from dlmark.decoding.denoiser import Denoiser, Row
from dlmark.generation.outputs import start_sequence
from dlmark.key import Key
from dlmark.marking.policy import Marking
from dlmark.models.base import Model

STEPS = 32
METHOD = (
    "Steps of the variants take turns, and count by CPU time on a CPU. The forward pass does the "
    "same work marked or not, so it counts with its mean over the variants, except in a raw ratio."
)
_MARKINGS = {"Exact mark": Marking(policy="exact"), "Steered": Marking(policy="steer")}


class TimedBatch(Denoiser):
    """A batch that never ends early, with the time that its forward passes have taken."""

    def __init__(
        self,
        model: Model,
        prompts: Sequence[list[int]],
        key: Key | None,
        marking: Marking,
        **sampling: Any,
    ) -> None:
        self.forward, self._clock = 0.0, timing.clock_of(model.device)
        self._denoiser, self._decoder = model.denoiser(), Decoder(self)
        settings = model.settings(**sampling, ban_end=True)
        for ids in prompts:
            self._decoder.add(start_sequence(model, ids, settings, key, marking, seed=0))

    def logits(self, rows: Sequence[Row]) -> Tensor:
        began = self._clock()
        logits = self._denoiser.logits(rows)
        self.forward += self._clock() - began
        return logits

    def step(self) -> float:
        return timing.seconds(self._decoder.step, self._clock)


@dataclass(frozen=True)
class Cost:
    step: float  # the seconds of a plain one
    even: list[float]  # each marking's time against that, with the forward passes held equal
    raw: list[float]


def random_prompts(model: Model, count: int, length: int) -> list[list[int]]:
    usable = np.setdiff1d(
        np.arange(len(model.vocabulary.tokens))[:1000], model.tokenizer.all_special_ids
    )
    return [np.random.default_rng(row).choice(usable, length).tolist() for row in range(count)]


def totals(batches: Sequence[TimedBatch], steps: int) -> list[float]:
    """The seconds that each batch takes for so many steps."""
    rounds = timing.in_turns([batch.step for batch in batches], steps)
    return [sum(times) for times in zip(*rounds, strict=True)]


def cost(
    model: Model,
    prompts: Sequence[list[int]],
    key: Key,
    markings: Sequence[Marking],
    **sampling: Any,
) -> Cost:
    key = key.with_tokenizer(model.vocabulary)
    # As in a server that has run a while, all tokens have been seen and all code is compiled.
    key.engine.score(np.arange(len(model.vocabulary.tokens)))
    variants = [(None, Marking()), *((key, marking) for marking in markings)]
    totals([TimedBatch(model, prompts[:1], *each, **sampling, length=2) for each in variants], 2)
    runs = [TimedBatch(model, prompts, *each, **sampling, length=STEPS) for each in variants]
    wholes = totals(runs, STEPS)
    forward = sum(run.forward for run in runs) / len(runs)
    even = [whole - run.forward + forward for whole, run in zip(wholes, runs, strict=True)]
    return Cost(
        even[0] / STEPS, *([one / times[0] for one in times[1:]] for times in (even, wholes))
    )


def marking_cost(model: Model, key: Key, batches: Sequence[int], prompt_length: int = 8) -> Table:
    rows: list[list[Cell]] = []
    for cached in (True, False) if model.can_cache else (False,):
        for size in batches:
            prompts = random_prompts(model, size, prompt_length)
            found = cost(replace(model, cached=cached), prompts, key, list(_MARKINGS.values()))
            ratios = [f"{ratio:.3f}x" for ratio in (*found.even, *found.raw)]
            rows.append(
                ["with" if cached else "without", size, timing.duration(found.step), *ratios]
            )
    columns = ["Cache", "Batch", "Plain step", *_MARKINGS, *(f"{mark}, raw" for mark in _MARKINGS)]
    return Table(f"Marked against plain, after a prompt of {prompt_length}", columns, rows)


def against_forward(model: Model, batches: Sequence[int], prompt_length: int = 8) -> Table:
    """The bare pass reads as many tokens and gives as many logits. With the cache that is a block
    alone, so it does less than any decoder could."""
    rows: list[list[Cell]] = []
    for cached in (True, False) if model.can_cache else (False,):
        for size in batches:
            own, prompts = replace(model, cached=cached), random_prompts(model, size, prompt_length)
            for length in (2, STEPS):  # the first warms both up
                batch = TimedBatch(own, prompts, None, Marking(), length=length)
                sides = [batch.step, _bare_passes(own, prompts, length).__next__]
                ours, bare = np.sum(timing.in_turns(sides, length), 0)
            times = (timing.duration(one / STEPS) for one in (ours, bare))
            rows.append(["with" if cached else "without", size, *times, f"{ours / bare:.3f}x"])
    columns = ["Cache", "Batch", "Plain step", "Forward pass", "Ratio"]
    return Table("A plain step against one batched forward pass of the same tokens", columns, rows)


def _bare_passes(model: Model, prompts: Sequence[list[int]], length: int) -> Iterator[float]:
    """The seconds of each."""
    canvas = torch.tensor([ids + [model.mask_id] * length for ids in prompts], device=model.device)
    for step in range(length):
        ids = canvas[:, -length:] if model.cached and step else canvas
        forward = partial(model.module, ids, use_cache=False, logits_to_keep=length - step)
        yield timing.seconds(torch.no_grad()(forward), timing.clock_of(model.device))
