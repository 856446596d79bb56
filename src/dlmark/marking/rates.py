"""How much evidence a steady mark adds for each token, and what that finds."""

import math
from statistics import NormalDist

from dlmark.detection.detector import WRONG_TAG_RATE

# In score above chance, at strength 1.
PAIR_RATE, SEAL_RATE = 0.435, 0.29
_PAIRS_PER_TOKEN, _RUNS_PER_TOKEN = 0.75, 0.94  # distinct cells, in English prose
_TAG_TOKENS = 250  # a tag can be read from so many
_TRIES = 8  # the share of the level that both layers together have, and a second reading
_SHORTFALL = 10.0  # a stretch of an output may lag so far behind the rate


def rates(strength: float, tags: int) -> tuple[float, float, float]:
    """Of pairs, the seal, and a tag that is one of so many."""
    for_tag = _excess(WRONG_TAG_RATE / _TRIES / max(tags, 1), _PAIRS_PER_TOKEN * _TAG_TOKENS)
    return strength * PAIR_RATE, strength * SEAL_RATE, strength * bool(tags) * for_tag / _TAG_TOKENS


def strength_for(p_value: float, tokens: float) -> float:
    """That at which so many tokens reach this p-value, if the model leaves enough choice."""
    needed = _excess(p_value / _TRIES, (_PAIRS_PER_TOKEN + _RUNS_PER_TOKEN) * tokens)
    return (needed + _SHORTFALL) / (tokens * (PAIR_RATE + SEAL_RATE))


def _excess(p_value: float, cells: float) -> float:
    """By Wilson and Hilferty's quantile of a Gamma law."""
    z = -NormalDist().inv_cdf(max(p_value, 1e-300))
    return 1.01 * cells * (1 - 1 / (9 * cells) + z / (3 * math.sqrt(cells))) ** 3 - cells
