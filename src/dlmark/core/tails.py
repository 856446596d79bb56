"""Exact null laws of the scores, as natural logs so that no p-value underflows."""

import math
from functools import lru_cache

import numpy as np

from dlmark.core.arrays import Floats


def log_gamma_tail(total: float, cells: int) -> float:
    """log P(a sum of `cells` independent Exp(1) is at least `total`)."""
    if total <= 0 or cells == 0:
        return 0.0
    return _log_sum(_log_poisson(total, cells))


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


def _log_sum(terms: Floats) -> float:
    peak = float(terms.max())
    return min(0.0, peak + math.log(np.exp(terms - peak).sum()))


def _log_poisson(mean: float, count: int) -> Floats:
    return np.arange(count) * math.log(mean) - mean - _log_factorials(count)[:count]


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
