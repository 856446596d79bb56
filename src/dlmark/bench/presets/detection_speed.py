"""The time to detect, against tokenising the same texts once."""

import sysconfig
import textwrap
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch

from dlmark.bench import timing
from dlmark.bench.context import Bench
from dlmark.bench.edits import REFORMATS
from dlmark.bench.results import Section, Table
from dlmark.bench.windows import text_windows
from dlmark.core.vocabulary import Vocabulary
from dlmark.decoding.sample import sample
from dlmark.detection.detector import detect, judge
from dlmark.detection.readings import readings
from dlmark.key import Key
from dlmark.schemes.base import MOST_TAGS

_CODE_CHARACTERS, _CHOICES = 900, 32
Case = tuple[str, Callable[..., Any], list[str], Key]


def run(bench: Bench) -> Section:
    tokenizer, rows = Vocabulary.of(bench.model_name).tokenizer, []
    with timing.one_tokenizer_thread():
        for name, rule, texts, key in _cases(bench):
            # Timed on the last fifth, after the rest has been read, and then with nothing before.
            timed = texts[len(texts) * 4 // 5 :]
            once = partial(tokenizer.encode_batch_fast, timed, add_special_tokens=False)
            baseline = timing.warm(once, len(timed))
            afresh(rule, timed, key)  # tables are loaded, and code is compiled
            after, first = (
                timing.compared(name, partial(_after, before, rule, timed, key), baseline)
                for before in (texts[: -len(timed)], [])
            )
            rows.append([*after, first[3]])
    return Section(
        f"Medians of {timing.ROUNDS} rounds in which the two sides take turns, by CPU time on one "
        f"thread. Texts have about 200 tokens and the scheme is {bench.ours}, unless stated. "
        "The code is Python's standard library. The baseline is the tokenizer's fastest batch "
        "call. The detector remembers words, so it is timed on texts that it has not seen: after "
        "four times as many others of their kind, as in a scan or a server, and as its very first.",
        [Table("Detection, for each text", [*timing.COLUMNS, "Ratio for the first texts"], rows)],
    )


def afresh(rule: Callable[..., Any], texts: list[str], key: Key) -> None:
    """Words that were remembered from these very texts would flatter the time."""
    if key.vocabulary:
        key.vocabulary.encoder.forget()
    rule(texts, key)


def _after(before: list[str], rule: Callable[..., Any], texts: list[str], key: Key) -> float:
    if key.vocabulary:
        key.vocabulary.encoder.forget()
        seen = [reading.text for text in before for reading in readings(text, thorough=True)]
        key.vocabulary.encode(seen)
    return timing.seconds(partial(rule, texts, key), timing.CPU) / len(texts)


def _cases(bench: Bench) -> Iterator[Case]:
    key, count = bench.key(), 12 * bench.count
    windows, located = text_windows(bench, 200)[:count], partial(detect, locate=True)
    plain = [text for text in windows if len(readings(text, thorough=False)) == 1]
    forms = {
        "one reading": plain,
        f"any text ({len(plain) / len(windows):.0%} need one reading)": windows,
        "wrapped": [textwrap.fill(text, 72) for text in windows],
        "Markdown": list(map(REFORMATS["Markdown added"], windows)),
        "code": list(islice(_code(), count)),
        "no-break spaces": list(map(REFORMATS["no-break spaces"], plain)),
        "three readings": [REFORMATS["no-break spaces"](text.upper()) for text in plain],
    }
    for name, texts in forms.items():
        yield name, detect, texts, key
        if name not in ("no-break spaces", "three readings"):
            yield f"{name}, with the search for passages", judge, texts, key
    long, tagged = text_windows(bench, 5000), bench.key(tags=MOST_TAGS)
    yield "one call for each text", lambda texts, key: [detect(t, key) for t in texts], windows, key
    yield "locate", located, plain, key
    yield "locate in 5,000 tokens", located, long[:20], key
    yield "gumbel, locate in 5,000 tokens", located, long[:5], bench.key("gumbel")
    yield "256 tags", detect, plain[:150], bench.key(tags=256)
    yield f"{MOST_TAGS:,} tags", detect, plain[:150], tagged
    yield f"{MOST_TAGS:,} tags, locate in 700 tokens", located, text_windows(bench, 700)[:1], tagged
    # The default key reads a tag only in a text that it has found.
    for one in (bench.key(tags=256), tagged):
        name = f"{one.engine.tags:,} tags, marked text, with the search for passages"
        yield name, judge, [_marked(bench, one, plain)], one


def _marked(bench: Bench, key: Key, texts: list[str]) -> str:
    """Written without a model: each token is one of a few at random from these texts."""
    vocabulary = Vocabulary.of(bench.model_name)
    choices = bench.rng("marked").choice(np.concatenate(vocabulary.encode(texts)), (201, _CHOICES))
    logits = torch.full((1, len(choices), len(vocabulary.tokens)), -torch.inf)
    logits[0].scatter_(1, torch.from_numpy(choices), 0)
    [ids] = sample(
        lambda _: logits.clone(), [[0]], mask_id=0, length=200, key=key, tag=7, seed=bench.seed
    )
    return str(vocabulary.tokenizer.decode(ids.tolist()))


def _code() -> Iterator[str]:
    for path in sorted(Path(sysconfig.get_path("stdlib")).glob("*.py")):
        source = path.read_text(encoding="utf-8", errors="replace")
        for start in range(0, min(len(source), 20 * _CODE_CHARACTERS), _CODE_CHARACTERS):
            yield source[start : start + _CODE_CHARACTERS]
