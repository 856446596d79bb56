"""Undoing characters that look like others, or like nothing."""

import re
import unicodedata
from functools import cache, lru_cache

INVISIBLE = (
    "\u00ad\u034f\u061c\u180e\u200b-\u200f\u202a-\u202e\u2060-\u2069\ufe00-\ufe0f\ufeff"
    "\U000e0000-\U000e01ef"
)
# Other codes for the same glyphs, as PDFs and old programs give them: Chinese radicals, ligatures,
# the shaped letters of Hebrew and Arabic, and narrow kana.
SHAPES = "\u2e80-\u2fd5\ufb00-\ufdf1\ufe70-\ufefc\uff66-\uff9f"
ODD_SPACES = "\u00a0\u1680\u2000-\u200a\u202f\u205f"
# Greek, Cyrillic, Armenian and Cherokee: the alphabets that have twins of Latin letters.
TWIN_ALPHABETS = "\u0370-\u058f\u13a0-\u13ff"

_INVISIBLE = re.compile(f"[{INVISIBLE}\0]")
_SHAPE = re.compile(f"[{SHAPES}]")
_ODD_SPACE = re.compile(f"[{ODD_SPACES}\t]")
_PLAIN = str.maketrans("\u2018\u2019\u02bc\u2010\u2011\v\f\x85\u2028\u2029", "'''--\n\n\n\n\n")
_CYRILLIC = re.compile("[\u0400-\u04ff]")
_LETTER = r"[^\W\d_]"
_WORD_WITH_LATIN = re.compile(rf"(?<!{_LETTER})[^\W\d_A-Za-z]*+[A-Za-z]{_LETTER}*")
_LATIN = re.compile("[A-Za-z]")


def main_script(counts: dict[str, int], encoded: bytes) -> str:
    """'latin', 'cyrillic' or 'other', judged by the letters that have no twin in the other two.

    Those of ASCII are counted in the text's UTF-8, and `counts` has all the others.
    """
    votes = {"latin": len(encoded.translate(None, _not_surely_latin())), "cyrillic": 0, "other": 0}
    for character, count in counts.items():
        if script := _script_of(character):
            votes[script] += count
    return max(votes, key=votes.__getitem__)


@cache
def _not_surely_latin() -> bytes:
    return bytes(code for code in range(256) if code > 127 or not _script_of(chr(code)))


@lru_cache(maxsize=2**15)
def _script_of(character: str) -> str | None:
    plain = unicodedata.normalize("NFKC", character)[0]
    if not plain.isalpha() or plain in _cyrillic_twins() or plain in _latin_twins():
        return None
    return "latin" if plain < "\u0250" else "cyrillic" if _CYRILLIC.match(plain) else "other"


@lru_cache(maxsize=2**15)
def plain_form(character: str, script: str) -> str:
    """What to read in place of a character, in a text of that script. May be empty, or longer."""
    if _INVISIBLE.match(character):
        return ""
    if _ODD_SPACE.match(character):
        return " "
    character = character.translate(_PLAIN)
    # Elsewhere NFKC does harm: it would narrow the punctuation of Japanese, for one.
    if script == "latin" and character.isalnum():
        return "".join(_latin_twins().get(c, c) for c in unicodedata.normalize("NFKC", character))
    if _SHAPE.match(character):  # a vowel sign on its own comes out after a space
        return unicodedata.normalize("NFKC", character).lstrip()
    return unicodedata.normalize("NFC", character)


def restore_cyrillic(text: str) -> str:
    """Replace the Latin twins in words that could be all Cyrillic. Keeps the length."""
    if not _LATIN.search(text):
        return text
    twins = str.maketrans(_cyrillic_twins())

    def restore(match: re.Match[str]) -> str:
        word = match[0].translate(twins)
        return match[0] if _LATIN.search(word) else word

    return _WORD_WITH_LATIN.sub(restore, text)


@cache
def _latin_twins() -> dict[str, str]:
    from confusable_homoglyphs.confusables import confusables_data

    twins = {}
    for character, entries in confusables_data.items():
        twin = entries[0]["c"]
        is_foreign_letter = len(character) == 1 and character > "\u024f" and character.isalpha()
        if is_foreign_letter and re.fullmatch("[A-Za-z]", twin):
            # Unicode's table sends every upright stroke to a small L.
            twins[character] = "I" if twin == "l" and character.isupper() else twin
    return twins


@cache
def _cyrillic_twins() -> dict[str, str]:
    pairs = _latin_twins().items()
    return {
        latin: letter
        for letter, latin in pairs
        if "\u0410" <= letter <= "\u044f" and letter.isupper() == latin.isupper() and latin != "r"
    }
