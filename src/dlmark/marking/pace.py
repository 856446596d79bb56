"""What a unit of score is worth to steering, in log probability, in each stream or layer.

A steady mark owes each layer a rate for every token, and pays more the further it falls behind. An
older key has a target p-value and a deadline instead. Both steering loops keep this same record.
"""

import math
from statistics import NormalDist

import numpy as np

from dlmark.core.compiled import Record, inner, lean
from dlmark.schemes.layered.cells import LAYERS

MOST_COLUMNS = 256
FIELDS = [
    ("lead", "f8", MOST_COLUMNS),  # score above chance; under a steady mark, above the rate too
    ("prices", "f8", MOST_COLUMNS),
    ("rates", "f8", len(LAYERS)),
    ("share", "f8"),  # of the probability of a position's best token, that another must have
    ("repeat_cost", "f8"),  # in score, since a loop adds no evidence
    ("z", "f8"),
    ("horizon", "f8"),
    ("raced_excess", "f8"),  # what the sampler's own commits scored above chance
    ("columns", "i8"),
    ("is_steady", "i8"),
    ("length", "i8"),
    ("committed", "i8"),
    ("cells", "i8"),
]

# A sharp model has too few tokens at 1% for a strong mark, which lowers the bar.
_SHARE, _STEADY_SHARE, _LEAST_SHARE = 0.01, 0.003, 1e-5
# A steady mark needs less, because its prices rise during a loop.
_REPEAT_COST, _STEADY_REPEAT_COST = 0.5, 0.15
_MOST_PRICE = 6.0

_DEBT_FOR_A_PRICE = 5.0
_FIRST_DEBT = 10.0  # about what a sharp model settles at, so the opening is marked like the rest
# Evidence in one part of an output does not help another. So little of either is carried on.
_MOST_CREDIT, _MOST_DEBT = 6.0, 30.0

_MARGIN = 1.5  # nats, for cells that are lost when the text is tokenised again
_PRICE = 4.0  # for each unit of score that a token still has to add
_STREAM_FOCUS = 0.27  # the detector pays for every stream, so the leading ones are followed
_LEAST_TOKENS_LEFT = 8
_TRIAL_SHARE = 1 / 8  # of the way, a random sampler is left to show what the races give


def start_steady(pace: Record, rates: tuple[float, ...], strength: float) -> None:
    pace["is_steady"], pace["columns"], pace["rates"] = True, len(rates), rates
    pace["lead"][: len(rates)] = [-_FIRST_DEBT * min(strength, 1) * (rate > 0) for rate in rates]
    pace["share"] = max(_STEADY_SHARE ** max(strength, 1), _LEAST_SHARE)
    pace["repeat_cost"] = _STEADY_REPEAT_COST


def start_deadline(
    pace: Record, streams: int, target_p: float, tries: int, length: int, horizon: float
) -> None:
    pace["columns"], pace["length"], pace["horizon"] = streams, length, horizon
    pace["z"] = -NormalDist().inv_cdf(max(target_p / tries * math.exp(-_MARGIN), 1e-300))
    pace["share"] = min(_SHARE, max(target_p**0.25, _LEAST_SHARE))
    pace["repeat_cost"] = _REPEAT_COST


@lean
def tick(pace: Record) -> None:
    """A token was written, and its cells have been added to the lead."""
    pace.committed += 1
    for layer in range(pace.columns if pace.is_steady else 0):
        lead = pace.lead[layer] - pace.rates[layer]
        pace.lead[layer] = min(max(lead, -_MOST_DEBT), _MOST_CREDIT)


@lean
def set_prices(pace: Record, is_random: bool) -> bool:
    """False while the evidence is on course."""
    total = 0.0
    if pace.is_steady:
        for layer in range(pace.columns):
            pace.prices[layer] = min(max(-pace.lead[layer] / _DEBT_FOR_A_PRICE, 0), _MOST_PRICE)
            total += pace.prices[layer]
        return total > 0
    best = -np.inf
    for stream in range(pace.columns):
        best = max(best, pace.lead[stream])
    price = _price_of_deadline(pace, best, is_random)
    for stream in range(pace.columns):
        pace.prices[stream] = math.exp(_STREAM_FOCUS * (pace.lead[stream] - best))
        total += pace.prices[stream]
    for stream in range(pace.columns):
        pace.prices[stream] *= price / total
    return price > 0


@inner
def _price_of_deadline(pace: Record, lead: float, is_random: bool) -> float:
    done = pace.committed
    if is_random and done < _TRIAL_SHARE * pace.horizon:
        return 0.0
    rest = pace.length - done  # an output may run past the length that it was steered for
    left = max(pace.horizon - done, rest if 0 < rest < _LEAST_TOKENS_LEFT else _LEAST_TOKENS_LEFT)
    cells = pace.cells + left
    # The quantile of a Gamma law, by Wilson and Hilferty.
    goal = cells * (1 - 1 / (9 * cells) + pace.z / (3 * math.sqrt(cells))) ** 3
    from_races = max(0, pace.raced_excess - math.sqrt(done)) / max(done, 1)
    # Chance alone adds 1 for each cell, give or take the root of their number.
    expected = pace.cells + lead + left * (1 + from_races) - 0.5 * math.sqrt(left)
    return float(min(max(_PRICE * (goal - expected) / left, 0), _MOST_PRICE))
