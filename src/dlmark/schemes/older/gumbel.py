"""The scheme of Bagchi et al.: one clock for each (slot, token)."""

from dataclasses import dataclass, replace

import numpy as np

from dlmark.core.arrays import Floats, Ints, Rng
from dlmark.core.noise import Noise
from dlmark.core.settings import setting
from dlmark.core.tails import best_of, log_gamma_tail
from dlmark.core.vocabulary import Vocabulary
from dlmark.schemes.base import Method, Score
from dlmark.schemes.older.alignment import Alignment
from dlmark.schemes.older.slots import SlotMarker, SlotScheme, SlotSettings

_FORCED, _SCALE = 0.25, 0.1  # fitted to outputs of the stand-in model; any choice is valid


@dataclass(frozen=True)
class GumbelSettings(SlotSettings):
    every_step: bool = setting(
        False, "use gumbel as the paper wrote it, which is not distortion-free"
    )


class Gumbel(SlotScheme):
    name = "gumbel"
    Settings = GumbelSettings
    detectors = 2  # the best offset, and the alignment

    def __init__(
        self, settings: GumbelSettings, noise: Noise, vocabulary: Vocabulary | None
    ) -> None:
        super().__init__(settings, noise, vocabulary)
        self.method = Method.PROPOSE if settings.every_step else Method.RACE

    def with_every_step(self) -> "Gumbel":
        return Gumbel(replace(self.settings, every_step=True), self.noise, self.vocabulary)

    def marker(self, rng: Rng, tag: int | None) -> "GumbelMarker":
        return GumbelMarker(self, rng)

    def cell_scores(self, uniforms: Floats) -> Floats:
        return -np.log(uniforms)  # the paper's ln(1 / (1 - r))

    def log_p(self, total: float, cells: int) -> float:
        return best_of(log_gamma_tail(total, cells), self.tries)

    def likelihood_ratios(self, uniforms: Floats) -> Floats:
        # A mixture of two densities on (0, 1): flat for forced tokens, and steep for the others.
        return _FORCED + (1 - _FORCED) * _SCALE * (1 + _SCALE) / (uniforms + _SCALE) ** 2

    def score(self, ids: Ints) -> Score:
        return self.score_aligned(ids, self.align(ids))

    def score_aligned(self, ids: Ints, alignment: Alignment) -> Score:
        if not len(ids):
            return Score()
        total, cells = self.best_offset(ids)
        aligned = best_of(-alignment.log_ratio, self.detectors)
        return Score(min(self.log_p(total, cells), aligned), cells, mean_score=total / cells)


class GumbelMarker(SlotMarker):
    def propose(self, position: int, tokens: Ints, weights: Floats) -> int:
        """The paper's argmax of r^(1/p), which gives a position the same noise at every step."""
        clocks = -np.log1p(-self.scheme.noise.at(tokens, self.slot(position)))
        return int(tokens[(clocks / weights).argmin()])
