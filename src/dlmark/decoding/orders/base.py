"""What every order provides, and the two ways of ranking that several share.

An order states the law of a step: the chance of each outcome, a position with its token, to be
committed next. It never draws one itself, so a mark can race them all (rule 3).
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar, NamedTuple, Protocol

import numpy as np

from dlmark.core.arrays import Floats, Ints, Rng
from dlmark.decoding.schedules import SCHEDULES, BlockState

if TYPE_CHECKING:
    from torch import Tensor

    from dlmark.decoding.laws import Laws

# Commits one of the outcomes (flat indices into a shortlist) with these chances, and returns its
# place among them. One chance more than there are outcomes stands for committing nothing.
Pick = Callable[[Ints, Floats], int]


@dataclass(frozen=True, slots=True)
class Shortlist:
    """The law of the candidate at each masked position of one sequence, as [positions, k]."""

    tokens: Ints
    weights: Floats  # each row sums to 1
    confidence: Floats


class OrderSettings(Protocol):
    @property
    def schedule(self) -> str: ...
    @property
    def alg_temp(self) -> float: ...
    @property
    def threshold(self) -> float: ...


class Rule(NamedTuple):
    """All that the compiled step needs to know of an order. The plain loop calls `commit`."""

    by_token: bool
    bar: float  # candidates at or above this confidence are committed even past the quota
    noise: float  # on the choice of positions


class Order(ABC):
    reads: ClassVar[tuple[str, ...]] = ()  # of the settings that only some orders have a use for
    paces_itself: ClassVar[bool] = False  # it may commit more than its quota
    rewrites: ClassVar[bool] = False  # a block is a draft, until it is final

    def __init__(self, settings: OrderSettings) -> None:
        self.settings = settings

    @property
    def bar(self) -> float:
        return np.inf

    @property
    def noise(self) -> float:
        return self.settings.alg_temp

    @cached_property
    def rule(self) -> Rule:
        return Rule(isinstance(self, ByToken), self.bar, self.noise)

    def quota(self, block: BlockState, rng: Rng) -> int:
        """How many positions the next step commits."""
        return SCHEDULES[self.settings.schedule](block)

    @abstractmethod
    def confidence(self, laws: "Laws", tokens: "Tensor", weights: "Tensor") -> "Tensor":
        """On the device: [positions, k] for the `tokens`, whose chances in `laws` are `weights`."""

    @abstractmethod
    def commit(self, shortlist: Shortlist, quota: int, rng: Rng, pick: Pick) -> None:
        """On the host: call `pick` for each commit of the step."""


class ByToken(Order):
    """Each position draws a candidate, and the most confident candidates are committed.

    Going down all outcomes by confidence, each is its position's candidate with its hazard: its
    chance, given that none above it at that position was. The first that is gets committed.
    """

    reads: ClassVar[tuple[str, ...]] = ("alg_temp", "end_last")

    def commit(self, shortlist: Shortlist, quota: int, rng: Rng, pick: Pick) -> None:
        count, size = shortlist.tokens.shape
        confidence = shortlist.confidence
        if self.noise:  # Dream's noise on the choice, which is held fixed
            confidence = confidence + self.noise * rng.gumbel(size=(count, 1))
        ranked = (-confidence).ravel().argsort(kind="stable")  # a tie goes to the left
        rows, is_sure = ranked // size, confidence.ravel()[ranked] >= self.bar
        if size == 1:  # the candidates are drawn already
            for index in range(min(max(quota, is_sure.sum()), count)):
                pick(ranked[index : index + 1], np.ones(1))
            return
        hazards = _hazards(shortlist.weights.ravel()[ranked], rows, size)

        for done in range(count):
            live = (hazards * is_sure if done >= quota else hazards).nonzero()[0]
            if not len(live):
                return
            passed = np.append(1, (1 - hazards[live]).cumprod())
            reach = np.count_nonzero(passed[:-1])
            chances = hazards[live[:reach]] * passed[:reach]
            place = pick(
                ranked[live[:reach]], np.append(chances, passed[-1]) if passed[-1] else chances
            )
            if place == reach:
                return
            hazards[: live[place]] = 0
            hazards[rows == rows[live[place]]] = 0


def _hazards(weights: Floats, rows: Ints, size: int) -> Floats:
    # NumPy sorts narrow integers in linear time.
    by_row = rows.astype(np.min_scalar_type(len(rows))).argsort(kind="stable").reshape(-1, size)
    from_here_on = weights[by_row][:, ::-1].cumsum(axis=1)[:, ::-1]
    hazards = np.empty_like(weights)
    hazards[by_row] = weights[by_row] / np.where(from_here_on > 0, from_here_on, 1)
    return hazards


class ByLaw(Order):
    """Positions are ranked by their laws alone, so the choice says nothing about their tokens."""

    reads: ClassVar[tuple[str, ...]] = ("alg_temp",)

    def position_chances(self, confidence: Floats) -> Floats:
        """The chance of each open position to come next."""
        if not self.noise:
            return np.where(np.arange(len(confidence)) == confidence.argmax(), 1.0, 0.0)
        odds: Floats = np.exp((confidence - confidence.max()) / self.noise)
        odds /= odds.sum()
        return odds

    def commit(self, shortlist: Shortlist, quota: int, rng: Rng, pick: Pick) -> None:
        count, size = shortlist.tokens.shape
        is_open, shares = np.ones(count, dtype=bool), np.zeros(count)
        for _ in range(min(quota, count)):
            shares[is_open] = self.position_chances(shortlist.confidence[is_open, 0])
            chances = (shares[:, None] * shortlist.weights).ravel()
            outcomes = chances.nonzero()[0]
            row = outcomes[pick(outcomes, chances[outcomes])] // size
            is_open[row], shares[row] = False, 0
