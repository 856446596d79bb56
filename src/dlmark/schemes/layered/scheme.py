"""The layered scheme's settings and its tests."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np

from dlmark.core.arrays import Ints, Words
from dlmark.core.batches import batched
from dlmark.core.labels import MOST_WEIGHT, NO_LABEL
from dlmark.core.noise import Noise
from dlmark.core.settings import Settings, setting
from dlmark.core.tails import best_of
from dlmark.core.vocabulary import Vocabulary
from dlmark.schemes.base import MOST_TAGS, Passage, Scheme, Score, TagPart
from dlmark.schemes.layered.batch import TOKENS_AT_ONCE, Batch, Total
from dlmark.schemes.layered.cells import MOST_WIDTH, PAIRS, SEAL, TAG, Cells
from dlmark.schemes.layered.evidence import log_p_of
from dlmark.schemes.layered.passages import passages
from dlmark.schemes.layered.tags import TagReader
from dlmark.steering.strength import MOST_STRENGTH

# Of pairs, the seal and a tag, in what steering earns. Their costs add as their squares do, so the
# first two cost as much as one layer. A tag comes on top, or a tagged text would be harder to find.
_WEIGHTS = (0.755, 0.655, 0.8)


@dataclass(frozen=True)
class LayeredSettings(Settings):
    policy: str = setting(
        "steer",
        "steer also marks greedy decoding; exact is distortion-free, but needs sampling",
        choices=("steer", "exact"),
    )
    strength: float = setting(
        1.0,
        "how hard to steer; above 1 it lifts the limits on what may change",
        above=0,
        most=MOST_STRENGTH,
    )
    tags: int = setting(0, "allow the tags 0 to N-1", least=0, most=MOST_TAGS)
    width: int = setting(6, "how many tokens in a row a score depends on", least=3, most=MOST_WIDTH)


class Layered(Scheme):
    name = "layered"
    Settings = LayeredSettings
    key_format = 2
    tries = 2  # both layers together find a short text, and pairs alone an edited one
    cuts_by_tag = True

    def __init__(
        self, settings: LayeredSettings, noise: Noise, vocabulary: Vocabulary | None
    ) -> None:
        super().__init__(settings, noise, vocabulary)
        self.tags, self.policy = settings.tags, settings.policy
        self.cells = Cells(noise, settings.width)

    def labels_and_weights(self, ids: Ints) -> tuple[Words, Ints]:
        if self.vocabulary:
            return self.vocabulary.labels_and_weights(ids)
        return ids.astype(np.uint64) + np.uint64(1), np.full(ids.shape, MOST_WEIGHT)

    def reads_alike(self, ids: Ints, other: Ints) -> bool:
        ours, theirs = self.labels_and_weights(ids)[0], self.labels_and_weights(other)[0]
        return bool(ours[ours != NO_LABEL].tobytes() == theirs[theirs != NO_LABEL].tobytes())

    def weights(self, tag: int | None) -> tuple[float, ...]:
        return _WEIGHTS[: TAG + (tag is not None)]

    def score(self, ids: Ints) -> Score:
        return self.score_all([ids])[0]

    def search(self, ids: Ints, log_level: float) -> tuple[Score, list[Passage]]:
        return self.search_all([ids], [log_level])[0]

    def score_all(self, texts: Sequence[Ints]) -> list[Score]:
        return [*chain.from_iterable(map(self._scores, map(self._evidence, _groups(texts))))]

    def search_all(
        self, texts: Sequence[Ints], log_levels: Sequence[float]
    ) -> list[tuple[Score, list[Passage]]]:
        levels = iter(log_levels)
        groups = _groups(texts)
        return [one for group in groups for one in self._searched(self._evidence(group), levels)]

    def read_tags(self, ids: Ints, score: Score, log_level: float) -> list[TagPart]:
        [(tokens, pairs, _)] = self._evidence([ids])
        edges = [0, *tokens[1:].tolist(), len(ids)]
        parts = sorted(TagReader(self.cells, self.tags, pairs, log_level).parts())
        return [TagPart(edges[start], edges[end], tag) for (start, end), tag in parts]

    def _evidence(self, texts: Sequence[Ints]) -> Batch:
        labels, weights = self.labels_and_weights(np.concatenate(texts, dtype=np.int64))
        return Batch(self.cells, labels, weights, [*map(len, texts)])

    def _scores(self, batch: Batch) -> list[Score]:
        return [*map(self._score, batch.totals(PAIRS), batch.totals(SEAL))]

    def _score(self, pairs: Total, seal: Total) -> Score:
        by_pairs = log_p_of(pairs.score, pairs.shape)
        together = log_p_of(pairs.score + seal.score, pairs.shape + seal.shape)
        return Score(
            best_of(min(by_pairs, together), self.tries),
            scored=max(pairs.cells, seal.cells),
            pairs_log_p=by_pairs,
            seal_log_p=log_p_of(seal.score, seal.shape),
        )

    def _searched(
        self, batch: Batch, log_levels: Iterator[float]
    ) -> Iterator[tuple[Score, list[Passage]]]:
        for whole, (tokens, pairs, seal) in zip(self._scores(batch), batch, strict=True):
            found = [
                Passage(int(tokens[max(start - 1, 0)]), int(tokens[end - 1]) + 1, score)
                for start, end, score in passages(pairs, seal, next(log_levels))
            ]
            yield whole, found


def _groups(texts: Sequence[Ints]) -> Iterator[list[Ints]]:
    return batched(texts, len, TOKENS_AT_ONCE)
