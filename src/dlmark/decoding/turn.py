"""One output's part in a step."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Protocol

from dlmark.core.arrays import Ints, Rng
from dlmark.decoding.settings import Sampling
from dlmark.errors import ModelError
from dlmark.marking.base import Commit, Mark

Outcome = list[Commit] | ModelError


@dataclass(frozen=True, slots=True)
class Turn:
    settings: Sampling
    positions: Ints  # the masks to choose from, ascending
    quota: int
    number: int  # of the step, over the whole run
    rng: Rng
    mark: Mark | None
    end_ids: Collection[int] = ()


class HasPositions(Protocol):
    """A turn or a draft."""

    @property
    def settings(self) -> Sampling: ...
    @property
    def positions(self) -> Ints: ...


def rows_of(turns: Sequence[HasPositions]) -> Iterator[slice]:
    """Where each turn's masks lie among those of all."""
    edges = list(accumulate((len(turn.positions) for turn in turns), initial=0))
    return map(slice, edges, edges[1:])


def no_law() -> ModelError:
    return ModelError("the model's logits hold NaN or infinity, or rule out every token")
