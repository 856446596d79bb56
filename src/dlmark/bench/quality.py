"""How good a text is: its perplexity under a judge, and how much it repeats itself."""

import math
from collections.abc import Iterable, Iterator, Sequence
from statistics import fmean
from typing import Any

from dlmark.bench import journal
from dlmark.bench.context import Arm, Bench
from dlmark.bench.results import Cell, Estimate, mean
from dlmark.generation.perplexity import losses

COLUMNS = ["Texts", "Log perplexity", "Repetition", "Tokens"]
METHOD = (
    "Log perplexity is the judge's mean loss on an output alone, averaged over all outputs that "
    "have a token. Repetition is the share of an output's word triples that occurred earlier in it."
)
GAP = "The gap is the mean log probability by which a token lies below the model's best."
_TENTH = round(math.log(10), 4)  # as gaps are stored


def gap(samples: Iterable[journal.Record]) -> Estimate:
    return mean(fmean(sample["gaps"]) for sample in samples if sample["gaps"])


def under_a_tenth(samples: Iterable[journal.Record]) -> str:
    """How many tokens had under a tenth of the probability of the model's best."""
    gaps = [one for sample in samples for one in sample["gaps"]]
    return f"{sum(one > _TENTH for one in gaps):,} of {len(gaps):,}"


def log_perplexities(bench: Bench, texts: Sequence[str]) -> list[float | None]:
    """None for an empty text, which has none."""
    return [record and record["loss"] for record in _judged(bench, bench.judge, texts)]


def rises(
    bench: Bench, judge: str, texts: Sequence[str], unmarked: Sequence[str]
) -> tuple[Estimate, Estimate]:
    """In log perplexity, prompt by prompt: without the tokens that repeat a trigram, and raw."""
    marked, plain = (_judged(bench, judge, some[: len(texts)]) for some in (texts, unmarked))
    pairs = [(ours, base) for ours, base in zip(marked, plain, strict=True) if ours and base]
    fresh, raw = (
        mean(ours[loss] - base[loss] for ours, base in pairs) for loss in ("fresh", "loss")
    )
    return fresh, raw


def _judged(bench: Bench, judge: str, texts: Sequence[str]) -> list[Any]:
    path = bench.path("work", "perplexity", judge)
    known = {record["text"]: record for record in journal.read(path) if "fresh" in record}

    def records(missing: list[str]) -> Iterator[journal.Record]:
        with bench.progress("judging") as advance:
            for number, text in enumerate(missing, 1):
                known[text] = {"text": text, **losses(bench.model(judge), text)}
                yield known[text]
                advance(number / len(missing))

    if missing := [text for text in dict.fromkeys(texts) if text and text not in known]:
        journal.append(path, records(missing))
    return [known.get(text) for text in texts]


def triples(text: str) -> list[tuple[str, ...]]:
    words = text.lower().split()
    return list(zip(words, words[1:], words[2:], strict=False))


def repetition(text: str) -> float:
    all_triples = triples(text)
    return 1 - len(set(all_triples)) / len(all_triples) if all_triples else 0.0


def cells(bench: Bench, arm: Arm, count: int) -> list[Cell]:
    """The values of COLUMNS."""
    samples = bench.samples(arm, count)
    texts = [sample["text"] for sample in samples]
    return [
        count,
        mean(loss for loss in log_perplexities(bench, texts) if loss is not None),
        f"{100 * mean(map(repetition, texts)).value:.1f}%",
        round(mean(len(sample["token_ids"]) for sample in samples).value),
    ]
