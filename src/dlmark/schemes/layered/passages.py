"""Finding passages by their pairs, and telling which parts of them carry the seal.

The search never looks at the seal. So whoever can forge pairs has no say in where it is tested.
"""

import math
from collections.abc import Iterator

import numpy as np

from dlmark.core.tails import best_of
from dlmark.schemes.base import Score
from dlmark.schemes.layered.evidence import Evidence, best_stretch, log_p_of
from dlmark.schemes.layered.stretches import Presence, Stretch, even_drift, rising
from dlmark.schemes.layered.windows import passing_windows

_PAIR_DRIFT = 0.08  # about half of the share that the default mark adds
_PAIR_FALL = 40.0  # a passage is cut where its pairs fall so far behind that drift
_SEAL = Presence(least_mean=1.12, fall=20.0, margin=1.0)
_FEWEST_PLACES = 32
_CUTS_APART = 16


def passages(pairs: Evidence, seal: Evidence, log_level: float) -> list[tuple[int, int, Score]]:
    """Places [start, end), each with a score that has paid for the search."""
    found = list(_by_pairs(pairs, log_level))
    return [
        (
            start,
            end,
            Score(max(log_p, own), pairs_log_p=own, seal_log_p=best_of(sealed, len(found))),
        )
        for whole, log_p in found
        for (start, end), sealed in _by_seal(seal, whole)
        if (own := log_p_of(*pairs.total(start, end))) <= log_level or (start, end) == whole
        if own < 0
    ]


def _by_pairs(pairs: Evidence, log_level: float) -> Iterator[tuple[Stretch, float]]:
    """Windows pass first. The edges of what they cover are then only estimated."""
    if not (windows := list(passing_windows(pairs, log_level))):
        return
    starts, ends, log_ps = map(np.array, zip(*windows, strict=True))
    size = len(pairs.cells)
    depth = (
        np.bincount(starts, minlength=size + 1) - np.bincount(ends, minlength=size + 1)
    ).cumsum()
    edges = np.diff(depth > 0, prepend=False).nonzero()[0].tolist()
    for low, high in zip(edges[::2], edges[1::2], strict=True):
        # A short window may pass where the edge of a strong passage lies just outside it.
        low, high = max(0, low - _FEWEST_PLACES), min(size, high + _FEWEST_PLACES)
        total, shape = pairs.total(low, high)
        drift = max(_PAIR_DRIFT, 0.4 * (total / shape - 1))
        for start, end in rising(pairs, (low, high), drift, _PAIR_FALL):
            start, end = _tightened(pairs, start, end)
            shared = np.minimum(ends, end) - np.maximum(starts, start)
            best = log_ps[2 * shared >= np.minimum(ends - starts, end - start)].min(initial=0)
            own = log_p_of(*pairs.total(start, end))
            if max(best, own) <= log_level:
                yield (start, end), float(max(best, own))


def _tightened(pairs: Evidence, start: int, end: int) -> Stretch:
    total, shape = pairs.total(start, end)
    mean = max(total / max(shape, 1), 1 + _PAIR_DRIFT)
    low, high, _ = best_stretch(pairs.gains(start, end, even_drift(mean)))
    return start + low, start + high


def _by_seal(seal: Evidence, whole: Stretch) -> Iterator[tuple[Stretch, float]]:
    """The parts of a passage, each with the log p-value of its seal."""
    start, end = whole
    in_whole = log_p_of(*seal.total(start, end))
    steps = math.ceil((end - start) / _CUTS_APART)
    sealed: list[tuple[Stretch, float]] = []
    for _, rise in _SEAL.within(seal, whole, ends=whole):
        # Cuts fall on a grid, so that there are few parts to pay for. They move into the seal.
        low = start + math.ceil((rise[0] - start) / _CUTS_APART) * _CUTS_APART
        high = end if rise[1] == end else rise[1] - (rise[1] - start) % _CUTS_APART
        own = log_p_of(*seal.total(low, max(low, high)))
        # The whole's seal vouches for a part only if that part is strong alone.
        paid = min(best_of(in_whole, 1.25), best_of(own, 5 * steps * (steps + 1) / 2))
        if max(own, paid) < math.log(0.05):
            sealed.append(((low, high), max(own, paid)))
    reached = start
    for (low, high), log_p in sealed:
        if low - reached >= _FEWEST_PLACES:
            yield (reached, low), 0.0
        yield (low, high), log_p
        reached = high
    if not sealed or end - reached >= _FEWEST_PLACES:
        yield (reached, end), 0.0
