"""The guard's words as a hash table, since a word may be spelt with any number of tokens."""

from collections import defaultdict
from functools import cache, reduce

import numpy as np
from numba.extending import register_jitable

from dlmark.core.arrays import Ints
from dlmark.core.compiled import inlined
from dlmark.steering.guard import words

HASH_BITS, _SLOT_BITS = 30, 13
SLOTS = 1 << _SLOT_BITS

# A word's meaning. Bit LOCAL << n says that it is fixed amid language n, which counts from 1.
FIXED, COMMON, KEYWORD, STRING_PREFIX = 1, 2, 4, 8
HASH_DIALECT, SLASH_DIALECT, DASH_DIALECT = 32, 64, 96
DIALECT = 96
LANGUAGE_SHIFT = 7  # four bits: the language that a common word gives away
LOCAL = 1 << 11
_MEANING_BITS = 27
_STEM = 5  # letters that give a fixed word away, before it is finished


@register_jitable(_nrt=False)
def extended(hashed: int, code: int) -> int:
    """The hash of a sequence, with one more character or word."""
    return ((hashed ^ hashed >> 15) + code) * 0x278DDE6D & (1 << HASH_BITS) - 1


def hash_of(word: str) -> int:
    return reduce(extended, map(ord, word), 0)


@cache
def meanings() -> dict[str, int]:
    lists = [
        (words.PROSE_WORDS, COMMON),
        (words.KEYWORDS, KEYWORD),
        (words.STRING_PREFIXES, STRING_PREFIX),
        (words.HASH_DIALECTS, HASH_DIALECT),
        (words.SLASH_DIALECTS, SLASH_DIALECT),
        (words.DASH_DIALECTS, DASH_DIALECT),
    ]
    for number, (fixed, local, common) in enumerate(words.LANGUAGES.values(), 1):
        stems = " ".join(word[:end] for word in fixed.split() for end in range(_STEM, len(word)))
        lists += [(fixed, FIXED), (stems, FIXED), (local, LOCAL << number)]
        lists += [(common, COMMON | number << LANGUAGE_SHIFT)]
    found: dict[str, int] = defaultdict(int)
    for listed, meaning in lists:
        for word in listed.split():
            found[word] |= meaning
    return dict(found)


def table() -> Ints:
    slots = np.zeros(SLOTS, np.int64)
    for word, meaning in meanings().items():
        slot = (hashed := hash_of(word)) >> HASH_BITS - _SLOT_BITS
        while slots[slot]:
            slot = (slot + 1) % SLOTS
        slots[slot] = hashed << _MEANING_BITS | meaning
    return slots


@inlined
def meaning_of(slots: Ints, hashed: int) -> int:
    slot = hashed >> HASH_BITS - _SLOT_BITS
    while slots[slot] and slots[slot] >> _MEANING_BITS != hashed:
        slot = slot + 1 & SLOTS - 1
    meaning: int = slots[slot] & (1 << _MEANING_BITS) - 1
    return meaning
