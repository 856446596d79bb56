"""A token as the schemes see it: its text without case or formatting. docs/format.md freezes it."""

import hashlib
import re
import unicodedata

NO_LABEL = 0
MOST_WEIGHT = 5  # no rule asks for more

_FORMATTING = re.compile("[\\s\"'`*_#>~|\u00ab\u00bb\u2018-\u201f\u200b-\u200d\u2060\ufeff]")
# By ranges of code points, which no version of Unicode moves.
_WEIGHTS = (
    (1, re.compile("[a-z\u00df-\u00f6\u00f8-\u024f\u1e00-\u1eff]")),
    (2, re.compile("[\u0370-\u1dff\u1f00-\u1fff\u3041-\u30ff\ufffd]")),
    (3, re.compile("[\u3400-\u9fff\uac00-\ud7a3\U00020000-\U0003ffff]")),
)


def plain_text(token: int, text: str) -> str:
    if "\ufffd" in text:  # part of a character, which has no text of its own
        return f"\ufffd{token}"
    return _FORMATTING.sub("", unicodedata.normalize("NFKC", text).casefold())


def label_of(plain: str) -> int:
    if not plain:
        return NO_LABEL
    return int.from_bytes(hashlib.sha256(plain.encode()).digest()[:8], "little") | 1


def weight_of(plain: str) -> int:
    """About how many Latin letters it is worth. Digits and punctuation are worth none."""
    if plain.isascii() and plain.isalpha():
        return min(len(plain), MOST_WEIGHT)
    return min(sum(each * len(letters.findall(plain)) for each, letters in _WEIGHTS), MOST_WEIGHT)
