"""Marked and unmarked answers side by side, for the operator to read."""

import json
import re
from collections.abc import Sequence
from difflib import SequenceMatcher
from pathlib import Path

from dlmark import __version__
from dlmark.bench.audit.subject import Answer
from dlmark.core.files import write_whole
from dlmark.documents.pages import template

Side = list[tuple[str, bool]]  # stretches of a text, and whether the other text lacks each


def write_pairs(out: Path, answers: Sequence[Answer]) -> Path:
    pairs = [
        {
            "source": answer.source,
            "prompt": _shown(answer.prompt),
            "verdict": answer.result.verdict + ", unchanged" * (answer.text == answer.plain),
            "sides": differences(answer.plain, answer.text),
        }
        for answer in answers
    ]
    path = out / "private" / "answers.html"
    write_whole(path, template("answers.html").render(pairs=pairs, version=__version__))
    return path


def differences(one: str, other: str) -> tuple[Side, Side]:
    left, right = (re.findall(r"\s*\S+|\s+", text) for text in (one, other))
    changes = SequenceMatcher(None, left, right, autojunk=False).get_opcodes()
    return (
        [("".join(left[low:high]), kind != "equal") for kind, low, high, _, _ in changes],
        [("".join(right[low:high]), kind != "equal") for kind, _, _, low, high in changes],
    )


def _shown(prompt: object) -> str:
    return prompt if isinstance(prompt, str) else json.dumps(prompt, indent=1, ensure_ascii=False)
