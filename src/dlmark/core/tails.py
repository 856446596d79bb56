"""Exact null laws of the scores, as natural logs so that no p-value underflows."""

import math
import sys
from functools import lru_cache
from statistics import NormalDist

import numpy as np

from dlmark.core.arrays import Floats

_NORMAL = NormalDist()


def log_gamma_tail(total: float, cells: int) -> float:
    """log P(a sum of `cells` independent Exp(1) is at least `total`)."""
    if total <= 0 or cells == 0:
        return 0.0
    # It is the chance that a Poisson count of mean `total` lies below `cells`. On the side of
    # `cells` away from that mean, the masses fall so fast that any further ones are rounded away.
    terms = int(9 * math.sqrt(cells)) + 25
    if total >= cells:
        ratios = np.arange(cells - 1.0, max(cells - 1 - terms, 0), -1) / total
        return _log_poisson_sum(total, cells - 1, ratios)
    ratios = total / np.arange(cells + 1.0, cells + terms)
    return math.log1p(-math.exp(_log_poisson_sum(total, cells, ratios)))


def log_binomial_tail(hits: int, cells: int, share: float) -> float:
    """log P(Binomial(cells, share) is at least `hits`)."""
    if hits <= 0:
        return 0.0
    return _log_sum(_log_binomial(cells, share)[hits:])


def log_chernoff_bound(mean_score: float, cells: int, offsets: int) -> float:
    """The log of the paper's bound m exp(-L (zeta - ln(1 + zeta))), where zeta = score - 1."""
    if mean_score <= 1:
        return 0.0
    return min(0.0, math.log(offsets) - cells * (mean_score - 1 - math.log(mean_score)))


def best_of(log_p: float, tries: float) -> float:
    """The Bonferroni correction, which holds however the tries depend on each other."""
    return min(0.0, log_p + math.log(tries))


def z_of(p_value: float) -> float:
    """The value that a standard normal variable exceeds with this chance."""
    return -_NORMAL.inv_cdf(max(p_value, sys.float_info.min))


def _log_sum(terms: Floats) -> float:
    peak = float(terms.max())
    return min(0.0, peak + math.log(np.exp(terms - peak).sum()))


def _log_poisson_sum(mean: float, count: int, ratios: Floats) -> float:
    """The mass at `count`, and those that follow from it by these ratios."""
    others = np.add.reduce(np.multiply.accumulate(ratios))
    return float(count * math.log(mean) - mean - math.lgamma(count + 1) + math.log1p(others))


def _log_binomial(trials: int, share: float) -> Floats:
    factorials = _log_factorials(trials)[: trials + 1]
    constant = factorials[-1] + trials * math.log1p(-share)
    log_odds = math.log(share) - math.log1p(-share)
    log_masses: Floats = np.arange(trials + 1) * log_odds + constant - factorials - factorials[::-1]
    return log_masses


def _log_factorials(largest: int) -> Floats:
    return _log_factorial_table(max(12, largest.bit_length()))


@lru_cache(maxsize=4)
def _log_factorial_table(bits: int) -> Floats:
    return np.fromiter(map(math.lgamma, range(1, 2**bits + 1)), dtype=np.float64)
