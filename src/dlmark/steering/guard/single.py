"""The guard of one output, for callers in Python."""

from collections.abc import Collection, Mapping, Sequence
from copy import copy

import numpy as np

from dlmark.core.arrays import Ints
from dlmark.core.vocabulary import Vocabulary
from dlmark.steering.guard.classes import classes_of
from dlmark.steering.guard.permits import may_enter, settle, start, survey
from dlmark.steering.guard.state import STATE_WORDS


class Guard:
    """Without a vocabulary, it knows only that an output must end where the model ends it."""

    def __init__(
        self, vocabulary: Vocabulary | None, prompt: Sequence[int], end_ids: Collection[int]
    ) -> None:
        self.end_ids, self._classes = frozenset(end_ids), classes_of(vocabulary)
        self._state: Ints = np.empty(STATE_WORDS, np.int64)
        start(vocabulary, prompt, self._state)
        self._next: int | None = None  # the first position that is not settled

    def copy(self) -> "Guard":
        twin = copy(self)
        twin._state = self._state.copy()
        return twin

    def options(
        self, known: Mapping[int, int], guesses: Mapping[int, int], tokens: Mapping[int, list[int]]
    ) -> dict[int, list[bool]]:
        """Which of its `tokens` may replace each position's guess. Guarded ones are left out.

        The first call names the output's first position. From call to call, `known` only grows.
        """
        classes, state, ends = self._classes, self._state, self.end_ids
        first = min([*known, *guesses], default=0) if self._next is None else self._next
        while first in known and first not in guesses and known[first] not in ends:
            settle(classes, state, known[first])
            first += 1
        self._next = first

        stop = max([first - 1, *guesses]) + 1
        while stop in known:
            stop += 1
        stop = next((at for at in range(first, stop) if known.get(at) in ends), stop)
        draft = np.array(
            [guesses.get(at, known.get(at, -1)) for at in range(first, stop)], np.int64
        )
        permits = np.empty(len(draft), np.uint8)
        survey(classes, state, draft, permits)
        return {
            at: [token not in ends and may_enter(classes, state, permit, token) for token in wanted]
            for at, wanted in tokens.items()
            if first <= at < stop
            and guesses[at] not in ends
            and (permit := int(permits[at - first]))
        }
