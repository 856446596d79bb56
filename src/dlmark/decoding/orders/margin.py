"""The position whose best token leads the second by the most comes first."""

from typing import TYPE_CHECKING

from dlmark.decoding.orders.base import ByLaw

if TYPE_CHECKING:
    from torch import Tensor

    from dlmark.decoding.laws import Laws


class Margin(ByLaw):
    def confidence(self, laws: "Laws", tokens: "Tensor", weights: "Tensor") -> "Tensor":
        best = laws.leading(2).chances
        return (best[:, :1] - best[:, 1:].sum(-1, keepdim=True)).expand_as(tokens)
