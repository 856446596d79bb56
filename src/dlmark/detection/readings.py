"""The ways to read a text that may have been reformatted.

Which readings a text gets depends on the text alone, never on the key, and each is paid for in
the p-value. The text as it stands is always one of them.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from dlmark.core.arrays import Ints
from dlmark.detection import lookalikes
from dlmark.detection.wrappers import DROP, drop, unwrapped

_CJK = "\u3000-\u30ff\u3400-\u9fff\uff00-\uffef"
_HANGUL_TAILS = "\u1160-\u11ff"  # the vowels and last consonants of decomposed syllables

# Damage inside a word costs several cells, and a mark between words often none.
_CHARACTERS_PER_BROKEN_WORD = 400
_CHARACTERS_PER_MARK = 50
_MOST_UPPER_CASE = 0.1
_MOST_MARKUP, _MARKUP_OF_A_PASSAGE = 0.05, 40  # a share, and a number of characters
_INVISIBLE = re.compile(f"[{lookalikes.INVISIBLE}\0]+")
_BREAKS_WORDS = re.compile(
    f"[{lookalikes.INVISIBLE}{lookalikes.ODD_SPACES}{lookalikes.SHAPES}"
    "\u0250-\u0362\uff21-\uff3a\uff41-\uff5a\U0001d400-\U0001d7ff]"
)
_MIXED_ALPHABETS = re.compile(f"[{lookalikes.TWIN_ALPHABETS}](?:[A-Za-z]|(?<=[A-Za-z].))")
_MARKS = b'\n\r\t*_`#>"[\xe2\xc2'  # the last two begin curly quotes and guillemets in UTF-8
_CAPITALS = bytes(range(ord("A"), ord("Z") + 1))
_ORDINARY = bytes(range(ord(" "), ord("~") + 1)) + b"\n"  # each is its own plain form


def _keep_first(match: re.Match[str]) -> str:
    return match[0][0].ljust(len(match[0]), DROP)


def _compose(match: re.Match[str]) -> str:
    composed = unicodedata.normalize("NFC", match[0])
    return composed.ljust(len(match[0]), DROP) if len(composed) <= len(match[0]) else match[0]


# Every rule keeps the length of the text. It is tried only on a text with one of its signs, and
# begins with a plain character where it can, which makes the search ten times as fast.
_LINE_RULES: list[tuple[str, re.Pattern[str], Callable[[re.Match[str]], str]]] = [
    ("\x1b", re.compile(r"\x1b\[[0-9;:]*[mK]"), drop),  # a terminal's colours
    (
        "]",
        re.compile(r"\]\([^()\s]{0,2000}\)|!?\[(?=[^\[\]]{1,300}\]\()"),
        drop,
    ),  # a link's target
    ("\n", re.compile(r"\n(?=[-+# >])[ >]*(?:#{1,6} |[-+] )?"), _keep_first),  # quoting, a bullet
]
_MARKUP = '*_`~"\u00ab\u00bb\u201c\u201d\u201e\u201f'
_SINGLE_QUOTES = re.compile(r"'(?:(?<![^\s\0]')|(?!\w))")  # and not apostrophes
_WRAPPED_WITHOUT_SPACES = re.compile(f"[\r\n\0](?<=[{_CJK}][\r\n\0])[\r\n\0]*(?=[{_CJK}])")
_SPACES = re.compile(" \0* [ \0]*")


@dataclass(frozen=True)
class Reading:
    text: str
    original: str | None = field(default=None, repr=False)  # what it is a tidied form of
    is_for_passages: bool = False  # too like another reading to matter to the whole text

    @cached_property
    def origins(self) -> Ints | None:
        """For each character, its offset in the original."""
        return None if self.original is None else _origins(self.original)

    def original_span(self, start: int, end: int) -> tuple[int, int]:
        if self.origins is None:
            return start, end
        return int(self.origins[start]), int(self.origins[max(start, end - 1)]) + 1


def readings(text: str, *, thorough: bool, passages: bool = False) -> list[Reading]:
    """The distinct readings. Unless `thorough`, slight damage is not worth a second one.

    With `passages`, those are added that only a part of the text may need.
    """
    encoded = text.encode(errors="replace")
    shouts = _capitals(text, encoded) > _MOST_UPPER_CASE * len(text)
    found = [Reading(text)]
    is_needed = thorough or shouts or _is_damaged(text, encoded)
    if is_needed or passages:
        tidied = _tidied(text)
        found.append(Reading(tidied, text, not is_needed))
        # In a long document, one upper-cased passage does not show in the share of capitals.
        if shouts or (passages and _has_upper_case_stretch(tidied)):
            # U+0130 is the one letter whose lower case is longer.
            found.append(Reading(tidied.replace("\u0130", "I").lower(), text, not shouts))
    if (inner := unwrapped(text)) != text:
        markup = inner.count(DROP)
        is_needed = thorough or markup > _MOST_MARKUP * len(text)
        if (is_needed or (passages and markup >= _MARKUP_OF_A_PASSAGE)) and (
            tidied := _tidied(inner)
        ):
            found.append(Reading(tidied, inner, not is_needed))
    return list({reading.text: reading for reading in reversed(found)}.values())[::-1]


def as_seen(text: str) -> str:
    """Without markup and invisible characters, such as those of a C2PA manifest."""
    return _INVISIBLE.sub("", unwrapped(text))


def _tidied(text: str) -> str:
    return _marked_up(text.replace(DROP, ""))[0].replace(DROP, "")


def _capitals(text: str, encoded: bytes) -> int:
    return _ascii_capitals(encoded) if len(encoded) < 1.1 * len(text) else _all_capitals(text)


def _ascii_capitals(encoded: bytes) -> int:
    return len(encoded) - len(encoded.translate(None, _CAPITALS))


def _all_capitals(text: str) -> int:
    encoded = text.encode(errors="surrogatepass")
    return _ascii_capitals(encoded) + sum(map(str.isupper, _unusual(encoded)))


def _unusual(encoded: bytes) -> str:
    """Most of most texts is ordinary, and is counted far faster as bytes."""
    return encoded.translate(None, _ORDINARY).decode(errors="surrogatepass")


def _has_upper_case_stretch(text: str, width: int = 400) -> bool:
    stretches = (text[start : start + width] for start in range(0, len(text), width))
    return any(_all_capitals(stretch) > 0.14 * width for stretch in stretches)


def _is_damaged(text: str, encoded: bytes) -> bool:
    marks = len(encoded) - len(encoded.translate(None, _MARKS)) + encoded.count(b"  ")
    if marks * _CHARACTERS_PER_MARK > len(text):
        return True
    if text.isascii():
        return False
    if not unicodedata.is_normalized("NFC", text):
        return True
    broken = len(_BREAKS_WORDS.findall(text)) + len(_MIXED_ALPHABETS.findall(text))
    return broken * _CHARACTERS_PER_BROKEN_WORD > len(text)


def _marked_up(text: str) -> tuple[str, dict[int, str]]:
    """The tidied text with its deletions still in place, and the forms that changed its length."""
    forms: dict[int, str] = {}
    is_ascii = text.isascii()
    if is_ascii:
        text = text.replace("\t", " ")
    else:
        text, forms = _plain_characters(text)
    text = "\n" + text  # so that the first line begins like any other
    for sign, pattern, replace in _LINE_RULES:
        if sign in text:
            text = pattern.sub(replace, text)
    text = text[1:]
    for mark in _MARKUP:
        text = text.replace(mark, DROP)
    text = _SINGLE_QUOTES.sub(DROP, text)
    if not is_ascii:
        text = _WRAPPED_WITHOUT_SPACES.sub(drop, text)
    return _SPACES.sub(_keep_first, text.replace("\r", " ").replace("\n", " ")), forms


def _plain_characters(text: str) -> tuple[str, dict[int, str]]:
    encoded = text.encode(errors="surrogatepass")
    counts = Counter(_unusual(encoded))
    script = lookalikes.main_script(counts, encoded)
    forms = {
        ord(character): form
        for character in counts
        if (form := lookalikes.plain_form(character, script)) != character
    }
    if forms:  # `translate` would look up every character, and few of them change
        changed = re.escape("".join(map(chr, sorted(forms))))
        text = re.sub(f"[{changed}]", lambda match: forms[ord(match[0])], text)
    if script == "cyrillic":
        text = lookalikes.restore_cyrillic(text)
    if not unicodedata.is_normalized("NFC", text):
        marks = (mark for mark in set(text) if unicodedata.category(mark)[0] == "M")
        text = re.sub(f".[{_HANGUL_TAILS}{''.join(sorted(marks))}]{{1,8}}", _compose, text)
    return text, forms


def _origins(text: str) -> Ints:
    origins, text = np.flatnonzero(_is_kept(text)), text.replace(DROP, "")
    marked_up, forms = _marked_up(text)
    if forms:
        lengths = {ord(character): len(forms.get(ord(character), " ")) for character in set(text)}
        origins = np.repeat(origins, np.frombuffer(text.translate(lengths).encode(), np.uint8))
    kept: Ints = origins[_is_kept(marked_up)]
    return kept


def _is_kept(text: str) -> NDArray[np.bool_]:
    return np.frombuffer(text.encode("utf-32-le", "surrogatepass"), dtype="<u4").astype(bool)
