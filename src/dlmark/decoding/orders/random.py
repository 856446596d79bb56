"""Every masked position is as likely as any other to come next."""

from typing import TYPE_CHECKING

from dlmark.decoding.orders.base import ByLaw

if TYPE_CHECKING:
    from torch import Tensor

    from dlmark.decoding.laws import Laws


class Random(ByLaw):
    reads = ()

    def confidence(self, laws: "Laws", tokens: "Tensor", weights: "Tensor") -> "Tensor":
        return weights.new_zeros(weights.shape)

    @property
    def noise(self) -> float:
        return 1.0
