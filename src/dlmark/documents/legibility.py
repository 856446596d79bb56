"""Noticing when what was extracted is not the text that a reader sees."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from dlmark.detection.wrappers import as_text, base64_blocks
from dlmark.documents import formats
from dlmark.documents.base import Extract, Gap

GIBBERISH, RUN_TOGETHER, SPELLED_OUT = "gibberish", "words run together", "words spelled out"
FEWEST_CHARACTERS = 100  # a stamp, a caption or a number has less; so has what cannot be judged
LEAST_PICTURE_BYTES = 2048  # of a picture that could show a text

_WINDOW, _LEAST_WINDOW = 300, 60
_USUAL_SPACES = (0.06, 0.4)
_NO_CHARACTER = re.compile("[\1-\x08\x0e-\x1a\x1c-\x1f\x7f-\x9f\ue000-\uf8ff\ufffd]")
_GLYPH_NAME = re.compile(r"\(cid:[0-9]+\)|/(?:[a-zA-Z]{1,5}[0-9A-F]{1,4}(?=/[a-zA-Z]{1,5}[0-9]))")
_ESCAPES = re.compile(r"\\u[0-9a-fA-F]{4}")  # of JSON that was read as plain text
# UTF-8 that was taken for a Western code page.
_MISREAD = re.compile(
    "[\xc2-\xef][\x80-\xbf\u0152-\u0192\u02c6\u02dc\u2013-\u203a\u20ac\u2122]{1,2}"
)
# Of Latin, Greek and Cyrillic. Many other scripts have no spaces to lose.
_LONG_WORD = re.compile("[a-z\xdf-\xff\u0100-\u017f\u03ac-\u03ce\u0430-\u045f]{20,}")
_FEWEST_LETTERS = 12  # distinct ones, which a gene or a table of grades does not have


def with_gaps(found: Extract) -> Extract:
    """Names the pictures or parts that hardly any text stands beside."""
    if found.bulky and len(found.text) < FEWEST_CHARACTERS * (1 + found.bulky):
        gap = Gap(
            "the body (hardly any text beside a picture, a script or an embedded file; "
            "run OCR, or save what is shown as text)"
        )
        return replace(found, unread=(gap, *found.unread))
    return found


def gaps_in(text: str) -> tuple[Gap, ...]:
    gaps = []
    if found := next(faults(text), None):
        start, fault = found
        gaps.append(Gap(f"text from character {start:,} ({fault}; copy it from the original)"))
    for block, data in base64_blocks(text):
        if not as_text(data) and formats.holds_documents(data):
            gaps.append(Gap(f"a file from character {block.start():,} (Base64; decode it first)"))
            break
    return tuple(gaps)


def faults(text: str) -> Iterator[tuple[int, str]]:
    """Where each illegible stretch begins, and what is wrong with it."""
    is_plain = text.isascii() and text.replace("\n", "").isprintable() and "\\u" not in text
    for start in range(0, len(text) if len(text) >= _LEAST_WINDOW else 0, _WINDOW):
        start = max(0, min(start, len(text) - _WINDOW))
        window = text[start : start + _WINDOW]
        spaces = (window.count(" ") + window.count("\n")) / len(window)
        is_usual = _USUAL_SPACES[0] < spaces < _USUAL_SPACES[1]
        if not (is_plain and is_usual) and (fault := _fault_of(window, is_usual)):
            yield start, fault


def _fault_of(window: str, has_usual_spaces: bool) -> str | None:
    def share(pattern: re.Pattern[str]) -> float:
        return sum(map(len, pattern.findall(window))) / len(window)

    if share(_NO_CHARACTER) > 0.12 or share(_MISREAD) > 0.5 or share(_ESCAPES) > 0.5:
        return GIBBERISH
    if has_usual_spaces:
        return None
    if share(_GLYPH_NAME) > 0.5:
        return GIBBERISH
    runs = "".join(_LONG_WORD.findall(window))
    if len(runs) > 0.5 * len(window) and _is_like_words(runs):
        return RUN_TOGETHER
    words = window.split()
    letters = "".join(word for word in words if len(word) == 1 and word.isalpha())
    if len(letters) > 0.8 * len(words) and len(letters) >= 30 and _is_like_words(letters):
        return SPELLED_OUT
    return None


def _is_like_words(letters: str) -> bool:
    """A language repeats some letters often, which an alphabet does not."""
    counts = Counter(letters.lower())
    is_uneven = 1.5 * len(letters) < len(counts) * max(counts.values())
    return len(counts) >= _FEWEST_LETTERS and is_uneven


def is_scrambled(text: str) -> bool:
    """Whether a font has put other ASCII characters in the place of letters."""
    signs = "".join(text.split())
    if len(signs) < FEWEST_CHARACTERS:
        return False
    if len(re.findall("[!\"#$%&'()*+]", signs)) > 0.45 * len(signs):
        return True
    letters = "".join(re.findall("[A-Za-z]{3,}", text)).lower()
    return len(letters) > 0.6 * len(signs) and sum(map(letters.count, "aeiouy")) < 0.2 * len(
        letters
    )
