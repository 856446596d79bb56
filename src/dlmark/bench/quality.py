"""How good a text is: its perplexity under a judge, and how much it repeats itself."""

from collections.abc import Iterator, Sequence

import torch

from dlmark.bench import journal
from dlmark.bench.context import Arm, Bench
from dlmark.bench.results import Cell, mean

COLUMNS = ["Texts", "Log perplexity", "Repetition", "Tokens"]
METHOD = (
    "Log perplexity is the judge's mean loss on an output alone, averaged over all outputs that "
    "have a token. Repetition is the share of an output's word triples that occurred earlier in it."
)


def log_perplexities(bench: Bench, texts: Sequence[str]) -> list[float | None]:
    """None for an empty text, which has none."""
    path = bench.path("work", "perplexity", bench.judge)
    known = {record["text"]: record["loss"] for record in journal.read(path)}

    def judge(missing: list[str]) -> Iterator[journal.Record]:
        model = bench.model(bench.judge)
        start = model.plain_ids("")
        with bench.progress("judging") as advance:
            for number, text in enumerate(missing, 1):
                ids = torch.tensor(
                    [(start + model.encode(text))[: model.context_length]], device=model.device
                )
                with torch.no_grad():
                    known[text] = float(model.module(ids, labels=ids).loss)
                yield {"text": text, "loss": known[text]}
                advance(number / len(missing))

    if missing := [text for text in dict.fromkeys(texts) if text and text not in known]:
        journal.append(path, judge(missing))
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
