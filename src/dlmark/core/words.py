"""Cutting texts into the words that a tokenizer treats alone, and remembering their ids.

All of it works on the UTF-8 of many texts at once, so a known word never becomes a Python object.
"""

import string
import threading
from collections.abc import Callable, Sequence
from enum import IntFlag
from itertools import accumulate, pairwise

import numpy as np

from dlmark.core.arrays import Ints, Words

_MARKS = '.,:;()*="'
_WIDE_SPACES = "\x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(
    map(chr, range(0x2000, 0x200B))
)
_MOST_WORDS, _MOST_IDS, _SLOT_BITS = 2**16, 2**20, 20
_KEY_BYTES, _FILLER = 32, 0xFF  # which UTF-8 never holds
_FILLERS = np.triu(np.full((_KEY_BYTES + 1, _KEY_BYTES), _FILLER, np.uint8)).view(np.uint64)
_MIXERS = np.array(
    [0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB, 0xD6E8FEB86659FD93], np.uint64
)

Tokenise = Callable[[list[str]], tuple[Ints, Ints]]  # to all their ids, and how many each one has


class Cut(IntFlag):
    """Where a word ends. White space is never cut, and belongs to the word after it."""

    AT_SPACE = 1
    AT_LINE_END = 2
    LETTER_THEN_MARK = 4
    MARK_THEN_LETTER = 8


def _roles(character: str) -> int:
    """The cuts that may follow it, in the high four bits, and those that may come before it."""
    after = 0 if character.isascii() and character.isspace() else Cut.AT_SPACE | Cut.AT_LINE_END
    if character in string.ascii_letters:
        return (after | Cut.LETTER_THEN_MARK) << 4 | Cut.MARK_THEN_LETTER
    if character in _MARKS:
        return (after | Cut.MARK_THEN_LETTER) << 4 | Cut.LETTER_THEN_MARK
    return after << 4 | Cut.AT_SPACE * (character == " ") | Cut.AT_LINE_END * (character in "\r\n")


_ROLES = bytes(_roles(chr(code)) for code in range(256))


class CutTexts:
    """Word n is `data[edges[n]:edges[n + 1]]`, and text n begins with word `firsts[n]`."""

    def __init__(self, texts: Sequence[str], cut: Cut) -> None:
        encoded = list(map(str.encode, texts))
        self.data = narrowed = b"".join(encoded)
        for space in filter("".join(texts).__contains__, _WIDE_SPACES):
            narrowed = narrowed.replace(wide := space.encode(), b"\t" * len(wide))
        roles = np.frombuffer(narrowed.translate(_ROLES), np.uint8)
        is_edge = np.empty(len(roles) + 1, dtype=bool)
        is_edge[1:-1] = roles[:-1] >> 4 & roles[1:] & int(cut)
        ends_of_texts = np.array([0, *accumulate(map(len, encoded))])
        is_edge[ends_of_texts] = True
        self.edges: Ints = is_edge.nonzero()[0]
        self.firsts: Ints = self.edges.searchsorted(ends_of_texts)

    def words(self) -> list[str]:
        return [self.data[start:end].decode() for start, end in pairwise(self.edges.tolist())]

    def keys(self) -> Words:
        """A row for each word: its first bytes, filled up. A short word is all in its key."""
        starts, padded = self.edges[:-1], self.data + bytes(_KEY_BYTES)
        heads = np.ndarray((len(self.data),), f"V{_KEY_BYTES}", padded, strides=(1,))
        keys: Words = heads[starts].view(np.uint64).reshape(-1, len(_MIXERS))
        keys |= _FILLERS.take(self.edges[1:] - starts, axis=0, mode="clip")
        return keys


class KnownWords:
    """A hash table of short words. A word is compared in full, so a collision only costs time.

    Rows are only ever added, and a slot names one once it is whole. So reading needs no lock.
    """

    def __init__(self) -> None:
        self._rows = np.zeros(2**_SLOT_BITS, dtype=np.int32)  # by slot
        self._keys = np.zeros((_MOST_WORDS, len(_MIXERS)), dtype=np.uint64)
        self._starts, self._counts = np.zeros((2, _MOST_WORDS), dtype=np.int64)  # in `_ids`
        self._ids = np.zeros(_MOST_IDS, dtype=np.int64)
        self._keys[0] = _FILLERS[0]  # an unused slot names the empty word
        self._rows_used, self._ids_used = 1, 0
        self._lock = threading.Lock()
        self.is_full = False

    def ids_of(self, texts: CutTexts, tokenise: Tokenise) -> tuple[Ints, Ints]:
        """The ids of all words, and the edges of each word's among them."""
        keys = texts.keys()
        rows = self._rows.take(_slots(keys)).astype(np.intp)
        starts, counts = self._starts.take(rows), self._counts.take(rows)
        missing = (self._keys.take(rows, axis=0) != keys).view(np.uint32).nonzero()[0]

        numbers: dict[bytes, int] = {}
        data, lows, highs = texts.data, texts.edges[missing], texts.edges[missing + 1]
        spans = zip(lows.tolist(), highs.tolist(), strict=True)
        new = np.array([numbers.setdefault(data[a:b], len(numbers)) for a, b in spans], np.intp)
        new_ids, new_counts = tokenise(list(map(bytes.decode, numbers)))
        new_starts = new_counts.cumsum() - new_counts
        starts[missing], counts[missing] = _MOST_IDS + new_starts[new], new_counts[new]

        one_of_each = np.empty(len(numbers), np.intp)
        one_of_each[new] = missing
        self._remember(keys[one_of_each], new_ids, new_starts, new_counts)

        edges = np.concatenate([[0], counts.cumsum()])
        sources = (starts - edges[:-1]).repeat(counts) + np.arange(edges[-1])
        ids, fresh = self._ids.take(sources, mode="clip"), (sources >= _MOST_IDS).nonzero()[0]
        ids[fresh] = new_ids[sources[fresh] - _MOST_IDS]
        return ids, edges

    def _remember(self, keys: Words, ids: Ints, starts: Ints, counts: Ints) -> None:
        if not len(short := (keys.view(np.uint8)[:, -1] == _FILLER).nonzero()[0]):
            return
        with self._lock:
            row, first = self._rows_used, self._ids_used
            if row + len(short) > _MOST_WORDS or first + len(ids) > _MOST_IDS:
                self.is_full = True
                return
            self._rows_used, self._ids_used = row + len(short), first + len(ids)
        rows = slice(row, row + len(short))
        self._ids[first : first + len(ids)] = ids
        self._keys[rows] = keys[short]
        self._starts[rows], self._counts[rows] = first + starts[short], counts[short]
        self._rows[_slots(keys[short])] = np.arange(rows.start, rows.stop)


def _slots(keys: Words) -> Ints:
    slots: Ints = (keys @ _MIXERS >> np.uint64(64 - _SLOT_BITS)).view(np.int64)
    return slots
