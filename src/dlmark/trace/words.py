"""A text as words and signs, with its formatting left out.

Logs hold hashes of these pieces, so any change here makes old answers read as changed.
"""

import re
import unicodedata
from enum import IntEnum
from functools import cache
from typing import NamedTuple


class Kind(IntEnum):
    MARKER = 0  # a sign that may be formatting, as a bullet is, and so may come and go
    SIGN = 1
    WORD = 2
    TERM = 3  # a word that says what the text is about


class Piece(NamedTuple):
    form: str
    kind: Kind
    start: int
    end: int


_INVISIBLE = r"\u00ad\u034f\u061c\u180e\u200b-\u200f\u202a-\u202e\u2060-\u2069\ufe00-\ufe0f\ufeff"
_QUOTES = r"\"'`\u00ab\u00bb\u2018-\u201f\u2039\u203a"
# These scripts put no spaces between words, so each letter stands for a part of one.
_SYLLABIC = (
    r"\u2e80-\u2fd5\u3041-\u30fa\u3400-\u9fff\uf900-\ufaff\uff66-\uff9d"
    r"\U00020000-\U0003ffff"
)
_UNSPACED = r"\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff"
_BULLETS = frozenset("-*+\u00b7\u2022\u2023\u2043\u25a0\u25aa\u25cf\u25e6\uf0b7")
_ALWAYS_MARKERS = frozenset(["#", "|", "---", "\\", *_BULLETS - set("-*+\u00b7")])
_SIGNS = {"--": "-", "\u2026": "...", **dict.fromkeys("\u2010\u2011\u2012\u2013\u2014\u2212", "-")}
# Cyrillic and Greek letters that pass for Latin ones, in either case.
_TWINS = str.maketrans(
    "\u0430\u0432\u0435\u043a\u043c\u043d\u043e\u0440\u0441\u0442\u0443\u0445\u0455\u0456\u0458"
    "\u03b1\u03b2\u03b5\u03b9\u03ba\u03bf\u03c1\u03c4\u03c7\u2018\u2019\u02bc",
    "abekmhopctyxsijabeikoptx'''",
)
_LONGEST_WORD = 256  # to normalise: a pile of accents takes quadratic time
_JOINTS = re.compile(rf"[-\u2010\u2011\s>{_INVISIBLE}]")
_BEFORE_A_MARKER = re.compile(r"(?:^|[\r\n\u2028\u2029])(?:[^\S\r\n]|[#*+>|_-]){0,40}\Z")
_LINE_END = re.compile(r"[ \t]*(?:[\r\n]|\Z)")
_IS_SYLLABIC, _IS_UNSPACED = re.compile(f"[{_SYLLABIC}]").match, re.compile(f"[{_UNSPACED}]").match
_EVERYDAY = frozenset(
    """about after also been before being between both could does each even from have here into it's
    just like make many might more most much must only other over same should some such than that
    their them then there these they this those very well were what when where which while will with
    would your you're don't""".split()  # noqa: SIM905
)


@cache
def _pattern() -> re.Pattern[str]:
    marks = "".join(
        character
        for character in map(chr, range(0x300, 0x3100))
        if unicodedata.category(character)[0] == "M"
    )
    letter, attached = rf"[^\W_{_SYLLABIC}{_UNSPACED}]", rf"[{marks}{_INVISIBLE}\uff9e\uff9f]"
    hyphen = r"(?<!\d)[-\u00ad\u2010\u2011](?:[ \t]*\r?\n[ \t>]*)?(?!\d)"
    return re.compile(
        r"(?P<number>(?<![^\W_])(?<![.,])[0-9]{1,2}[.)](?![0-9]))"
        rf"|(?P<word>{letter}++(?:(?:{hyphen}|['\u2019]){letter}++|{attached}{letter}*+)*+"
        rf"|[{_SYLLABIC}{_UNSPACED}]{attached}*)"
        r"|(?P<fence>```[a-z+#]{1,12})|(?P<rule>-{3,}|={4,})"
        r"|(?P<sign>--|\.\.\.|(?<!\S)\*(?!\S)|(?<=[^\W_])\*\*?(?=[^\W_])"
        rf"|[^\s*_{_QUOTES}{_INVISIBLE}\0-\x1f])"
    )


def pieces_of(text: str) -> list[Piece]:
    return [_piece(match, text) for match in _pattern().finditer(text)]


def words_of(text: str) -> list[str]:
    """The forms of the words alone, which is quicker."""
    return [_form(word) for _, word, *_ in _pattern().findall(text) if word]


def weight_of(form: str) -> float:
    """How much of a word this is."""
    return 1 if form.isascii() else 0.5 if _IS_SYLLABIC(form) else 0.2 if _IS_UNSPACED(form) else 1


def _piece(match: re.Match[str], text: str) -> Piece:
    written, (start, end) = match[0], match.span()
    if match.lastgroup == "word":
        form = _form(written)
        is_term = form not in _EVERYDAY if len(form) > 3 else form >= "\u3400"
        return Piece(form, Kind.TERM if is_term else Kind.WORD, start, end)
    if match.lastgroup == "rule":
        return Piece("---", Kind.MARKER, start, end)
    form = _SIGNS.get(written) or unicodedata.normalize("NFKC", written)
    if match.lastgroup == "fence":
        is_marker = bool(_LINE_END.match(text, end))
    else:
        may_open_a_line = match.lastgroup == "number" or form == ">" or form in _BULLETS
        is_marker = form in _ALWAYS_MARKERS or (
            may_open_a_line
            and (form == ">" or text[end : end + 1].isspace())
            and bool(_BEFORE_A_MARKER.search(text, max(0, start - 42), start))
        )
    return Piece(form, Kind.MARKER if is_marker else Kind.SIGN, start, end)


def _form(word: str) -> str:
    """Without hyphens, since one that a line break has brought looks like any other."""
    if word.isascii() and word.isalnum():
        return word.lower()
    joined = _JOINTS.sub("", word)
    plain = unicodedata.normalize("NFKC", joined) if len(joined) <= _LONGEST_WORD else joined
    return plain.casefold().translate(_TWINS)
