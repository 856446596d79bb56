"""Detection against length, and against each kind of edit."""

from typing import Any

import numpy as np

from dlmark.bench import rewriting
from dlmark.bench.context import LONG, Arm, Bench
from dlmark.bench.edits import EDITS
from dlmark.bench.meaning import pairs_kept
from dlmark.bench.presets.open_ended import arms
from dlmark.bench.results import Cell, Plot, Section, Table, found, mean
from dlmark.key import Key

_LEVEL = 0.01
_LENGTHS = (16, 32, 48, 64, 96, 128, 160, 200, 256, 300)


def run(bench: Bench) -> Section:
    long = Arm(bench.ours, options={"length": LONG})
    texts, key = bench.texts(long, bench.count), bench.key_of(long)
    edited = {name: bench.edited(texts, name) for name in EDITS}
    edited["30% replaced in context"] = rewriting.replaced_in_context(bench, texts, 0.3)
    edited["paraphrased"] = rewriting.rewritten(bench, texts[: bench.side_count], bench.baseline)
    rows: list[list[Cell]] = []
    for name, versions in edited.items():
        log10_ps = bench.log10_p(versions, key)
        kept = mean(map(pairs_kept, texts, versions)).value
        rows.append(
            [
                name,
                len(versions),
                f"{kept:.0%}",
                found(log10_ps, _LEVEL),
                f"{np.median(log10_ps):.1f}",
            ]
        )

    schemes = {
        name: (bench.samples(arm, count), bench.key_of(arm))
        for name, (arm, count) in arms(bench).items()
        if arm.scheme
    }
    compared: list[list[Cell]] = [[name] for name in EDITS]
    for samples, scheme_key in schemes.values():
        for row in compared:
            versions = bench.edited([sample["text"] for sample in samples], str(row[0]))
            row.append(found(bench.log10_p(versions, scheme_key), _LEVEL))
    by_length = {name: _by_length(bench, *outputs) for name, outputs in schemes.items()}
    shortest = min(by_length.values(), key=len)
    return Section(
        "Edits are made to words, and the text is then tokenised again. Random words come from "
        f"the human texts. In context, {bench.editor} supplies its likeliest other word. "
        f"{bench.baseline} paraphrases about 80 words at a time; how faithfully was not judged.",
        [
            Table(
                f"{bench.ours} at {LONG} tokens",
                ["Edit", "Texts", "Word pairs kept", f"Found at {_LEVEL}", "Median log10 p"],
                rows,
            ),
            Table(f"Found at {_LEVEL}, on the outputs of open-ended", ["Edit", *schemes], compared),
            Plot("Detection against length", "tokens", "found at 1e-3", by_length),
            Table(
                "Found at 1e-3 in the first tokens of those outputs",
                ["Tokens", *schemes],
                [
                    [length, *(points[index][1] for points in by_length.values())]
                    for index, (length, _) in enumerate(shortest)
                ],
            ),
        ],
    )


def _by_length(bench: Bench, samples: list[dict[str, Any]], key: Key) -> list[tuple[Any, Any]]:
    longest = max(len(sample["token_ids"]) for sample in samples)
    decode = bench.model().decode
    return [
        (
            length,
            found(
                bench.log10_p([decode(sample["token_ids"][:length]) for sample in samples], key),
                1e-3,
            ),
        )
        for length in _LENGTHS
        if length <= max(longest, _LENGTHS[0])
    ]
