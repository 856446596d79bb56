"""Laying a text against one answer, word by word."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dlmark.trace.fingerprints import COPIED, HASH, KIND_SHIFT, Units, is_term, is_word
from dlmark.trace.words import Kind

Pair = tuple[int, int]  # the numbers of a word in the text and of the same word in the answer

_SEED = 3  # words in a row from which a chain grows
_MOST_SEEDS = 64  # for one phrase, which a text may repeat without end
_COST_OF_A_GAP = 0.7  # for each word, where one that matches earns 1
_MOST_LOSS = 6
_MOST_REPLACED, _MOST_SKIPPED = 6, 8
# How far the next match may lie on in the text and the answer, nearest first. Only a replacement
# keeps the two in step, so after anything else one matching word would be chance.
_HOPS = sorted(
    ((a, b) for a in range(_MOST_SKIPPED + 1) for b in range(_MOST_SKIPPED + 1)),
    key=lambda hop: (max(hop) + abs(hop[0] - hop[1]) / 2, hop),
)


class Hashed:
    """A text or an answer, under one secret."""

    def __init__(self, units: Units) -> None:
        self.units, self._places = units, np.flatnonzero(is_word(units))
        words = units[self._places]
        self.words: list[int] = (words & HASH).tolist()
        self.copied, self.is_term = (words & COPIED).astype(bool), is_term(words)

    def phrases(self) -> Iterator[tuple[int, ...]]:
        return zip(*(self.words[shift:] for shift in range(_SEED)), strict=False)

    @cached_property
    def starts(self) -> dict[tuple[int, ...], list[int]]:
        """Where each phrase begins."""
        found: dict[tuple[int, ...], list[int]] = {}
        for start, phrase in enumerate(self.phrases()):
            if len(own := found.setdefault(phrase, [])) < _MOST_SEEDS:
                own.append(start)
        return found

    def signs_before(self, word: int) -> list[tuple[int, bool]]:
        """Each with whether it may be formatting. Past the last word are those at the end."""
        start = self._places[word - 1] + 1 if word else 0
        end = self._places[word] if word < len(self.words) else len(self.units)
        signs = self.units[start:end].tolist()
        return [(unit & HASH, unit >> KIND_SHIFT == Kind.MARKER) for unit in signs]


@dataclass(frozen=True)
class Chain:
    """Words that both have, in the same order and close together."""

    pairs: list[Pair]
    score: float


def chains_of(text: Hashed, answer: Hashed, near: range) -> list[Chain]:
    """No two share a word of the text. Each grows from the longest run that is left `near`."""
    ours, theirs = text.words, answer.words
    if (place := _place_of(ours, theirs)) is not None:  # however often either repeats itself
        return [Chain([(word, place + word) for word in range(len(ours))], len(ours))]
    taken: set[int] = set()
    chains = []
    for length, first, place in sorted(_runs(text, answer, near), key=lambda run: (-run[0], run)):
        free = [step for step in range(length) if first + step not in taken]
        if len(free) < _SEED:
            continue
        core = [(first + step, place + step) for step in free]
        before, lead = _grow(ours, theirs, core[0], -1, taken)
        after, rest = _grow(ours, theirs, core[-1], 1, taken)
        chains.append(Chain([*reversed(before), *core, *after], lead + len(core) + rest))
        taken.update(range(chains[-1].pairs[0][0], chains[-1].pairs[-1][0] + 1))
    return chains


def _place_of(part: list[int], whole: list[int]) -> int | None:
    places = (n for n in range(len(whole) - len(part) + 1) if whole[n] == part[0])
    return next((n for n in places if whole[n : n + len(part)] == part), None)


def _runs(text: Hashed, answer: Hashed, near: range) -> Iterator[tuple[int, int, int]]:
    """The length of each, and where it begins in the text and in the answer."""
    ours, theirs, starts = text.words, answer.words, text.starts
    ends: dict[int, int] = {}  # of the last run, for each shift between the two
    for place, phrase in enumerate(answer.phrases()):
        for first in starts.get(phrase, ()):
            if first in near and ends.get(first - place, 0) <= place:
                length, most = _SEED, min(len(ours) - first, len(theirs) - place)
                while length < most and ours[first + length] == theirs[place + length]:
                    length += 1
                ends[first - place] = place + length
                yield length, first, place


def _grow(
    ours: list[int], theirs: list[int], start: Pair, way: int, taken: set[int]
) -> tuple[list[Pair], float]:
    """On from a pair, as far as that pays."""

    def matches(word: int, place: int) -> bool:
        is_inside = 0 <= word < len(ours) and 0 <= place < len(theirs)
        return is_inside and ours[word] == theirs[place]

    pairs: list[Pair] = []
    (word, place), score, best, kept = start, 0.0, 0.0, 0
    while score > best - _MOST_LOSS:
        for here, there in _HOPS:
            a, b = word + way * (here + 1), place + way * (there + 1)
            if matches(a, b) and (here == there <= _MOST_REPLACED or matches(a + way, b + way)):
                break
        else:
            break
        if not taken.isdisjoint(range(word + way, a + way, way)):
            break
        word, place, score = a, b, score + 1 - _COST_OF_A_GAP * max(here, there)
        pairs.append((word, place))
        if score > best:
            best, kept = score, len(pairs)
    return pairs[:kept], best


def are_alike(ours: Sequence[tuple[int, bool]], theirs: Sequence[tuple[int, bool]]) -> bool:
    """Whether two rows of signs differ only in those that may be formatting."""
    if ours == theirs:
        return True
    reached = {0}  # how many of theirs can be accounted for
    for sign, is_optional in [*ours, (None, False)]:
        for place in range(len(theirs)):
            if place in reached and theirs[place][1]:
                reached.add(place + 1)
        if sign is not None:
            matched = {n + 1 for n in reached if n < len(theirs) and theirs[n][0] == sign}
            reached = matched | reached if is_optional else matched
    return len(theirs) in reached
