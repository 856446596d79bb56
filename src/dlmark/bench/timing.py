"""Timing things side by side."""

import os
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from dlmark.bench.results import Cell

COLUMNS = ["Work", "dlmark", "Baseline", "Ratio", "Range over rounds"]


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def side_by_side(
    ours: Callable[[], float], baseline: Callable[[], float], rounds: int
) -> list[tuple[float, float]]:
    """Each returns the seconds that it took. They take turns at going first."""
    pairs = []
    for number in range(rounds):
        first, second = (ours(), baseline()) if number % 2 else (baseline(), ours())
        pairs.append((first, second) if number % 2 else (second, first))
    return pairs


def row(work: str, pairs: list[tuple[float, float]]) -> list[Cell]:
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


@contextmanager
def one_tokenizer_thread() -> Iterator[None]:
    before = os.environ.get("TOKENIZERS_PARALLELISM", "true")
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    try:
        yield
    finally:
        os.environ["TOKENIZERS_PARALLELISM"] = before
