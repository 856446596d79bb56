"""From a text to its trace: find likely answers in the index, and lay the text against each."""

import hashlib
import math
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from dataclasses import fields, replace
from itertools import compress
from typing import Any

import numpy as np

from dlmark.errors import TooLargeError
from dlmark.trace import result
from dlmark.trace.alignment import Hashed
from dlmark.trace.anchors import anchors_of_text
from dlmark.trace.index import MOST_POSTINGS, Coverage, Index, Record
from dlmark.trace.logs import Line
from dlmark.trace.resemblance import LEAST_SIMILARITY, similarity
from dlmark.trace.result import Answer, Likeness, Passage, Remark, Source, Trace
from dlmark.trace.sources import IN_A_PASSAGE, MOST_NAMED, Attribution, Candidate
from dlmark.trace.text import Text

MOST_CHARACTERS = 1_000_000
# The likeliest answers are taken for stretches of so many words: enough for a short one to show
# whether many share it, and more for a long one, which may have been reworded.
_SEARCHES = ((16, MOST_NAMED + 3), (256, 32))
_LEAST_WHOLE = 16  # characters of a text that is known only by being a whole answer
_MOST_LIKENESSES = 3


def trace(written: str, index: Index) -> Trace:
    """Call it within `index.run`, and after `index.update`."""
    if len(written) > MOST_CHARACTERS:
        raise TooLargeError(f"a text to trace has at most {MOST_CHARACTERS:,} characters")
    coverage = index.coverage()
    text = Text(written, coverage.secrets)
    found = _by_fingerprints(text, index) if len(text) else Trace()
    if not found.verbatim:
        found = _by_whole_hash(text, index) or found
    return replace(
        found,
        caveats=[*found.caveats, *_caveats(found, coverage)],
        searched=coverage.answers - coverage.unreadable,
        fully_searched=bool(coverage.answers) and not coverage.unreadable,
    )


def _by_fingerprints(text: Text, index: Index) -> Trace:
    near: dict[int, list[int]] = {}
    for hashed in text.under.values():
        for number, word in _likely(hashed, index):
            near.setdefault(number, []).append(word)
    candidates = [
        Candidate(facts, secret, Hashed(units), _around(near[number], len(units)))
        for number, facts, secret, units in _distinct(index.records(near))
        if secret and units is not None
    ]
    found = Attribution(text, candidates)
    remarks, others = found.remarks(), [one for one in candidates if one not in found.sources]
    return Trace(
        [
            Source(
                **_about(one.facts),
                words=len(one.places),
                answer_words=len(one.answer.words),
                from_prompt=one.from_prompt,
            )
            for one in found.sources
        ],
        found.is_verbatim,
        found.passages(),
        changes=[remark for remark in remarks if remark.kind != "shared"],
        shared=[remark for remark in remarks if remark.kind == "shared"],
        resembles=_likenesses(text, found.unexplained, others),
    )


def _around(firsts: list[int], length: int) -> range:
    """Of stretches that begin at these words, as far as an answer of this length may reach."""
    return range(min(firsts) - length, max(firsts) + _SEARCHES[-1][0] + length)


