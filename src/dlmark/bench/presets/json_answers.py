"""Whether prose inside JSON is marked, and the JSON kept whole, on a real chat model."""

import json
import re

from dlmark.bench.context import Arm, Bench
from dlmark.bench.presets.correctness import steered_arm
from dlmark.bench.results import Cell, Section, Table, found, median, share

_WORDS, _LENGTH = 150, 512
_REQUEST = (
    "{}\n\nAnswer with one JSON object and nothing else, in this form: "
    '{{"title": "...", "text": "..."}}. The text is one paragraph of at least 200 words.'
)
_FENCED = re.compile(r"```(?:json)?\n(.*?)```", re.DOTALL)


def run(bench: Bench) -> Section:
    count = bench.side_count
    prompts = [_REQUEST.format(prompt) for prompt in bench.data.prompts[:count]]
    steered = steered_arm(bench, _LENGTH)
    plain = Arm(None, {}, {"length": _LENGTH, "temperature": 0}, bench.baseline)
    rows: list[list[Cell]] = []
    for name, arm in {"no mark": plain, "steered": steered}.items():
        texts = bench.texts(arm, count, prompts)
        words, log10_ps = list(map(prose_words, texts)), bench.log10_p(texts, bench.key_of(steered))
        long = [p for p, size in zip(log10_ps, words, strict=True) if (size or 0) >= _WORDS]
        valid = share(size is not None for size in words)
        sizes = median(size for size in words if size is not None)
        rows.append(
            [name, count, valid, sizes, found(log10_ps, 1e-3), len(long), found(long, 1e-3)]
        )
    columns = ["Marking", "Answers", "Valid", "Median words", "Found at 1e-3"]
    return Section(
        f"{bench.baseline}, greedy, under a {bench.ours} key. It is asked for an object with a "
        f"title and a paragraph, and is cut off at {_LENGTH} tokens. An answer is valid if it, or "
        "its first fenced block, is a JSON object. The detector reads the whole answer.",
        [Table("Answers in JSON", [*columns, f"With {_WORDS} words", "Found of those"], rows)],
    )


def prose_words(answer: str) -> int | None:
    """How many words its string values hold; None unless it is a JSON object."""
    try:
        record = json.loads(match[1] if (match := _FENCED.search(answer)) else answer)
    except ValueError:
        return None
    return _words(record) if isinstance(record, dict) else None


def _words(value: object) -> int:
    if isinstance(value, dict | list):
        return sum(map(_words, value.values() if isinstance(value, dict) else value))
    return len(value.split()) if isinstance(value, str) else 0
