"""Moving the edges of passages to whole words. They are estimates, so nothing is lost by it."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from dlmark.detection.result import Span

_LONGEST_WORD = 40  # a longer run is in a script without spaces, or is no word
_UNSPACED = "\u0e00-\u109f\u1780-\u17ff\u3000-\u30ff\u3400-\u9fff\uff00-\uffef"
_LETTER = rf"(?:[^\W{_UNSPACED}]|[\u0300-\u036f\u0900-\u0963\u0980-\u0dff])"
_JOINER = "['\u2019-]"
_WORD_SO_FAR = re.compile(rf"(?<![^\s{_UNSPACED}])[^\s{_UNSPACED}]{{1,{_LONGEST_WORD}}}\Z")
_LETTERS_SO_FAR = re.compile(rf"{_LETTER}+\Z")
_REST_OF_WORD = re.compile(
    rf"(?:(?<={_LETTER})|(?<={_LETTER}{_JOINER}))(?:{_JOINER}?{_LETTER}){{0,{_LONGEST_WORD}}}"
)
_BETWEEN_WORDS = re.compile(rf"[^\w\s]{{0,{_LONGEST_WORD}}}\s*")


def at_whole_words(text: str, spans: Sequence[Span]) -> Iterator[Span]:
    """In order, and without overlap. A word that two passages share goes to the first."""
    reached = 0
    for span in spans:
        before = max(0, span.start - _LONGEST_WORD), span.start
        word = _WORD_SO_FAR.search(text, *before) or _LETTERS_SO_FAR.search(text, *before)
        start = word.start() if word else span.start
        if start < reached:
            start = _end_of(_BETWEEN_WORDS, text, reached)
        if start < (end := _end_of(_REST_OF_WORD, text, span.end)):
            reached = end
            yield replace(span, start=start, end=end)


def _end_of(pattern: re.Pattern[str], text: str, start: int) -> int:
    return match.end() if (match := pattern.match(text, start)) else start
