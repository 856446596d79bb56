"""Entries side by side: each writes for the same prompts and seeds, and is read from its text."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from dlmark.bench import quality
from dlmark.bench.attacks import ATTACKS
from dlmark.bench.context import Arm, Bench
from dlmark.bench.entries import Entry, entries
from dlmark.bench.journal import Record
from dlmark.bench.results import (
    Cell,
    Estimate,
    Plot,
    Section,
    Table,
    found,
    mean_share,
    median,
    share,
)
from dlmark.detection.detector import detect
from dlmark.generation.calibration import tokens_needed
from dlmark.key import Key
from dlmark.models.base import Model

LEVEL, ATTACK_LEVEL = 1e-3, 1e-2
EXCERPT, _EXCERPT_STRIDE = 100, 20
METHOD = (
    "Every entry writes for the same prompts and seeds, and is detected from its text: at "
    f"{LEVEL}, or at {ATTACK_LEVEL} after an attack. A rise in log perplexity is taken prompt by "
    "prompt against the unmarked output of the same sampler, without the tokens that repeat an "
    f"earlier trigram; the raw rise keeps them. An excerpt is {EXCERPT} tokens in a row, taken "
    f"every {_EXCERPT_STRIDE} tokens from an output's end to its start."
)


@dataclass(frozen=True)
class Run:
    entry: Entry
    key: Key
    samples: list[Record]
    texts: list[str]
    plain: list[str]  # the unmarked outputs for the same prompts
    log10_ps: list[float]
    confirmed: Estimate | None  # None without a seal
    in_excerpts: Estimate
    rise: Estimate
    raw_rise: Estimate


def field_of(
    bench: Bench, choices: Sequence[str], plain: Arm | None = None, *, sweep: bool = True
) -> list[Entry]:
    named = [one for choice in choices for one in entries(bench, choice, plain, sweep=sweep)]
    return list({entry.name: entry for entry in named}.values())


def measure(bench: Bench, field: Sequence[Entry]) -> list[Run]:
    for part, entry in bench.stages("writing", field):
        for arm in (entry.plain, entry.arm):
            part.samples(arm, entry.count)
    return [_run(part, entry) for part, entry in bench.stages("judging", field)]


def _run(bench: Bench, entry: Entry) -> Run:
    key, samples = bench.key_of(entry.arm), bench.samples(entry.arm, entry.count)
    texts, plain = [sample["text"] for sample in samples], bench.texts(entry.plain, entry.count)
    results, decode = detect(texts, key, fpr=LEVEL), bench.model(entry.arm.model).decode
    has_seal = any(result.seal_log10_p is not None for result in results)
    in_excerpts = mean_share(
        found(bench.log10_p(list(map(decode, parts)), key), LEVEL).value
        for sample in samples
        if (parts := excerpts(sample["token_ids"]))
    )
    return Run(
        entry,
        key,
        samples,
        texts,
        plain,
        [result.log10_p for result in results],
        share(result.confirmed for result in results) if has_seal else None,
        in_excerpts,
        *quality.rises(bench, bench.judge, texts, plain),
    )


def excerpts(ids: list[int], length: int = EXCERPT) -> list[list[int]]:
    return [ids[end - length : end] for end in range(len(ids), length - 1, -_EXCERPT_STRIDE)]


def median_need(model: Model, outputs: Sequence[list[int]], key: Key, fpr: float) -> Cell:
    """The length from which an output is found. Nothing is extrapolated."""
    needs = [tokens_needed(model, ids, key, fpr) for ids in outputs]
    middle = median(n if n <= len(ids) else math.inf for n, ids in zip(needs, outputs, strict=True))
    if math.isfinite(middle.high):
        return middle
    beyond = f"over {max(map(len, outputs))}"
    if math.isfinite(middle.value):
        return f"{middle.value:.0f} ({middle.low:.0f} to {beyond})"
    return beyond


def overview(title: str, runs: Sequence[Run], more: Mapping[str, Sequence[Cell]]) -> Table:
    columns = ["Scheme", "Exact", "Texts", "Rise in log perplexity", "Raw rise", "Found"]
    columns += ["Median log10 p", "Confirmed", "Excerpts", *more]
    rows: list[list[Cell]] = [
        [
            run.entry.name,
            "yes" if run.entry.exact else "no",
            len(run.texts),
            run.rise,
            run.raw_rise,
            found(run.log10_ps, LEVEL),
            f"{median(run.log10_ps).value:.1f}",
            run.confirmed or "",
            run.in_excerpts,
            *cells,
        ]
        for run, *cells in zip(runs, *more.values(), strict=True)
    ]
    return Table(title, columns, rows)


def frontier(title: str, runs: Sequence[Run], rates: Sequence[Estimate], level: float) -> Plot:
    plot = Plot(title, "rise in log perplexity", f"found at {level:g}", {})
    for run, rate in zip(runs, rates, strict=True):
        if rate.count:
            plot.series.setdefault(run.entry.family, []).append((run.rise, rate))
    return plot


def in_brief(bench: Bench, runs: Sequence[Run]) -> list[Table | Plot]:
    """A table with the word edits, and a plot, for entries that share their sampler."""
    plain = runs[0].entry.plain
    settings = (f"{name} {value}" for name, value in plain.options.items())
    title = ", ".join([plain.model or bench.model_name, *settings])
    edited = {
        name: [found(bench.log10_p(edit.apply(bench, r.texts), r.key), ATTACK_LEVEL) for r in runs]
        for name, edit in ATTACKS.items()
        if not edit.takes_model
    }
    whole = [found(run.log10_ps, LEVEL) for run in runs]
    return [overview(title, runs, edited), frontier("Detection against cost", runs, whole, LEVEL)]


def section(bench: Bench, fields: Sequence[Sequence[Entry]]) -> Section:
    blocks = [block for field in fields for block in in_brief(bench, measure(bench, field))]
    return Section(METHOD, blocks)
