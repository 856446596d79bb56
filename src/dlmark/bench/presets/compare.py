"""Schemes side by side, at several strengths, on the same prompts and seeds."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from dlmark.bench import attacks, comparison, meaning, quality
from dlmark.bench.comparison import ATTACK_LEVEL, EXCERPT, LEVEL, Run, frontier, median_need
from dlmark.bench.context import Bench
from dlmark.bench.entries import Entry, spelled
from dlmark.bench.journal import Record
from dlmark.bench.presets import forgery
from dlmark.bench.results import (
    Cell,
    Estimate,
    Panels,
    Plot,
    Section,
    Table,
    found,
    mean,
    median,
    share,
)
from dlmark.bench.windows import text_windows
from dlmark.core.arrays import Floats

_RIVAL = "eth"
_FORGED = "forged"  # an attack on the key, and not on a text
_LEVELS = (1e-2, 1e-3, 1e-6)
_KEYS, _LEAST_TESTS_A_KEY = 20, 100
_RATES = (1e-4, 3e-4, 1e-3, 3e-3, 1e-2, 3e-2, 0.1, 0.3)
_HEADLINE_ATTACKS = {"deleted": "30% of words deleted", "rewritten": "Reworded by a model"}


def run(bench: Bench) -> Section:
    # Whatever can be refused is refused before the slow work.
    field = comparison.field_of(bench, bench.schemes or (bench.ours, _RIVAL))
    chosen = attacks.chosen(bench.attacks, also=[_FORGED])
    windows = text_windows(bench, bench.model().settings(**bench.sampling).length)

    runs = comparison.measure(bench, field)
    nulls = [_human(part, entry, windows) for part, entry in bench.stages("human text", field)]
    rates, details = _attack(bench, runs, chosen)
    whole = [found(run.log10_ps, LEVEL) for run in runs]
    headline = {title: rates[name] for name, title in _HEADLINE_ATTACKS.items() if name in rates}
    columns: dict[str, Sequence[Cell]] = {**headline}
    if _FORGED in bench.attacks:
        columns |= _forgeries(bench, field)
    columns["Human text at 0.01"] = [found(null, 1e-2) for null in nulls]
    panels = [
        frontier(
            f"Excerpts of {EXCERPT} tokens, checked alone",
            runs,
            [r.in_excerpts for r in runs],
            LEVEL,
        ),
        *(frontier(title, runs, column, ATTACK_LEVEL) for title, column in headline.items()),
    ]
    return Section(
        f"{comparison.METHOD} Tokens needed is the median length from which an output is found. "
        f"Human windows are as long as the outputs, and are read under {_KEYS} keys; the ROC "
        f"takes its thresholds from them. A meaning counts as kept at a cosine of "
        f"{meaning.SAME_MEANING} under {bench.embedder}. An entry has one key, which may happen "
        "to favour common words. The median log10 p of other schemes' texts shows that: it is "
        "above -0.4 under a typical key.",
        [
            _summary(bench, runs),
            frontier("Detection against quality", runs, whole, LEVEL),
            *_false_positives(runs, nulls),
            *details,
            comparison.overview("Side by side", runs, columns),
            Panels("Found against cost", [plot for plot in panels if plot.series]),
        ],
    )


def _summary(bench: Bench, runs: list[Run]) -> Table:
    def repetition(texts: list[str]) -> Estimate:
        return mean(map(quality.repetition, texts), is_share=True)

    columns = ["Scheme", "Exact", "Texts", "Rise in log perplexity", "Raw rise", "Repetition"]
    columns += [*(f"Found at {level:g}" for level in _LEVELS), "Median log10 p", "Tokens needed"]
    unmarked = {
        f"no mark {spelled(run.entry.plain.options)}".strip(): run.plain
        for run in sorted(runs, key=lambda run: len(run.plain))
    }
    rows: list[list[Cell]] = [
        [name, "", len(texts), "", "", repetition(texts), *[""] * 5]
        for name, texts in unmarked.items()
    ]
    rows += [
        [
            run.entry.name,
            "yes" if run.entry.exact else "no",
            len(run.texts),
            run.rise,
            run.raw_rise,
            repetition(run.texts),
            *(found(run.log10_ps, level) for level in _LEVELS),
            median(run.log10_ps),
            median_need(bench.model(), [one["token_ids"] for one in run.samples], run.key, LEVEL),
        ]
        for run in runs
    ]
    return Table("Quality and detection", columns, rows)


def _forgeries(bench: Bench, field: list[Entry]) -> dict[str, list[Cell]]:
    rates = [forgery.forged(part, entry) for part, entry in bench.stages("forging", field)]
    return {
        "Forgeries found": [passed for passed, _ in rates],
        "Forgeries confirmed": [confirmed or "" for _, confirmed in rates],
    }


def _human(bench: Bench, entry: Entry, windows: list[str]) -> Floats:
    """The log10 p of human texts, in rising order."""
    count = min(len(windows), max(_LEAST_TESTS_A_KEY, bench.count))
    key = bench.key_of(entry.arm)
    settings = asdict(key.settings)

    def make(done: int) -> Iterator[Record]:
        for number in range(done, _KEYS):
            texts = [windows[(number * count + at) % len(windows)] for at in range(count)]
            yield {"log10_p": bench.log10_p(texts, bench.key(key.scheme, None, number, **settings))}

    recipe = [bench.model_name, settings, count, bench.data.checksum("human"), windows[0]]
    records = bench.remembered(f"human text under {key.scheme}", recipe, _KEYS, make)
    return np.sort(np.concatenate([record["log10_p"] for record in records]))


def _false_positives(runs: list[Run], nulls: list[Floats]) -> Iterator[Table | Plot]:
    by_family = {run.entry.family: null for run, null in zip(runs, nulls, strict=True)}
    yield Table(
        "Human text that was flagged",
        ["Scheme", "Tests", "At 0.01", "At 0.001"],
        [[name, len(ps), found(ps, 1e-2), found(ps, 1e-3)] for name, ps in by_family.items()],
    )
    series = {
        run.entry.name: roc(run.log10_ps, null) for run, null in zip(runs, nulls, strict=True)
    }
    yield Plot("ROC", "measured false positives", "true positives", series, log_x=True)


def roc(log10_ps: Sequence[float], null: Floats) -> list[tuple[Any, Any]]:
    """At each rate that the sorted human scores can show, so that no p-value is taken on trust."""
    return [
        (rate, share(np.array(log10_ps) < null[int(rate * len(null))]))
        for rate in _RATES
        if rate * len(null) >= 1
    ]


def _attack(
    bench: Bench, runs: list[Run], chosen: dict[str, attacks.Attack]
) -> tuple[dict[str, list[Estimate]], list[Table | Plot]]:
    """The share of each run that is found after each attack, and the blocks that show it."""
    rates: dict[str, list[Estimate]] = {}
    tables, plots = [], []
    for name, attack in chosen.items():
        count = bench.side_count if attack.takes_model else None
        versions = [attack.apply(part, r.texts[:count]) for part, r in bench.stages(name, runs)]
        log10_ps = [bench.log10_p(texts, r.key) for texts, r in zip(versions, runs, strict=True)]
        rates[name] = [found(values, ATTACK_LEVEL) for values in log10_ps]
        if attack.takes_model:
            tables.append(_in_detail(bench, name, runs, versions, log10_ps))
        if attack.takes_model or name == "deleted":
            title = f"Detection against quality: {name}"
            plots.append(frontier(title, runs, rates[name], ATTACK_LEVEL))
    rows: list[list[Cell]] = [
        [run.entry.name, *cells] for run, *cells in zip(runs, *rates.values(), strict=True)
    ]
    summary = Table(f"Found at {ATTACK_LEVEL} after each attack", ["Scheme", *rates], rows)
    return rates, [summary, *tables, *plots]


def _in_detail(
    bench: Bench,
    name: str,
    runs: list[Run],
    versions: list[list[str]],
    log10_ps: list[list[float]],
) -> Table:
    def likeness(texts: list[str], others: list[str]) -> tuple[list[Cell], Floats]:
        cosines = meaning.similarities(bench, texts[: len(others)], others)
        kept = mean(map(meaning.pairs_kept, texts, others), is_share=True)
        return [len(others), kept, mean(cosines), share(cosines >= meaning.SAME_MEANING)], cosines

    rows: list[list[Cell]] = []
    for run, others, values in zip(runs, versions, log10_ps, strict=True):
        cells, cosines = likeness(run.texts, others)
        faithful = np.array(values)[cosines >= meaning.SAME_MEANING]
        rates = [found(some, ATTACK_LEVEL) for some in (values, faithful)]
        strangers = [
            text
            for other, texts in zip(runs, versions, strict=True)
            if other.key.scheme != run.key.scheme
            for text in texts
        ]
        luck = median(bench.log10_p(strangers, run.key)) if strangers else ""
        rows.append([run.entry.name, *cells, *rates, median(values), luck])
    control, _ = likeness(runs[0].texts, runs[0].plain[: len(versions[0])])
    rows.append(["for scale: another answer to the same prompt", *control, *[""] * 4])
    columns = ["Scheme", "Texts", "Word pairs kept", "Cosine", "Meaning kept"]
    columns += [f"Found at {ATTACK_LEVEL}", "Of those that kept their meaning", "Median log10 p"]
    columns += ["That of other schemes' texts"]
    return Table(f"The attack {name}", columns, rows)
