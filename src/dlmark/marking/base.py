"""What every loop may ask of one output's mark."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from dlmark.core.compiled import Record
from dlmark.marking.policy import Plan


class Commit(NamedTuple):
    position: int
    token: int
    is_pushed: bool = False  # steering chose it in place of the sampler's own


@dataclass(frozen=True, slots=True)
class Tally:
    pushed: int = 0  # commits that steering replaced
    guarded: int = 0  # and that it left alone, because they have one right form
    given_up: float = 0.0  # log probability


class Mark(ABC):
    """`start_mark` makes one. Positions may start anywhere."""

    plan: Plan
    steering: Record  # the state of the rule, which stays blank under a plan that does not steer

    @property
    def floor(self) -> float:
        """The share of the probability of a position's best token that steering asks of another."""
        return float(self.steering["floor"]) or 1.0

    @property
    def tally(self) -> Tally:
        return Tally(*(self.steering[name].item() for name in ("pushed", "guarded", "given_up")))

    @abstractmethod
    def begin_at(self, position: int) -> None:
        """The first position that is ever named is taken for the start of the output."""

    @abstractmethod
    def token_at(self, position: int) -> int | None: ...

    @abstractmethod
    def _write(self, position: int, token: int, is_due: bool) -> None: ...

    def observe(self, position: int, token: int) -> None:
        """Note a token that was not drawn here. One that it replaces loses its evidence."""
        self._write(position, token, False)

    def settle(self, first: int, tokens: Iterable[int]) -> None:
        """The final tokens of a block, whatever stood there before."""
        for position, token in enumerate(map(int, tokens), first):
            if self.token_at(position) != token:
                self._write(position, token, True)
