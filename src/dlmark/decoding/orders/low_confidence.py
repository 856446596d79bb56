"""LLaDA's order: by the candidate's probability before temperature and filters."""

from typing import TYPE_CHECKING

from dlmark.decoding.orders.base import ByToken

if TYPE_CHECKING:
    from torch import Tensor

    from dlmark.decoding.laws import Laws


class LowConfidence(ByToken):
    def confidence(self, laws: "Laws", tokens: "Tensor", weights: "Tensor") -> "Tensor":
        return laws.untempered(tokens)
