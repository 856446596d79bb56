"""The ways in which one text is tested, and what each of them pays for the others."""

import math
from dataclasses import dataclass

from dlmark.core.arrays import Ints
from dlmark.core.encoding import Encoded
from dlmark.core.tails import best_of
from dlmark.detection.readings import Reading
from dlmark.detection.result import p_values
from dlmark.key import Key
from dlmark.schemes.base import Passage, Score


@dataclass(frozen=True, eq=False, slots=True)
class Try:
    """One reading of a text under one key."""

    key: Key
    ids: Ints
    reading: Reading | None = None
    encoded: Encoded | None = None
    reads_tag: bool = True

    @property
    def is_for_passages(self) -> bool:
        return self.reading is not None and self.reading.is_for_passages


Outcomes = dict[Try, tuple[Score, list[Passage]]]


@dataclass(frozen=True, eq=False, slots=True)
class Plan:
    """The whole text and its windows each pay for their tries, and for their share of the level."""

    tries: list[Try]
    wholes: list[Try]  # those in which the text is also judged whole
    share: float  # of `fpr`, for passages; without one they are not searched for
    fpr: float

    @property
    def passage_count(self) -> float:
        return len(self.tries) / self.share

    @property
    def whole_count(self) -> float:
        return len(self.wholes) / (1 - self.share)

    def whole_scores(self, outcomes: Outcomes) -> dict[Try, Score]:
        return {one: corrected(outcomes[one][0], self.whole_count) for one in self.wholes}

    def finds_whole(self, outcomes: Outcomes) -> bool:
        return any(map(self.passes, self.whole_scores(outcomes).values()))

    def passes(self, score: Score) -> bool:
        return p_values(score.log_p)[0] <= self.fpr

    def is_sealed(self, score: Score) -> bool:
        return score.seal_log_p is not None and score.seal_log_p <= math.log(self.fpr)


def corrected(score: Score, count: float) -> Score:
    if count == 1:
        return score
    pairs, seal = score.pairs_log_p, score.seal_log_p
    return Score(
        score.log_p and best_of(score.log_p, count),
        score.scored,
        score.mean_score,
        score.z,
        score.tag,
        pairs and best_of(pairs, count),
        seal and best_of(seal, count),
    )
