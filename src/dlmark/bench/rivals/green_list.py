"""The green list as Bagchi et al. ran it on LLaDA: confidence comes from the unboosted logits."""

from dataclasses import dataclass

import numpy as np

from dlmark.core.arrays import Floats, Ints, Rng
from dlmark.core.clocks import draw
from dlmark.core.settings import setting
from dlmark.schemes.base import Method
from dlmark.schemes.older.redgreen import RedGreen, RedGreenSettings
from dlmark.schemes.older.slots import SlotMarker


@dataclass(frozen=True)
class GreenListSettings(RedGreenSettings):
    temperature: float = setting(0.5, "the sampler's, which divides the boost", above=0)


class PapersGreenList(RedGreen):
    name = "papers-green-list"
    Settings = GreenListSettings
    method = Method.PROPOSE

    def marker(self, rng: Rng, tag: int | None) -> "GreenListMarker":
        return GreenListMarker(self, rng)

    def is_green(self, places: Ints | int, tokens: Ints) -> Floats:
        """Places count from the start of the output, so no offset has to be found."""
        return self.cell_scores(self.noise.at(tokens, places % self.slots))


class GreenListMarker(SlotMarker):
    def __init__(self, scheme: PapersGreenList, rng: Rng) -> None:
        super().__init__(scheme, rng)
        self._scheme, self._rng = scheme, rng

    def propose(self, position: int, tokens: Ints, weights: Floats) -> int:
        self.start = position if self.start is None else self.start
        settings = self._scheme.settings
        green = self._scheme.is_green(position - self.start, tokens)
        boosted = weights * np.exp(green * settings.delta / settings.temperature)
        return int(tokens[draw(boosted, self._rng)])
