"""The layered scheme's settings and its tests."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from dlmark.core.arrays import Ints, Words
from dlmark.core.labels import MOST_WEIGHT, NO_LABEL
from dlmark.core.noise import Noise
from dlmark.core.settings import Settings, setting
from dlmark.core.tails import best_of
from dlmark.core.vocabulary import Vocabulary
from dlmark.schemes.base import NO_CELL, Passage, Scheme, Score, TagPart
from dlmark.schemes.layered.cells import MOST_WIDTH, PAIRS, SEAL, TAG, Cells
from dlmark.schemes.layered.evidence import Evidence, log_p_of
from dlmark.schemes.layered.passages import passages
from dlmark.schemes.layered.scores import SHAPES, scores_of
from dlmark.schemes.layered.tags import TagReader
from dlmark.schemes.older.tables import MOST_TAGS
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
        ours, theirs = (self.labels_and_weights(one)[0] for one in (ids, other))
        return np.array_equal(ours[ours != NO_LABEL], theirs[theirs != NO_LABEL])

    def weights(self, tag: int | None) -> tuple[float, ...]:
        return _WEIGHTS[: TAG + (tag is not None)]

    def score(self, ids: Ints) -> Score:
        return self.score_all([ids])[0]

    def search(self, ids: Ints, log_level: float) -> tuple[Score, list[Passage]]:
        return self.search_all([ids], [log_level])[0]

    def score_all(self, texts: Sequence[Ints]) -> list[Score]:
        return [self._score(pairs, seal) for _, pairs, seal in self._evidence(texts)]

    def search_all(
        self, texts: Sequence[Ints], log_levels: Sequence[float]
    ) -> list[tuple[Score, list[Passage]]]:
        return [
            (
                self._score(pairs, seal),
                [
                    Passage(int(tokens[max(start - 1, 0)]), int(tokens[end - 1]) + 1, score)
                    for start, end, score in passages(pairs, seal, log_level)
                ],
            )
            for (tokens, pairs, seal), log_level in zip(
                self._evidence(texts), log_levels, strict=True
            )
        ]

    def read_tags(self, ids: Ints, score: Score, log_level: float) -> list[TagPart]:
        [(tokens, pairs, _)] = self._evidence([ids])
        edges = [0, *tokens[1:].tolist(), len(ids)]
        parts = sorted(TagReader(self.cells, self.tags, pairs, log_level).parts())
        return [TagPart(edges[start], edges[end], tag) for (start, end), tag in parts]

    def _score(self, pairs: Evidence, seal: Evidence) -> Score:
        (pair_sum, pair_shape), (seal_sum, seal_shape) = pairs.total(), seal.total()
        alone = Score(
            scored=max(int(np.count_nonzero(layer.is_first())) for layer in (pairs, seal)),
            pairs_log_p=(by_pairs := log_p_of(pair_sum, pair_shape)),
            seal_log_p=log_p_of(seal_sum, seal_shape),
        )
        together = log_p_of(pair_sum + seal_sum, pair_shape + seal_shape)
        return replace(alone, log_p=best_of(min(by_pairs, together), self.tries))

    def _evidence(self, texts: Sequence[Ints]) -> list[tuple[Ints, Evidence, Evidence]]:
        """Each text's labelled tokens, and its two layers. The texts are hashed as one."""
        labels, weights = self.labels_and_weights(np.concatenate([np.zeros(0, np.int64), *texts]))
        solid = (labels != NO_LABEL).nonzero()[0]
        firsts = np.cumsum([0, *map(len, texts)])
        edges = solid.searchsorted(firsts)
        places = np.arange(len(solid)) - np.repeat(edges[:-1], np.diff(edges))
        layers = []
        for layer, width, cells_of in (
            (PAIRS, 2, self.cells.pairs),
            (SEAL, self.cells.width, self.cells.runs),
        ):
            parts = (np.pad(part[solid], (width - 1, 0)) for part in (labels, weights))
            cells = cells_of(*([part[n : n + len(solid)] for n in range(width)] for part in parts))
            cells[places < width - 1] = NO_CELL
            scores, is_cell = np.zeros(len(cells)), cells != NO_CELL
            shapes = SHAPES[layer, weights[solid]]
            scores[is_cell] = scores_of(self.cells.uniforms(layer, cells[is_cell]), shapes[is_cell])
            by_text = (np.split(part, edges[1:-1]) for part in (cells, scores, shapes))
            layers.append([*map(Evidence.of, *by_text)])
        tokens = map(np.subtract, np.split(solid, edges[1:-1]), firsts[:-1])
        return list(zip(tokens, *layers, strict=False))
