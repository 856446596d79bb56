"""Naming a tag only for text that carries it, since a tag names a customer."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from dlmark.detection.passages import Located
from dlmark.detection.result import MIXED_TAGS, NO_TAG
from dlmark.detection.tries import Plan, Try
from dlmark.schemes.base import Passage, Score, TagPart

WRONG_TAG_RATE = 1e-6
_SIGN_OF_A_MARK = math.log(0.01)  # a part that scores this well may be someone else's answer


class Tagged(NamedTuple):
    tag: int | None  # of the whole text
    note: str | None
    passages: list[Located]


def tagged(plan: Plan, read: Try, whole: Score | None, passages: list[Located]) -> Tagged:
    """`whole` is the score of `read`, if the text was found as a whole."""
    key = read.key
    text = Located(Passage(0, len(read.ids), whole), read, plan) if whole else None
    in_text = _read(text, plan.whole_count) if text else []
    parts = [part for one in passages for part in _cut(one, _in_passage(one, read, in_text))]
    shown = [one for one in parts if one.tag is not None or one.plan.passes(one.score)]
    if not (key.engine.tags and read.reads_tag):
        return Tagged(None, None, shown)

    if text and (len(in_text) > 1 or all(one.tag is None for one in parts)):
        parts += _cut(text, in_text)
    owners = {
        (one.attempt.key.id, one.tag)
        for one in parts
        if one.tag is not None or one.passage.score.log_p <= _SIGN_OF_A_MARK
    }
    if all(tag is None for _, tag in owners):
        return Tagged(None, NO_TAG, shown)
    if len(owners) > 1:
        return Tagged(None, MIXED_TAGS, shown)
    return Tagged(owners.pop()[1], None, shown)


def _read(one: Located, count: float) -> list[TagPart]:
    engine, passage = one.attempt.key.engine, one.passage
    if not (engine.tags and one.attempt.reads_tag):
        return [TagPart(passage.start, passage.end, None)]
    log_level = math.log(min(one.plan.fpr, WRONG_TAG_RATE)) - math.log(count)
    return [
        TagPart(passage.start + start, passage.start + end, tag)
        for start, end, tag in engine.read_tags(one.ids, passage.score, log_level)
    ]


def _in_passage(one: Located, read: Try, in_text: list[TagPart]) -> list[TagPart]:
    """A passage may be too short to be sure of a tag that was read in the whole text."""
    passage, engine = one.passage, read.key.engine
    tag = in_text[0].tag if len(in_text) == 1 and one.attempt.key is read.key else None
    if tag is not None and (engine.cuts_by_tag or passage.score.tag == tag):
        return [TagPart(passage.start, passage.end, tag)]
    # A tag with a test of its own had no part in the search, and takes none of its share.
    has_own_test = one.attempt.key.engine.cuts_by_tag
    own = _read(one, len(one.plan.tries) if has_own_test else one.plan.passage_count)
    if _has_tag(own) or not has_own_test or one.attempt is not read:
        return own
    overlaps = [
        TagPart(max(start, passage.start), min(end, passage.end), tag)
        for start, end, tag in in_text
        if start < passage.end and passage.start < end
    ]
    return overlaps if _has_tag(overlaps) else own


def _has_tag(parts: list[TagPart]) -> bool:
    return any(part.tag is not None for part in parts)


def _cut(one: Located, parts: list[TagPart]) -> Iterator[Located]:
    """No part is surer than the passage, which has paid for the search."""
    whole = one.passage.score
    for start, end, tag in parts:
        if (start, end) == (one.passage.start, one.passage.end):
            yield replace(one, tag=tag)
            continue
        own = one.attempt.key.engine.score(one.attempt.ids[start:end])
        score = Score(
            max(own.log_p, whole.log_p), seal_log_p=max(own.seal_log_p or 0, whole.seal_log_p or 0)
        )
        yield replace(one, passage=Passage(start, end, score), tag=tag)
