"""What every scheme provides: a marker for one output, and a score for one text."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dlmark.core.arrays import Floats, Ints, Rng
from dlmark.core.noise import Noise
from dlmark.core.settings import Settings
from dlmark.core.vocabulary import Vocabulary
from dlmark.errors import InputError

NO_CELL = -1
ID_LIMIT = 2**22
MOST_TAGS = 65_536
NEVER = 2**62  # how many places back a cell stood that is new


@dataclass(frozen=True, slots=True)
class Score:
    """`log_p` is a natural log, corrected for every try that the scheme made."""

    log_p: float = 0.0
    scored: int = 0
    mean_score: float | None = None
    z: float | None = None
    tag: int | None = None
    # Each layer alone, under a scheme that has them.
    pairs_log_p: float | None = None
    seal_log_p: float | None = None


@dataclass(frozen=True, slots=True)
class Passage:
    """Tokens [start, end). The score is also corrected for every other window of the text."""

    start: int
    end: int
    score: Score


class TagPart(NamedTuple):
    """Tokens [start, end), and their tag if that is sure."""

    start: int
    end: int
    tag: int | None


class Method(Enum):
    """How a scheme puts its mark in."""

    RACE = auto()  # outcomes race on the clocks of their cells, which is exact
    BIAS = auto()  # `Marker.bias` is added to the logits
    PROPOSE = auto()  # `Marker.propose` draws the candidates

    @property
    def biases(self) -> bool:
        return self is Method.BIAS


@dataclass(frozen=True)
class StepView:
    """What a bias may depend on."""

    number: int  # of the step, counted from 0 over the whole run
    positions: Ints  # those that are masked, ascending
    width: int  # of the logits
    likeliest: Callable[[int], tuple[Ints, Floats]]  # k to tokens and probabilities [positions, k]


class Marker(ABC):
    """One output's view of a scheme. It draws the output's stream or start when it is made."""

    # To steering, each further use of a cell is worth this share of the one before. It adds no
    # evidence, but may outlast an edit that takes the others.
    echo = 0.0

    def __init__(self) -> None:
        self.known: dict[int, int] = {}  # position: token, of all that the detector will see
        self.start: int | None = None  # the output's first position

    @abstractmethod
    def cells(self, positions: Ints, tokens: Ints) -> Ints:
        """The cells that each token would complete at its position: [sides, n], or NO_CELL."""

    @abstractmethod
    def uniforms(self, cells: Ints) -> Floats:
        """The keyed noise of these cells, in this output's stream."""

    def scores(self, cells: Ints) -> Floats:
        """What the detector will add up for these cells."""
        return -np.log(self.uniforms(cells))

    def adjacent_cells(self, lefts: Ints, rights: Ints) -> Ints:
        """The cells that these tokens would make side by side. Steering looks ahead with them."""
        return np.full(np.broadcast(lefts, rights).shape, NO_CELL)

    def bias(self, step: StepView) -> NDArray[np.float32] | None:
        """For `Method.BIAS`: what to add to the logits [positions, width], if anything."""
        return None

    def propose(self, position: int, tokens: Ints, weights: Floats) -> int:
        """For `Method.PROPOSE`: the candidate at a position with this law."""
        raise NotImplementedError


class Scheme(ABC):
    """A scheme, bound to one key. docs/architecture.md tells how to add one."""

    name: ClassVar[str]
    # A frozen dataclass, stored whole in the key. The default of a setting that is added later
    # must do what the scheme did without it, because older keys take that default.
    Settings: ClassVar[type[Any]] = Settings
    key_format: ClassVar[int] = 1  # a release refuses a key file of a format that it does not know

    method = Method.RACE
    policy: str | None = None  # how to mark, if the key holds that
    tags = 0
    cuts_by_tag = False  # whether `read_tags` checks where in a text its tag lies
    tries = 1  # how many ways to a verdict its p-value pays for
    cell_count = 2**62  # every cell lies below this
    # Whether a few stray tokens cost so little that a second reading is not worth its time.
    tolerates_noise = False

    def __init__(self, settings: Any, noise: Noise, vocabulary: Vocabulary | None) -> None:
        self.settings, self.noise, self.vocabulary = settings, noise, vocabulary

    @property
    def exact(self) -> bool:
        return self.method is Method.RACE

    def marker(self, rng: Rng, tag: int | None) -> Marker:
        """For the plain loop. Every scheme needs one but the default, which has the kernel."""
        raise InputError(f"the scheme {self.name} defines no marker")

    @abstractmethod
    def score(self, ids: Ints) -> Score: ...

    def search(self, ids: Ints, log_level: float) -> tuple[Score, list[Passage]]:
        """The score, and the passages whose log p-value is at most `log_level`."""
        score = self.score(ids)
        return score, [Passage(0, len(ids), score)] if score.log_p <= log_level else []

    def score_all(self, texts: Sequence[Ints]) -> list[Score]:
        """`score` of each, for a scheme that is faster with many at once."""
        return list(map(self.score, texts))

    def search_all(
        self, texts: Sequence[Ints], log_levels: Sequence[float]
    ) -> list[tuple[Score, list[Passage]]]:
        return list(map(self.search, texts, log_levels))

    def reads_alike(self, ids: Ints, other: Ints) -> bool:
        """Whether two texts are known to have the same cells, under every key."""
        return False

    def read_tags(self, ids: Ints, score: Score, log_level: float) -> list[TagPart]:
        """The parts of a text that was found with this score, cut where its tag changes.

        Tags have independent noise, so a wrong one passes the level only by a false positive.
        """
        return [TagPart(0, len(ids), score.tag if score.log_p <= log_level else None)]

    def with_every_step(self) -> "Scheme":
        """The variant that reuses a position's noise at every step."""
        raise InputError(f"every-step noise is for the gumbel scheme, not {self.name}")


def distinct(values: Ints) -> Ints:
    """The sorted, distinct values. Several times faster than `np.unique` on short arrays."""
    ordered = np.sort(values)
    first = np.ones(len(ordered), dtype=bool)
    np.not_equal(ordered[1:], ordered[:-1], out=first[1:])
    return ordered[first]
