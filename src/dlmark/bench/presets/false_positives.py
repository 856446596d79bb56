"""Every way to a verdict, run on human text."""

import textwrap
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

from dlmark.bench import single_keys
from dlmark.bench.context import Bench
from dlmark.bench.edits import REFORMATS
from dlmark.bench.journal import Record
from dlmark.bench.results import Cell, Plot, Section, Table, found
from dlmark.bench.rivals import Eth
from dlmark.bench.windows import text_windows
from dlmark.detection.detector import detect, judge
from dlmark.schemes.base import MOST_TAGS
from dlmark.schemes.older.profiles import PROFILES

_KEYS = 20


@dataclass(frozen=True)
class _Case:
    scheme: str
    texts: float  # for each key, as a multiple of the run's count
    tokens: int = 200
    form: str = "plain"
    locate: bool = False
    by_rule: bool = field(default=False, repr=False)  # with `judge`, as the command does
    keys: int = 1
    settings: dict[str, Any] = field(default_factory=dict)


_CASES = {
    "layered": _Case("layered", 30),
    "layered, the command's rule": _Case("layered", 10, by_rule=True),
    "layered, looping text": _Case("layered", 5, form="looping", by_rule=True),
    "layered, located in 5,000 tokens": _Case("layered", 0.3, tokens=5000, locate=True),
    "layered, located, three readings and three keys": _Case(
        "layered", 1, form="disguised", locate=True, keys=3
    ),
    "layered, decomposed and wrapped": _Case("layered", 3, form="decomposed", by_rule=True),
    "pair": _Case("pair", 30),
    "pair, one stream": _Case("pair", 30, settings={"streams": 1}),
    "gumbel": _Case("gumbel", 4),
    "redgreen": _Case("redgreen", 4),
    "far": _Case("far", 10, settings={"distance": 8}),
    "far, looping text": _Case("far", 5, form="looping", settings={"distance": 8}),
    "far, located, 256 tags": _Case("far", 0.5, locate=True, settings={"tags": 256}),
    "far, located, three readings": _Case("far", 1, form="disguised", locate=True),
    "far, strict": _Case("far", 5, settings=PROFILES["strict"][1]),
    "stem": _Case("stem", 10),
    "stem, looping text": _Case("stem", 5, form="looping"),
    "stem, robust": _Case("stem", 15, settings=PROFILES["robust"][1]),
    "stem, robust, the command's rule": _Case(
        "stem", 5, by_rule=True, settings=PROFILES["robust"][1]
    ),
    "stem, located, 256 tags": _Case("stem", 0.5, locate=True, settings={"tags": 256}),
    "ETH's scheme": _Case(Eth.name, 5),
    "pair, looping text": _Case("pair", 10, form="looping"),
    "gumbel, looping text": _Case("gumbel", 2, form="looping"),
    "redgreen, looping text": _Case("redgreen", 2, form="looping"),
    "gumbel with m = 64, looping text": _Case("gumbel", 4, form="looping", settings={"m": 64}),
    "gumbel, 1,500 tokens": _Case("gumbel", 0.3, tokens=1500),
    "pair, three readings": _Case("pair", 5, form="disguised"),
    "pair, 65,536 tags": _Case("pair", 0.5, settings={"tags": MOST_TAGS}),
    "pair, located in 5,000 tokens": _Case("pair", 0.3, tokens=5000, locate=True),
    "pair, located, three readings and three keys": _Case(
        "pair", 1, form="disguised", locate=True, keys=3
    ),
    "gumbel, three readings and three keys": _Case("gumbel", 1, form="disguised", keys=3),
    "gumbel, located": _Case("gumbel", 1, locate=True),
    "redgreen, located": _Case("redgreen", 1, locate=True),
    "pair, the command's rule": _Case("pair", 10, by_rule=True),
    "gumbel, the rule": _Case("gumbel", 1, by_rule=True),
}


def run(bench: Bench) -> Section:
    windows = cache(partial(text_windows, bench))
    rows: list[list[Cell]] = []
    spread = {}
    for name, case in (_CASES | {name: _Case(name, 4) for name in bench.schemes}).items():
        count = max(1, round(case.texts * bench.count))

        def make(done: int, case: _Case = case, count: int = count) -> Iterator[Record]:
            for number in range(done, _KEYS):
                yield {"log10_p": _test(bench, case, number, windows(case.tokens), count)}

        records = bench.remembered(
            name, [bench.model_name, repr(case), count, windows(200)[0]], _KEYS, make
        )
        by_key = [record["log10_p"] for record in records]
        pooled = [log10_p for values in by_key for log10_p in values]
        rates = sorted((found(values, 1e-2) for values in by_key), key=lambda rate: rate.value)
        rows.append(
            [
                name,
                f"{len(pooled):,}",
                found(pooled, 1e-2),
                found(pooled, 1e-3),
                f"{rates[0].value:.1%} to {rates[-1].value:.1%}",
            ]
        )
        if name in ("layered", "pair", "stem, robust", "gumbel", "redgreen"):
            spread[name] = list(enumerate(rates, 1))
    return Section(
        f"Windows of human text, of 200 tokens unless stated, under each of {_KEYS} keys. A key "
        "reads the windows that follow those of the key before, and starts over when they run "
        "out. A looping text repeats a window's first 1 to 30 words. The intervals treat tests "
        f"as independent. {single_keys.METHOD}",
        [
            single_keys.table(bench),
            Table(
                "Human text that was flagged",
                ["Case", "Tests", "At 1e-2", "At 1e-3", "At 1e-2, by key"],
                rows,
            ),
            Plot("The spread over keys", "keys, in order of their rate", "flagged at 1e-2", spread),
        ],
    )


def _test(bench: Bench, case: _Case, number: int, windows: list[str], count: int) -> list[float]:
    count = min(count, len(windows))
    texts = [windows[(number * count + index) % len(windows)] for index in range(count)]
    if case.form == "looping":
        texts = [_loop(text, 1 + index % 30) for index, text in enumerate(texts)]
    elif case.form == "disguised":
        texts = [REFORMATS["no-break spaces"](text.upper()) for text in texts]
    elif case.form == "decomposed":
        texts = [textwrap.fill(unicodedata.normalize("NFD", text)) for text in texts]
    keys = [
        bench.key(case.scheme, number=number + _KEYS * extra, **case.settings)
        for extra in range(case.keys)
    ]
    if case.by_rule:
        return [result.log10_p for result in judge(texts, keys, fpr=1e-2)]
    return [result.log10_p for result in detect(texts, keys, fpr=1e-2, locate=case.locate)]


def _loop(text: str, words: int) -> str:
    phrase = " ".join(text.split()[:words])[:150] + " "
    return (phrase * len(text))[: len(text)]
