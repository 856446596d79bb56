"""What a step asks of any device, counted and not timed: tensor operations, and memory."""

from collections import Counter
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.profiler import ProfilerActivity, profile
from torch.utils._python_dispatch import TorchDispatchMode

from dlmark.bench.stepping import random_prompts
from dlmark.decoding.decoder import Decoder
from dlmark.decoding.denoiser import Denoiser, Row
from dlmark.decoding.sequence import Sequence as Output
from dlmark.decoding.sequence import SpecialIds
from dlmark.decoding.settings import Sampling
from dlmark.decoding.watermark import Watermark
from dlmark.generation.outputs import start_sequence
from dlmark.key import Key
from dlmark.marking.policy import Marking
from dlmark.models.base import Model

BLOCK, SHORTEST_PROMPT, LONGEST_PROMPT = 32, 8, 260


class Operations(TorchDispatchMode):
    """Counts them by name. A view launches nothing, so it is left out."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.counts: Counter[str] = Counter()

    def __torch_dispatch__(self, call: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.counts[call.__name__] += not (call.is_view or "_unsafe_view" in call.__name__)
        return call(*args, **kwargs or {})


def operations(
    model: Model, key: Key, batch: int, *, joining: int = 0, **sampling: Any
) -> Counter[str]:
    """Of a block's second step, after prompts of different lengths. Some outputs may join in it."""
    lengths = np.linspace(SHORTEST_PROMPT, LONGEST_PROMPT, batch).astype(int)
    settings = model.settings(length=BLOCK, ban_end=True, **sampling)
    outputs = [
        start_sequence(model, prompt[:length], settings, key, Marking(), seed=0)
        for prompt, length in zip(
            random_prompts(model, batch, LONGEST_PROMPT), lengths, strict=True
        )
    ]
    decoder = Decoder(model.denoiser())
    for some in (outputs[joining:], outputs[:joining]):
        for output in some:
            decoder.add(output)
        with (counted := Operations()):
            decoder.step()
    return counted.counts


def calls_of_attention(counted: Counter[str]) -> int:
    return sum(count for name, count in counted.items() if "scaled_dot_product" in name)


def peak_memory(work: Callable[[], object]) -> int:
    """The most bytes of tensors on the CPU that it holds at once, beyond those there before."""
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as profiled:
        work()
    recorded: Any = profiled.profiler
    changes = [one for one in recorded.kineto_results.events() if one.name() == "[memory]"]
    changes.sort(key=lambda one: one.start_ns())
    return max(accumulate((one.nbytes() for one in changes), initial=0))


class _Given(Denoiser):
    def __init__(self, logits: Tensor) -> None:
        self._logits = logits

    def logits(self, rows: Sequence[Row]) -> Tensor:
        return self._logits


def sampler_memory(logits: Tensor, key: Key, settings: Sequence[Sampling]) -> float:
    """That of a steered step, as a share of the logits'. The outputs take the settings in turn."""
    decoder, special = Decoder(_Given(logits)), SpecialIds(logits.shape[1] - 1)
    watermark = Watermark(key, seed=0, guard=False)
    for row in range(len(logits) // BLOCK):
        own, rng = settings[row % len(settings)], np.random.default_rng(row)
        decoder.add(Output([0], special, own.changed(length=BLOCK), rng, watermark.mark(row)))
    return peak_memory(decoder.step) / logits.nbytes


def random_logits(batch: int, width: int, spread: float) -> Tensor:
    """In bfloat16, for a block of each output."""
    logits = torch.empty((batch * BLOCK, width), dtype=torch.bfloat16)
    return logits.normal_(std=spread, generator=torch.Generator().manual_seed(0))
