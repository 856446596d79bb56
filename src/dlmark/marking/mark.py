"""The watermark's state for one output."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from dlmark.core.arrays import Floats, Ints, Rng
from dlmark.core.checks import check_integer
from dlmark.core.clocks import Clocks, draw
from dlmark.core.settings import Settings, setting
from dlmark.errors import InputError
from dlmark.key import Key
from dlmark.marking.steering import Steering
from dlmark.schemes.base import NO_CELL, Method, Scheme, distinct

_LEAST_KEYED = 1e-6  # of a race; a rarer outcome is not worth a clock's memory


@dataclass(frozen=True)
class Marking(Settings):
    """How to mark one output. None of this is in the key."""

    tag: int | None = setting(None, "embed a number; the key must have tags")
    every_step: bool = setting(False, "gumbel as the paper wrote it; not exact")
    target_p: float | None = setting(
        None, "steer tokens to reach this p-value; not exact", "P", above=0, below=1
    )
    guard: bool = setting(True, "keep steering away from code, numbers, names and JSON")

    def scheme_of(self, key: Key) -> Scheme:
        """The key's scheme, if it can mark in this way."""
        if not isinstance(key, Key):
            raise InputError("key must be a dlmark.Key; see Key.load")
        scheme = key.engine.with_every_step() if self.every_step else key.engine
        if self.tag is not None:
            if not scheme.tags:
                raise InputError("this key has no tags; make one with keygen --tags N")
            check_integer("tag", self.tag, 0, scheme.tags - 1)
        if self.target_p is not None and not scheme.exact:
            raise InputError("a target p-value needs an exact scheme, without every-step noise")
        return scheme

    def check(self, key: Key | None, temperature: float) -> None:
        """Refuse what would come out unmarked, or would have no effect."""
        if key is None:
            if self.tag is not None or self.every_step or self.target_p is not None:
                raise InputError("a tag, every-step noise and a target p-value each need a key")
        elif self.scheme_of(key).method is not Method.BIAS and not (temperature or self.target_p):
            raise InputError(
                f"{key.scheme} cannot mark text at temperature 0, where sampling has no "
                "randomness; raise the temperature, or steer with --target-p 1e-6 (target_p in "
                "Python), which is not exact"
            )


class Mark:
    """Positions may start anywhere. Steering needs the `length`, and minds the rest."""

    def __init__(
        self,
        key: Key,
        marking: Marking,
        rng: Rng,
        *,
        length: int = 0,
        prompt: Sequence[int] = (),
        end_ids: Collection[int] = (),
    ) -> None:
        scheme = marking.scheme_of(key)
        self.method, self.marker, self._rng = scheme.method, scheme.marker(rng, marking.tag), rng
        self.clocks = Clocks(self.marker.uniforms, scheme.cell_count, rng)
        self.steering = None
        if marking.target_p is not None:
            from dlmark.marking.guard import Guard  # it needs Numba

            guard = Guard(scheme.vocabulary if marking.guard else None, prompt, end_ids)
            self.steering = Steering(self.marker, guard, marking.target_p, scheme.tries, length)

    @property
    def exact(self) -> bool:
        """Whether the output has the law of the unwatermarked sampler."""
        return self.method is Method.RACE and self.steering is None

    def begin_at(self, position: int) -> None:
        """The first position that is ever named is taken for the start of the output."""
        if self.marker.start is None:
            self.marker.start = position

    def observe(self, position: int, token: int) -> None:
        """Note a token that the detector will see, but that was not drawn here."""
        self.begin_at(position)
        if self.steering:
            self.steering.count(position, token)
        self.marker.known[position] = token

    def race(self, positions: Ints, tokens: Ints, chances: Floats) -> int:
        """Draw an index with these chances, and note its outcome: a token at a position.

        `chances` may have one more entry, for committing nothing.
        """
        self.begin_at(int(positions[0]))
        is_keyed = self.method is Method.RACE and len(chances) > 1
        winner = self._keyed(positions, tokens, chances) if is_keyed else draw(chances, self._rng)
        if winner < len(tokens):
            self.marker.known[int(positions[winner])] = int(tokens[winner])
        return winner

    def _keyed(self, positions: Ints, tokens: Ints, chances: Floats) -> int:
        listed = (chances[: len(tokens)] > _LEAST_KEYED).nonzero()[0]
        if not len(listed):
            return draw(chances, self._rng)
        cells = self.marker.cells(positions[listed], tokens[listed])
        # An outcome's chance is shared between its cells. Where cells coincide, their rates add.
        is_cell = cells != NO_CELL
        entrant, touched = is_cell.nonzero()[1], cells[is_cell]
        keyed = self.marker.keyed_share
        shares = keyed * chances[listed[entrant]] / is_cell.sum(axis=0)[entrant]
        racing = distinct(touched)
        cell_of_share = racing.searchsorted(touched)
        unkeyed = chances.copy()
        unkeyed[listed[entrant]] *= 1 - keyed

        rates = np.bincount(cell_of_share, shares).astype(np.float64, copy=False)
        winner = self.clocks.race(racing, rates, unkeyed.sum())
        if winner is None:
            return draw(unkeyed, self._rng)
        return int(listed[entrant[draw(shares * (cell_of_share == winner), self._rng)]])
