"""A race between keyed clocks that can be run again (rule 2 of docs/proofs.md)."""

from collections.abc import Callable

import numpy as np

from dlmark.core.arrays import Floats, Ints, Rng

LEAST_KEYED = 1e-6  # of a race; a rarer outcome is not worth a clock


class Clocks:
    """The clocks of one output. `uniforms` gives the keyed noise of cells below `cell_count`.

    Only the time that each clock has run is stored. A clock that has run out is replaced by an
    unkeyed one, which has no memory and so need not be kept.
    """

    def __init__(self, uniforms: Callable[[Ints], Floats], cell_count: int, rng: Rng) -> None:
        self._uniforms, self._rng = uniforms, rng
        # Sorted, and closed by a cell that never races, so that every search lands on an entry.
        self._cells = np.array([cell_count], dtype=np.int32 if cell_count < 2**31 else np.int64)
        self._spent = np.zeros(1)

    @property
    def nbytes(self) -> int:
        return self._cells.nbytes + self._spent.nbytes

    def race(self, cells: Ints, rates: Floats, unkeyed_rate: float = 0.0) -> int | None:
        """The index of the winner among sorted, distinct cells, or None if the unkeyed one wins."""
        if not len(cells):
            return None
        narrow = cells.astype(self._cells.dtype)
        places = self._cells.searchsorted(narrow)
        stored = self._cells[places] == narrow
        spent = np.where(stored, self._spent[places], 0)

        left = -np.log1p(-self._uniforms(cells)) - spent
        if left.min() <= 0:
            left = np.where(left > 0, left, self._rng.exponential(size=len(left)))
        times = left / rates
        first = int(times.argmin())
        deadline = self._rng.exponential() / unkeyed_rate if unkeyed_rate > 0 else np.inf
        winner = first if times[first] <= deadline else None

        spent += rates * min(times[first], deadline)
        if winner is not None:
            spent[winner] = np.inf
        self._spent[places[stored]] = spent[stored]
        if not stored.all():
            # Both parts are sorted, which a stable sort merges in linear time.
            merged = np.concatenate([self._cells, narrow[~stored]])
            order = merged.argsort(kind="stable")
            self._cells = merged[order]
            self._spent = np.concatenate([self._spent, spent[~stored]])[order]
        return winner


def draw(weights: Floats, rng: Rng) -> int:
    """An index with probability proportional to its weight, from unkeyed randomness."""
    cumulative = weights.cumsum()
    return int(cumulative.searchsorted((1 - rng.random()) * cumulative[-1]))