def _likely(text: Hashed, index: Index) -> Iterator[tuple[int, int]]:
    """For each stretch, the answers that share the most and the rarest anchors with it.

    Gives an answer's number and the stretch's first word.
    """
    hashes, places = anchors_of_text(text.units)
    postings = {one: np.array(index.postings(one), np.int64) for one in set(hashes.tolist())}
    for words, count in _SEARCHES:
        stretches: dict[int, set[int]] = {}
        for anchor, stretch in zip(hashes.tolist(), (places // words).tolist(), strict=True):
            stretches.setdefault(stretch, set()).add(anchor)
        for stretch, anchors in stretches.items():
            lists = [postings[anchor] for anchor in anchors]
            weights = [math.log(2 * MOST_POSTINGS / max(1, len(one))) for one in lists]
            numbers, which = np.unique(np.concatenate(lists), return_inverse=True)
            scores = np.bincount(which, np.repeat(weights, list(map(len, lists))))
            best = numbers[np.argsort(-scores, kind="stable")[:count]]
            yield from ((number, stretch * words) for number in best.tolist())


def _likenesses(text: Text, is_free: list[bool], candidates: list[Candidate]) -> list[Likeness]:
    """Terms from the prompt are left out, since any answer to it would have them."""
    terms = {}
    for secret, hashed in text.under.items():
        places = np.flatnonzero(hashed.is_term & np.array(is_free)).tolist()
        terms[secret] = places, [hashed.words[place] for place in places]
    likenesses = []
    for one in candidates:
        places, ours = terms[one.secret]
        around = slice(bisect_left(places, one.near.start), bisect_left(places, one.near.stop))
        theirs = list(compress(one.answer.words, one.answer.is_term & ~one.answer.copied))
        if (alike := similarity(ours[around], theirs)) >= LEAST_SIMILARITY:
            likenesses.append(Likeness(**_about(one.facts), similarity=round(alike, 2)))
    return sorted(likenesses, key=lambda one: -one.similarity)[:_MOST_LIKENESSES]


def _by_whole_hash(text: Text, index: Index) -> Trace | None:
    """For an older line, and for an answer too short to be found by its words."""
    plain = text.text.removeprefix("\ufeff")
    if len(bare := plain.strip()) < _LEAST_WHOLE:
        return None
    cores = {text.text, plain, plain.removesuffix("\n"), bare, bare.replace("\r\n", "\n")}
    breaks = ("", "\n", "\n\n")
    forms = {a + core + b for core in cores for a in (" ", *breaks) for b in (" ", *breaks)}
    hashes = (hashlib.sha256(form.encode(errors="replace")).hexdigest() for form in forms)
    if not (
        records := _distinct(one for hashed in hashes for one in index.with_whole_hash(hashed))
    ):
        return None
    start = text.text.index(bare)
    end, words = start + len(bare), len(text)
    copied = [0 if units is None else int(Hashed(units).copied.sum()) for *_, units in records]
    if len(records) > MOST_NAMED:
        return Trace(shared=[Remark("shared", start, end, bare)])
    sources = [
        Source(
            **_about(record.facts),
            words=words,
            answer_words=words,
            from_prompt=2 * count > words,
        )
        for record, count in zip(records, copied, strict=True)
    ]
    is_older = any(record.units is None for record in records)
    passage = Passage(start, end, bare, list(range(len(sources))), words, min(copied))
    return Trace(sources, True, [passage], caveats=[result.BY_WHOLE_HASH] if is_older else [])


def _distinct(records: Iterable[Record]) -> list[Record]:
    """A folder may hold a log and its copy. The oldest comes first."""
    unique = {repr([one.facts.get(x) for x in ("id", "index", "sha256")]): one for one in records}
    return sorted(unique.values(), key=lambda one: (one.facts["time"], one.facts["id"]))


def _about(facts: Line) -> dict[str, Any]:
    return {field.name: facts.get(field.name) for field in fields(Answer)}


def _caveats(found: Trace, coverage: Coverage) -> Iterator[str]:
    if any(source.from_prompt for source in found.answers) or any(
        passage.copied_words >= IN_A_PASSAGE for passage in found.passages
    ):
        yield result.FROM_PROMPT
    enough = IN_A_PASSAGE if found.verbatim else 2 * IN_A_PASSAGE
    if any(source.words < enough for source in found.answers):
        yield result.FEW_WORDS
    if found.shared:
        yield result.SHARED
    if found.resembles:
        yield result.RESEMBLANCE
    if not found.answers:
        yield result.NOT_TRACED if coverage.answers else result.NO_ANSWERS
        if coverage.whole_only:
            yield f"{coverage.whole_only:,} older answer(s) match only whole and unchanged."
    if coverage.unreadable:
        yield (
            f"{coverage.unreadable:,} answer(s) were not searched, because their fingerprints are "
            "damaged or need another secret; give all keys, with their .trace file beside them."
        )
