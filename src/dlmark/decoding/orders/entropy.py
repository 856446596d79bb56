"""The position whose law has the least entropy comes first."""

from typing import TYPE_CHECKING

from dlmark.decoding.orders.base import ByLaw

if TYPE_CHECKING:
    from torch import Tensor

    from dlmark.decoding.laws import Laws


class Entropy(ByLaw):
    def confidence(self, laws: "Laws", tokens: "Tensor", weights: "Tensor") -> "Tensor":
        return -laws.entropy().expand_as(tokens)
