"""What the guard knows of each token of a vocabulary, whatever stands around it."""

import re
import unicodedata
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dlmark.core.arrays import Ints
from dlmark.core.compiled import inlined
from dlmark.core.vocabulary import Vocabulary
from dlmark.steering.guard import lexicon, words

# The kinds of character. Chinese and Japanese letters are WIDE: each is a word by itself.
# A PIECE is part of a character. A BREAK is a sign that parts words as a space does.
LOWER, UPPER, PIECE, WIDE, BREAK, SPACE, NEWLINE, DIGIT, SIGN = range(9)
KIND_BITS = 4
KIND = (1 << KIND_BITS) - 1

# A token's entry. It enters where a permit has each of its first four bits.
ENTERS, CAPITAL = 1, 2
SYNTAX = 4  # an apostrophe or a line break, which could end a string or a comment
GLUES = 8  # it goes on with the word before it
PLAIN = 16  # it may be replaced
HOLDS_NEXT = 32
LOCAL = 64  # it is a fixed word in some language
SIMPLE = 128  # a space, and ASCII letters in lower case
START_SHIFT, START_BITS = 8, 25  # of its characters
HASH_SHIFT = START_SHIFT + START_BITS  # of its word, if it has letters alone

_WIDE = re.compile("[\u3000-\u9fff\uff00-\uffef]")
_PUNCTUATION = re.compile("[.,;:!?\u3001\u3002\uff0c\uff01\uff1f\uff1a\uff1b-]")
_SYNTAX = re.compile("['\u2019][a-z]*|[.!?]?\n+")
_NEGATING = frozenset(["t", "'t", "\u2019t"])


class Classes(NamedTuple):
    entries: Ints  # the lexicon's slots, each token's entry, and one to end the last token
    characters: NDArray[np.int32]  # of all tokens: the code in lower case, above the kind


@lru_cache(maxsize=8)
def classes_of(vocabulary: Vocabulary | None) -> Classes:
    """Without a vocabulary, nothing is guarded."""
    if vocabulary is None:
        return Classes(np.zeros(0, np.int64), np.zeros(0, np.int32))
    texts = _spellings(vocabulary)
    entries = np.array([*map(_entry, texts, range(len(texts))), 0], np.int64)
    entries |= np.cumsum([0, *map(len, texts)]) << START_SHIFT
    codes = np.frombuffer("".join(texts).encode("utf-32-le"), np.int32)
    used = np.flatnonzero(np.bincount(codes))
    characters = np.zeros(used[-1] + 1, np.int32)
    characters[used] = [ord(char.lower()[0]) << KIND_BITS | _kind(char) for char in map(chr, used)]
    return Classes(np.concatenate([lexicon.table(), entries]), characters[codes])


@inlined
def look_up(entries: Ints, token: int) -> tuple[int, int, int]:
    """A token's entry, and where its characters start and stop. An unknown token has none."""
    if not 0 <= token < len(entries) - lexicon.SLOTS - 1:
        return 0, 0, 0
    mask = (1 << START_BITS) - 1
    entry, following = entries[lexicon.SLOTS + token], entries[lexicon.SLOTS + token + 1]
    return entry, entry >> START_SHIFT & mask, following >> START_SHIFT & mask


def _spellings(vocabulary: Vocabulary) -> list[str]:
    """Each token's text inside a sentence: decoded alone, it may lose its space."""
    tokenizer = vocabulary.tokenizer
    anchor = tokenizer.encode("a", add_special_tokens=False).ids
    rows = [anchor, *([*anchor, token] for token in range(len(vocabulary.tokens)))]
    first, *texts = tokenizer.decode_batch(rows, skip_special_tokens=False)
    return [text[len(first) :] for text in texts]


def _kind(char: str) -> int:
    if char == "\n":
        return NEWLINE
    if char.isspace():
        return SPACE
    if char == "\ufffd":
        return PIECE
    category = unicodedata.category(char)[0]
    if category == "N":
        return DIGIT
    if _WIDE.match(char) or char in "\u2014\u2026":
        return WIDE if category == "L" else BREAK
    if category in "LM":
        return LOWER if char == char.lower() else UPPER
    return SIGN


def _entry(text: str, token: int) -> int:
    word = text.removeprefix(" ")
    if not (word.isalpha() or (word and all(_kind(char) <= UPPER for char in word))):
        if _PUNCTUATION.fullmatch(text):
            return PLAIN | ENTERS | GLUES * (text == "-")
        if _SYNTAX.fullmatch(text) and text not in _NEGATING:
            return PLAIN | ENTERS | SYNTAX | GLUES * (text[-1] != "\n")
        return 0
    if not word.isascii() and _WIDE.search(word):
        is_fixed = words.WIDE_FIXED.search(words.WIDE_HARMLESS.sub("", word))
        entry = (PLAIN | ENTERS) * (not is_fixed) | HOLDS_NEXT * word.endswith(words.WIDE_OPEN)
        return entry | lexicon.hash_of(word) << HASH_SHIFT

    lower = word.lower()
    meaning = lexicon.meanings().get(lower, 0)
    entry = PLAIN | GLUES * (word == text) | CAPITAL * (word != lower)
    entry |= LOCAL * (meaning >= lexicon.LOCAL) | SIMPLE * (text == f" {lower}" and text.isascii())
    if not (meaning & lexicon.FIXED or text in _NEGATING):
        entry |= ENTERS
    # All pieces of characters are spelt alike.
    return entry | lexicon.hash_of(f"{token}" if "\ufffd" in word else lower) << HASH_SHIFT
