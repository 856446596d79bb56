"""Kinds of text that nobody marked, and whose members have much in common."""

import re
import sysconfig
from collections.abc import Iterator
from pathlib import Path

from dlmark.bench.context import Bench
from dlmark.core.arrays import Rng

_KANA = re.compile("[\u3041-\u30ff]")
_NEWS = ("cnn", "multi_news")
_HEADINGS = ("Year", "Month", "Region", "Units", "Price", "Total", "Change", "Share", "Mean", "Max")


def genres(bench: Bench) -> dict[str, list[str]]:
    """Without the usual corpora, all English text stands in for news."""
    data, rng = bench.data, bench.rng("tables")
    modules = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    return {
        "News": [text for name in _NEWS for text in data.human.get(name, ())] or data.english,
        "Maths": [f"{question}\n{answer}" for question, answer in data.gsm8k],
        "Code": [path.read_text("utf-8", "replace")[:8000] for path in modules[: 2 * bench.count]],
        "Numeric tables": ["\n".join(_table(rng)) for _ in range(10 * bench.count)],
        "Japanese": [text for texts in data.human.values() for text in texts if _KANA.search(text)],
    }


def _table(rng: Rng) -> Iterator[str]:
    """In Markdown, or with commas or tabs."""
    edge, between = [("|", " | "), ("", ","), ("", "\t")][rng.integers(3)]
    headings = rng.choice(_HEADINGS, rng.integers(3, 7), replace=False)
    sizes, decimals = rng.integers(1, 5, len(headings)), rng.integers(3, size=len(headings))
    yield edge + between.join(headings) + edge
    for _ in range(rng.integers(8, 24)):
        row = zip(10.0**sizes * rng.random(len(headings)), decimals, strict=True)
        yield edge + between.join(f"{value:.{places}f}" for value, places in row) + edge
