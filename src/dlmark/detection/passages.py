"""The passages of all of a text's tries, as one list of places in the text."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dlmark.core.arrays import Ints
from dlmark.detection.result import Span, p_values
from dlmark.detection.tries import Outcomes, Plan, Try, corrected
from dlmark.schemes.base import Passage, Score


@dataclass(frozen=True, eq=False)
class Located:
    """A passage, with the try and the search that found it."""

    passage: Passage
    attempt: Try
    plan: Plan
    tag: int | None = None

    @property
    def ids(self) -> Ints:
        return self.attempt.ids[self.passage.start : self.passage.end]

    @property
    def score(self) -> Score:
        return corrected(self.passage.score, self.plan.passage_count)

    @cached_property
    def span(self) -> Span:
        start, end, attempt = self.passage.start, self.passage.end, self.attempt
        if attempt.reading is not None and attempt.encoded is not None:
            start = attempt.encoded.characters(start)[0]
            end = attempt.encoded.characters(end - 1)[1]
            start = end - len(attempt.reading.text[start:end].lstrip())
            start, end = attempt.reading.original_span(start, end)
        # It stands only in a text that is confirmed, so it need not share the level with that.
        is_sealed = self.plan.is_sealed(corrected(self.passage.score, len(self.plan.tries)))
        since = attempt.key.compromised_since
        p_value, log10_p = p_values(self.score.log_p)
        return Span(
            start, end, p_value, log10_p, attempt.key.id, self.tag, is_sealed and not since, since
        )


def located(plan: Plan, outcomes: Outcomes) -> list[Located]:
    return [Located(passage, one, plan) for one in plan.tries for passage in outcomes[one][1]]


def apart(passages: list[Located]) -> list[Located]:
    """In order; where two overlap by more than an edge, the stronger."""
    if not passages:
        return []
    kept = []
    taken = np.zeros(max(one.span.end for one in passages), dtype=bool)
    for one in sorted(passages, key=lambda one: (not one.span.confirmed, one.span.log10_p)):
        if taken[one.span.start : one.span.end].mean() < 0.5:
            taken[one.span.start : one.span.end] = True
            kept.append(one)
    return sorted(kept, key=lambda one: one.span.start)
