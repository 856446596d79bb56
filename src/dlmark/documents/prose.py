"""Telling words from names, numbers and checksums."""

import re
from itertools import islice

_LEAST_PROSE_BYTES = 100  # about 25 tokens in any script; a shorter text is too short to judge
_FEWEST_WORDS = 4
# The start of a word, or three characters of a script that has no spaces.
_WORD = re.compile(
    r"[\u0e00-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]{3}|(?<!\S)[\"'(*]{0,2}[^\W\d_]"
)


def is_phrase(text: str) -> bool:
    return len(list(islice(_WORD.finditer(text), _FEWEST_WORDS))) == _FEWEST_WORDS


def is_prose(text: str) -> bool:
    size = len(text[:_LEAST_PROSE_BYTES].encode(errors="replace"))
    return size >= _LEAST_PROSE_BYTES and is_phrase(text)
