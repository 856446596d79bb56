"""Everyday tasks whose answers a mark must not change, made from human texts."""

import re
from collections.abc import Iterator, Sequence

from dlmark.bench.edits import sentences
from dlmark.core.arrays import Rng

_TYPOS = 4
_ESSAY = "\n\nAnswer with a detailed essay of at least 500 words."


def openings(texts: Sequence[str], words: int) -> Iterator[str]:
    """Each text's first sentences, if they come to about so many words."""
    for text in texts:
        taken: list[str] = []
        for sentence in sentences(" ".join(text.split())):
            taken += sentence.split()
            if len(taken) >= 0.85 * words:
                if len(taken) <= 1.25 * words:
                    yield " ".join(taken)
                break


def with_typos(text: str, rng: Rng) -> str:
    """In a few words, two neighbouring letters change places."""
    words = text.split()
    long = [at for at, word in enumerate(words) if re.fullmatch("[a-z]{5,}", word)]
    for at in rng.permutation(long)[:_TYPOS]:
        word, place = words[at], rng.integers(1, len(words[at]) - 2)
        words[at] = word[:place] + word[place + 1] + word[place] + word[place + 2 :]
    return " ".join(words)


def copying(texts: Sequence[str], rng: Rng) -> dict[str, list[str]]:
    """Prompts, by task."""
    paragraphs = list(openings(texts, 60))
    return {
        "Proofreading": [
            f"Fix the typos and change nothing else.\n\n{with_typos(text, rng)}"
            for text in paragraphs
        ],
        "Extraction": [
            f"{text}\n\nExtract the names of all people, places and organisations from this text. "
            "Give only the list."
            for text in paragraphs
        ],
        "Exact repetition": [
            f"Repeat this text exactly, word for word.\n\n{text}" for text in paragraphs
        ],
    }


def summary(source: str) -> str:
    return f"{source}\n\nSummarise this text in three sentences, in your own words."


def essay(prompt: str) -> str:
    return prompt + _ESSAY
