"""The harness of the speed presets: clocks, sides that take turns, and their ratios."""

import os
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from dlmark.bench.results import Cell

if TYPE_CHECKING:
    import torch

Clock = Callable[[], float]
Side = Callable[[], float]  # does one round of its work, and returns the seconds that count

WALL, CPU = time.perf_counter, time.process_time
ROUNDS = 5
COLUMNS = ["Work", "dlmark", "Baseline", "Ratio", "Range over rounds"]


def clock_of(device: "torch.device") -> Clock:
    """CPU time, which other work disturbs least, or the wall clock once an accelerator is done."""
    if device.type == "cpu":
        return CPU
    import torch

    def now() -> float:
        torch.accelerator.synchronize(device)
        return WALL()

    return now


def seconds(work: Callable[[], object], clock: Clock = WALL) -> float:
    start = clock()
    work()
    return clock() - start


def warm(work: Callable[[], object], items: int = 1, clock: Clock = CPU) -> Side:
    """The time for each item, after one run that fills caches and compiles code."""
    work()
    return lambda: seconds(work, clock) / items


def in_turns(sides: Sequence[Side], rounds: int = ROUNDS) -> list[tuple[float, ...]]:
    """For each round, the seconds of each side. They take turns at going first."""
    results = []
    for first in range(rounds):
        order = [(first + place) % len(sides) for place in range(len(sides))]
        taken = {side: sides[side]() for side in order}
        results.append(tuple(taken[side] for side in range(len(sides))))
    return results


def compared(work: str, ours: Side, baseline: Side, rounds: int = ROUNDS) -> list[Cell]:
    return row(work, in_turns([ours, baseline], rounds))


def row(work: str, pairs: Sequence[Sequence[float]]) -> list[Cell]:
    """The values of COLUMNS: medians over the rounds."""
    ratios = [ours / baseline for ours, baseline in pairs]
    middle = statistics.median(ratios)
    if middle < 0.5:
        ratio, spread = (
            f"{1 / middle:,.0f}x faster",
            f"{1 / max(ratios):,.0f} to {1 / min(ratios):,.0f}",
        )
    else:
        digits = 3 if middle < 1.1 else 2 if middle < 100 else 0
        ratio, spread = (
            f"{middle:,.{digits}f}x",
            f"{min(ratios):,.{digits}f} to {max(ratios):,.{digits}f}",
        )
    return [
        work,
        *(duration(statistics.median(times)) for times in zip(*pairs, strict=True)),
        ratio,
        spread,
    ]


def duration(time_taken: float) -> str:
    return f"{time_taken:.3g} s" if time_taken >= 0.9995 else f"{1000 * time_taken:.3g} ms"


def megabytes(size: int) -> str:
    return f"{size / 1e6:,.0f} MB"


@contextmanager
def one_tokenizer_thread() -> Iterator[None]:
    before = os.environ.get("TOKENIZERS_PARALLELISM", "true")
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    try:
        yield
    finally:
        os.environ["TOKENIZERS_PARALLELISM"] = before
