"""Edits that take a model: replacing words in context, and paraphrase."""

from collections.abc import Iterator

import numpy as np
import torch

from dlmark.bench.context import Bench
from dlmark.bench.edits import sentences
from dlmark.bench.journal import Record
from dlmark.generation.generate import generate

_PASSES = 3  # so that most of a word's context is there when it is replaced
_SENTENCES_AT_ONCE = 3
_REQUEST = (
    "Rewrite this text in different words. Keep its meaning, and reply with the new text only.\n\n"
)


def replaced_in_context(bench: Bench, texts: list[str], share: float) -> list[str]:
    """That share of the words, each replaced by the editor's likeliest other word."""

    def make(done: int) -> Iterator[Record]:
        for number, text in enumerate(texts[done:], done):
            words = text.split()
            chosen = bench.rng(f"context {number}").permutation(len(words))[
                : round(share * len(words))
            ]
            for group in np.array_split(chosen, _PASSES):
                _replace(bench, words, sorted(group.tolist()))
            yield {"text": " ".join(words)}

    records = bench.remembered(
        "replacing in context", [bench.editor, share, texts], len(texts), make
    )
    return [record["text"] for record in records]


@torch.no_grad()
def _replace(bench: Bench, words: list[str], places: list[int]) -> None:
    editor = bench.model(bench.editor)
    masked = " ".join(
        editor.tokenizer.mask_token if place in places else word for place, word in enumerate(words)
    )
    inputs = editor.tokenizer(masked, return_tensors="pt", truncation=True).to(editor.device)
    logits = editor.module(**inputs).logits[inputs["input_ids"] == editor.mask_id]
    for place, tokens in zip(places, logits.topk(20).indices.tolist(), strict=False):
        core = words[place].strip(".,;:!?")
        options = (editor.decode([token]).strip() for token in tokens)
        other = next(
            (word for word in options if word.isalpha() and word.lower() != core.lower()), core
        )
        words[place] = words[place].replace(core, other, 1)


def paraphrased(bench: Bench, texts: list[str]) -> list[str]:
    def make(done: int) -> Iterator[Record]:
        for first in range(done, len(texts), 8):
            groups = [_chunks(text) for text in texts[first : first + 8]]
            prompts = [_REQUEST + chunk for chunks in groups for chunk in chunks]
            outputs = iter(
                generate(
                    bench.model(bench.baseline),
                    prompts,
                    length=96,
                    seed=bench.seed,
                    batch_size=bench.batch_size,
                )
            )
            yield from ({"text": " ".join(next(outputs).text for _ in chunks)} for chunks in groups)

    return [
        record["text"]
        for record in bench.remembered("paraphrasing", [bench.baseline, texts], len(texts), make)
    ]


def _chunks(text: str) -> list[str]:
    parts = sentences(text)
    return [
        " ".join(parts[start : start + _SENTENCES_AT_ONCE])
        for start in range(0, len(parts), _SENTENCES_AT_ONCE)
    ]
