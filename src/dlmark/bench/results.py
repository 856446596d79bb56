"""What a preset reports, and the confidence intervals in it. All intervals are 95%."""

import math
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import stats


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float
    high: float
    count: int
    is_share: bool = False

    def __str__(self) -> str:
        if not self.count:
            return "no texts"
        if self.is_share:
            value, low, high = (
                f"{100 * x:.{2 if self.high < 0.03 else 0}f}"
                for x in (self.value, self.low, self.high)
            )
            return f"{value}% ({low} to {high})"
        is_whole = all(x % 1 == 0 for x in (self.value, self.low, self.high))
        digits = 0 if is_whole or abs(self.value) >= 20 else 2
        return f"{self.value:.{digits}f} ({self.low:.{digits}f} to {self.high:.{digits}f})"


def share(outcomes: Iterable[Any]) -> Estimate:
    """With Wilson's interval."""
    hits = np.array(list(outcomes), dtype=bool)
    if not len(hits):
        return Estimate(0, 0, 1, 0, True)
    interval = stats.binomtest(int(hits.sum()), len(hits)).proportion_ci(method="wilson")
    return Estimate(float(hits.mean()), float(interval.low), float(interval.high), len(hits), True)


def mean_share(shares: Iterable[float]) -> Estimate:
    """Of texts that are each tried many times. Wilson's interval counts a text as one trial."""
    values = list(shares)
    if not values:
        return share([])
    count, centre, z = len(values), statistics.fmean(values), float(stats.norm.ppf(0.975))
    radius = z * math.sqrt(centre * (1 - centre) / count + (z / count) ** 2 / 4)
    low, high = ((centre + z**2 / count / 2 + r) / (1 + z**2 / count) for r in (-radius, radius))
    return Estimate(centre, max(low, 0), min(high, 1), count, True)


def found(log10_ps: Iterable[float], level: float) -> Estimate:
    return share(log10_p <= math.log10(level) for log10_p in log10_ps)


def mean(samples: Iterable[float], is_share: bool = False) -> Estimate:
    """With Student's interval."""
    values = np.array(list(samples), dtype=float)
    centre = float(values.mean()) if len(values) else 0.0
    radius = (
        float(stats.t.ppf(0.975, len(values) - 1) * stats.sem(values)) if len(values) > 1 else 0
    )
    low, high = centre - radius, centre + radius
    if is_share:
        low, high = max(low, 0), min(high, 1)
    return Estimate(centre, low, high, len(values), is_share)


def median(samples: Iterable[float]) -> Estimate:
    """With the interval of the sign test. Under six samples, that is only their range."""
    values = sorted(map(float, samples))
    if not (count := len(values)):
        return Estimate(0, 0, 0, 0)
    rank = max(0, int(stats.binom.ppf(0.025, count, 0.5)) - 1)
    return Estimate(statistics.median(values), values[rank], values[-1 - rank], count)


Cell = Estimate | str | int


@dataclass(frozen=True)
class Table:
    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    kind: str = "table"


@dataclass(frozen=True)
class Plot:
    """Each series is a list of (x, y); either may be an `Estimate`, which gets error bars."""

    title: str
    x_label: str
    y_label: str
    series: dict[str, list[tuple[Any, Any]]]
    log_x: bool = False
    log_y: bool = False
    style: str = "lines"  # or "steps"
    kind: str = "plot"


@dataclass(frozen=True)
class Panels:
    """Plots in one picture, with one legend."""

    title: str
    plots: Sequence[Plot]
    kind: str = "panels"


@dataclass(frozen=True)
class Section:
    method: str
    blocks: Sequence[Table | Plot | Panels] = field(default_factory=list)
