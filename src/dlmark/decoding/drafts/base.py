"""An open block under a sampler that may rewrite it."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np
from torch import Tensor

from dlmark.core.arrays import Ints, Rng
from dlmark.decoding.settings import Sampling
from dlmark.errors import ModelError
from dlmark.marking.base import Mark


@dataclass(eq=False)
class Draft(ABC):
    """It takes the place of a `Turn` in every step, until it is final."""

    settings: Sampling
    positions: Ints  # the whole block, without a gap
    mask_id: int
    steps: int  # the block's share
    number: int  # of the next step, over the whole run
    rng: Rng
    mark: Mark | None
    end_ids: Collection[int] = ()

    tokens: Ints = field(init=False)  # what the model is shown next, with the mask for noise
    belief: Tensor | None = field(init=False, default=None)  # logits that it is shown as well
    taken: int = field(init=False, default=0)  # steps
    is_final: bool = field(init=False, default=False)
    error: ModelError | None = field(init=False, default=None)

    def __post_init__(self) -> None:
        self.tokens = np.full(len(self.positions), self.mask_id)

    @property
    def first(self) -> int:
        return int(self.positions[0])

    @classmethod
    @abstractmethod
    def revise(cls, drafts: Sequence[Self], logits: Tensor) -> None:
        """Set each one's `tokens`, and its `is_final` or its `error`.

        `logits` [all their positions, vocabulary] is used up. All are marked, or none is.
        """
