"""What people do to a text: edits that change its words, and reformatting that keeps them."""

import re
import textwrap
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

Rng = np.random.Generator
Edit = Callable[[str, Rng, Sequence[str]], str]  # the last is a pool of words to put in

_END, _START = "[a-z)\u03ac-\u03ce\u0430-\u045f]{2}[.!?]", '["A-Z\u0386-\u03a9\u0400-\u042f]'
_SENTENCE_END = re.compile(rf'(?:(?<={_END})|(?<={_END}"))\s+(?={_START})')
_LATIN, _CYRILLIC = (
    "aceopxyABCEHKMOPTX",
    "\u0430\u0441\u0435\u043e\u0440\u0445\u0443\u0410\u0412\u0421\u0415\u041d\u041a\u041c\u041e\u0420\u0422\u0425",
)


def edit_words(
    text: str, rng: Rng, pool: Sequence[str], *, share: float, kinds: Sequence[str]
) -> str:
    """Delete, replace or insert after exactly that share of the words."""
    words = text.split(" ")
    for index in rng.choice(len(words), round(share * len(words)), replace=False):
        other = pool[int(rng.integers(len(pool)))]
        outcomes = {"delete": "", "replace": other, "insert": f"{words[index]} {other}"}
        words[index] = outcomes[kinds[int(rng.integers(len(kinds)))]]
    return " ".join(filter(None, words))


def sentences(text: str) -> list[str]:
    parts = (part.strip() for line in text.splitlines() for part in _SENTENCE_END.split(line))
    return list(filter(None, parts))


def shuffle_sentences(text: str, rng: Rng, _pool: Sequence[str]) -> str:
    parts = sentences(text)
    return " ".join(parts[index] for index in rng.permutation(len(parts)))


def cut_start(text: str, _rng: Rng, _pool: Sequence[str], *, share: float) -> str:
    words = text.split(" ")
    return " ".join(words[round(share * len(words)) :])


EDITS: dict[str, Edit] = {
    "untouched": lambda text, _rng, _pool: text,
    "10% mixed": partial(edit_words, share=0.1, kinds=("delete", "replace", "insert")),
    "30% deleted": partial(edit_words, share=0.3, kinds=("delete",)),
    "30% replaced": partial(edit_words, share=0.3, kinds=("replace",)),
    "sentences shuffled": shuffle_sentences,
    "first half cut": partial(cut_start, share=0.5),
}


def _wrap(text: str, newline: str = "\n", prefix: str = "") -> str:
    lines = (line for part in text.splitlines() for line in textwrap.wrap(part, 60) or [""])
    return newline.join(prefix + line for line in lines)


def _every_fourth_word(text: str, template: str) -> str:
    words = text.split(" ")
    words[::4] = map(template.format, words[::4])
    return " ".join(words)


def _curl(text: str) -> str:
    opened = re.sub(r'(?<!\S)"', "\u201c", re.sub(r"(?<!\S)'", "\u2018", text))
    return opened.replace('"', "\u201d").replace("'", "\u2019")


def _swap_lookalikes(text: str) -> str:
    is_russian = len(re.findall("[\u0400-\u04ff]", text)) > len(text) / 2
    return text.translate(
        str.maketrans(*((_CYRILLIC, _LATIN) if is_russian else (_LATIN, _CYRILLIC)))
    )


REFORMATS: dict[str, Callable[[str], str]] = {
    "CRLF": lambda text: text.replace(". ", ".\n").replace("\n", "\r\n"),
    "hard wrapping": _wrap,
    "curly quotes": _curl,
    "no-break spaces": lambda text: text.replace(" ", "\u00a0"),
    "zero-width characters": lambda text: re.sub(r"(\w\w)", "\\1\u200b", text),
    "look-alike letters": _swap_lookalikes,
    "upper case": str.upper,
    "lower case": str.lower,
    "title case": str.title,
    "Markdown added": lambda text: "# " + _every_fourth_word(text, "**{}**").replace(". ", ".\n- "),
    "Markdown stripped": lambda text: re.sub(r"[*_`#]|(?m:^ *[->] )", "", text),
    "quote marks added": lambda text: _every_fourth_word(text, '"{}"'),
    "quote marks stripped": lambda text: re.sub("[\"'\u2018-\u201d]", "", text),
    "quoted in an email": partial(_wrap, newline="\r\n", prefix="> "),
}
