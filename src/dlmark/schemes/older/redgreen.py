"""The paper's baseline: a green list for each slot, whose logits are raised. It distorts."""

import math
import re
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from dlmark.core.arrays import Floats, Ints, Rng
from dlmark.core.settings import setting
from dlmark.core.tails import best_of, log_binomial_tail
from dlmark.errors import InputError
from dlmark.schemes.base import Method, Score, StepView
from dlmark.schemes.older.slots import SlotMarker, SlotScheme, SlotSettings

_STEP_RANGE = re.compile(r"\s*([0-9]{1,9})\s*(?:-\s*([0-9]{1,9})\s*)?")


@dataclass(frozen=True)
class RedGreenSettings(SlotSettings):
    gamma: float = setting(0.25, "the green list's share of the vocabulary", "G", above=0, below=1)
    delta: float = setting(4.0, "what is added to a green token's logit", "D", least=0, below=100)
    steps: str = setting("all", "the steps to boost, from 1, such as 1-200,250", "RANGES")

    def __post_init__(self) -> None:
        super().__post_init__()
        self.step_ranges()

    def step_ranges(self) -> list[range]:
        if self.steps == "all":
            return [range(1, 2**62)]
        ranges = []
        for part in self.steps.split(","):
            match = _STEP_RANGE.fullmatch(part)
            span = range(int(match[1]), int(match[2] or match[1]) + 1) if match else range(0)
            if not span or span.start < 1:
                raise InputError(
                    "steps must be 'all', or ranges counted from 1 such as '1-200,250'"
                )
            ranges.append(span)
        return ranges


class RedGreen(SlotScheme):
    name = "redgreen"
    Settings = RedGreenSettings
    method = Method.BIAS

    def marker(self, rng: Rng, tag: int | None) -> SlotMarker:
        return RedGreenMarker(self, rng)

    def cell_scores(self, uniforms: Floats) -> Floats:
        green: Floats = (uniforms < self.settings.gamma).astype(np.float64)
        return green

    def log_p(self, total: float, cells: int) -> float:
        return best_of(log_binomial_tail(round(total), cells, self.settings.gamma), self.tries)

    def likelihood_ratios(self, uniforms: Floats) -> Floats:
        return np.where(uniforms < self.settings.gamma, 0.4 + 0.6 / self.settings.gamma, 0.4)

    def score(self, ids: Ints) -> Score:
        if not len(ids):
            return Score()
        total, cells = self.best_offset(ids)
        gamma = self.settings.gamma
        z = (round(total) - gamma * cells) / math.sqrt(cells * gamma * (1 - gamma))
        return Score(self.log_p(total, cells), cells, mean_score=round(total) / cells, z=z)


class RedGreenMarker(SlotMarker):
    def __init__(self, scheme: RedGreen, rng: Rng) -> None:
        super().__init__(scheme, rng)
        self._steps = scheme.settings.step_ranges()
        self._green: dict[int, NDArray[np.bool_]] = {}  # of the positions of the last step

    def bias(self, step: StepView) -> NDArray[np.float32] | None:
        if not any(step.number + 1 in span for span in self._steps):
            return None
        self._green = {
            at: self._green[at] if at in self._green else self._green_list(at, step.width)
            for at in step.positions.tolist()
        }
        return np.stack(list(self._green.values())) * np.float32(self.scheme.settings.delta)

    def _green_list(self, position: int, width: int) -> NDArray[np.bool_]:
        uniforms = self.scheme.noise.at(np.arange(width), self.slot(position))
        return self.scheme.cell_scores(uniforms) > 0
