"""What a strength asks of steering, and the limits that it sets. This needs no Numba."""

import math
from typing import NamedTuple

from dlmark.core.tails import z_of

MOST_STRENGTH = 4
USUAL_TOKENS = 200  # that are found at strength 1
LIFTS_THE_LIMITS = (
    "A strength above 1 lifts the limits on steering: it may change the opening of an answer, and "
    "write tokens that have under a tenth of the probability of the model's best."
)

_RATE = 0.31  # in standard deviations of a cell's score, for each token and a weight of 1
_FLOOR, _LEAST_FLOOR = 0.1, 1e-5
_MOST_PRICE = 1.6
_OPENING = 24
_CELLS_PER_TOKEN, _SHORTFALL = 0.85, 7.0


class Limits(NamedTuple):
    floor: float  # the share of the best token's probability that another must have
    most_price: float  # in log probability, for one standard deviation of score
    opening: int  # tokens that are left alone


def limits(strength: float) -> Limits:
    """Up to strength 1 they are fixed."""
    lift = max(strength, 1)
    floor = max(_FLOOR ** (2 * lift - 1), _LEAST_FLOOR)
    return Limits(floor, _MOST_PRICE * lift**2, round(_OPENING / lift**2))


def rates(strength: float, weights: tuple[float, ...]) -> list[float]:
    """The score that each layer is owed for a token."""
    return [strength * _RATE * weight for weight in weights]


def strength_for(p_value: float, tokens: float, tries: int) -> float:
    """That at which so many tokens mostly reach this p-value, if the model leaves enough choice."""
    z = z_of(p_value / tries)
    # The last term allows for the long tail of the older schemes' scores.
    needed = (z + 1) * math.sqrt(_CELLS_PER_TOKEN * tokens) + _SHORTFALL + z**2 / 3
    return min(needed / (tokens * _RATE), MOST_STRENGTH)
