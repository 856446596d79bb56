"""What the index finds an answer by: a sample of the hashes of its phrases.

An answer keeps the least hash of every window (winnowing), so any long enough excerpt holds one.
A look-up asks for all of its own, so an edit costs only the phrases that it touches.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dlmark.core.arrays import Ints
from dlmark.trace.fingerprints import HASH, Units, is_term, is_word

BITS = 31
_NONE = np.uint32(1 << BITS)  # above every hash
_MIX = np.uint64(0x9E3779B97F4A7C15)


class Anchors(NamedTuple):
    hashes: Units
    places: Ints  # the number of the answer, or of the word at which the phrase begins


class _Phrases(NamedTuple):
    length: int
    window: int
    of_terms: bool


_KINDS = (
    _Phrases(5, 16, False),  # rare enough to find any 20 words in a row
    _Phrases(2, 5, True),  # short enough to outlast edits and rewording
)


def anchors_of_answers(units: Units, owners: Ints) -> Anchors:
    """Of many answers, end to end. `owners` has the answer's number for each unit, in order."""
    found = []
    for kind, hashes, firsts, lasts in _all_phrases(units):
        is_whole = owners[firsts] == owners[lasts]
        hashes, own = hashes[is_whole], owners[firsts[is_whole]]
        is_kept = _winnowed(hashes, own, kind.window)
        found.append((hashes[is_kept], own[is_kept]))
    return Anchors(*map(np.concatenate, zip(*found, strict=True)))


def anchors_of_text(units: Units) -> Anchors:
    numbers = np.cumsum(is_word(units)) - 1
    found = [(hashes, numbers[firsts]) for _, hashes, firsts, _ in _all_phrases(units)]
    return Anchors(*map(np.concatenate, zip(*found, strict=True)))


def _all_phrases(units: Units) -> Iterator[tuple[_Phrases, Units, Ints, Ints]]:
    """Their hashes, and where their first and last words are."""
    for kind in _KINDS:
        places = np.flatnonzero(is_term(units) if kind.of_terms else is_word(units))
        words = (units[places] & np.uint32(HASH)).astype(np.uint64)
        count = max(0, len(words) - kind.length + 1)
        mixed = np.full(count, kind.length, np.uint64)
        for shift in range(kind.length):
            mixed ^= words[shift : shift + count] ^ mixed >> np.uint64(32)
            mixed *= _MIX
        hashes = (mixed >> np.uint64(64 - BITS)).astype(np.uint32)
        yield kind, hashes, places[:count], places[kind.length - 1 :]


def _winnowed(hashes: Units, owners: Ints, window: int) -> NDArray[np.bool_]:
    """Answers are set a window apart, which also gives a short one more anchors."""
    if not len(hashes):
        return np.zeros(0, np.bool_)
    places = np.arange(len(hashes)) + (owners - owners[0] + 1) * window
    spread = np.full(places[-1] + window, _NONE)
    spread[places] = hashes
    least = _sliding(np.minimum, spread, window)
    is_least: NDArray[np.bool_] = _sliding(np.maximum, least, window)[places - window + 1] == hashes
    return is_least


def _sliding(combine: np.ufunc, values: Units, window: int) -> Units:
    covered = 1
    while covered < window:
        step = min(covered, window - covered)
        values, covered = combine(values[:-step], values[step:]), covered + step
    return values
