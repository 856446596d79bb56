"""Keeping an account that has most of the batch from slowing the others' steps.

Where a larger batch costs little more, as on a GPU, it takes part in nearly every step. Where each
output adds its own time, it sits out as many steps as the others need to keep their pace.
"""

from collections import Counter, deque
from collections.abc import Mapping

_SLACK = 1 / 3  # of the others' time, that the busiest account may add to it
_MOST_IN_A_ROW = 16  # joint steps, before the others' own time is taken again


class Pace:
    def __init__(self) -> None:
        # The shorter of two steps counts, since a step that reads a prompt is not typical.
        self._joint: deque[float] = deque([0.0], maxlen=2)
        self._without: deque[float] = deque(maxlen=2)
        self._busiest: str | None = None
        self._sits_out, self._credit, self._in_a_row = False, 0.0, 0

    def who_sits_out(self, work: Mapping[str, int]) -> str | None:
        """Before a step. `work` is each account's part in it."""
        busiest = _with_most_of(Counter(work))
        if busiest != self._busiest:
            self._busiest, self._credit = busiest, 0.0
            self._without.clear()
        self._sits_out = busiest is not None and (
            len(self._without) < 2
            or self._in_a_row >= _MOST_IN_A_ROW
            or self._credit + self._allowed < min(self._joint)
        )
        return busiest if self._sits_out else None

    def note(self, seconds: float) -> None:
        """After that step."""
        (self._without if self._sits_out else self._joint).append(seconds)
        self._in_a_row = 0 if self._sits_out else self._in_a_row + 1
        if self._busiest is not None:
            earned = _SLACK * seconds if self._sits_out else self._allowed - seconds
            self._credit = min(self._credit + earned, max(self._joint))  # none is hoarded

    @property
    def _allowed(self) -> float:
        return (1 + _SLACK) * min(self._without)


def _with_most_of(work: Counter[str]) -> str | None:
    if len(work) < 2:
        return None
    [(account, most)] = work.most_common(1)
    return account if 2 * most > work.total() else None
