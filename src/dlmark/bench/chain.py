"""A toy language model, for experiments that need thousands of outputs or another language."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from functools import cached_property
from itertools import pairwise

import numpy as np

from dlmark.core.arrays import Floats, Ints, Rng
from dlmark.core.clocks import draw
from dlmark.decoding.settings import Sampling
from dlmark.decoding.step import commit
from dlmark.decoding.turn import Turn
from dlmark.errors import ModelError
from dlmark.key import Key
from dlmark.marking.base import Mark
from dlmark.marking.plain import PlainMark
from dlmark.marking.policy import Marking
from dlmark.marking.start import start_mark
from dlmark.schemes.base import Method, StepView
from dlmark.schemes.layered.kernel.layout import Shortlists

_ONE_PLACE = Sampling(remasking="random")
Tilt = Callable[[list[int], Ints], Floats]  # the text so far and the options, to a factor for each


class Chain:
    """Each token follows the one before as often as it did in the texts given."""

    def __init__(self, texts: Iterable[Ints], most_tokens: int | None = None) -> None:
        ids = np.concatenate(list(texts)).tolist()
        common = {token for token, _ in Counter(ids).most_common(most_tokens)}
        ids = [token for token in ids if token in common]
        followers: dict[int, Counter[int]] = defaultdict(Counter)
        for token, following in pairwise([*ids, ids[0]]):
            followers[token][following] += 1
        self._ids = ids
        self.laws: dict[int, tuple[Ints, Floats]] = {}
        for token, counts in followers.items():
            options, weights = np.array(sorted(counts.items())).T
            self.laws[token] = options, weights / weights.sum()
        self.places = np.zeros(max(self.laws) + 1, dtype=np.int64)  # of each token among the laws
        self.places[list(self.laws)] = np.arange(len(self.laws))

    def write(
        self,
        length: int,
        rng: np.random.Generator,
        key: Key | None = None,
        tilt: Tilt | None = None,
    ) -> list[int]:
        token = self._ids[int(rng.integers(len(self._ids)))]
        written: list[int] = []
        marking = Marking(policy="exact" if key and key.engine.exact else None)
        mark = key and start_mark(marking.plan(key), rng)
        for position in range(length):
            options, weights = self.laws[token]
            if tilt is not None:
                weights = weights * tilt(written, options)
            if mark:
                token = self._marked(mark, position, options, weights, rng)
            else:
                token = int(options[draw(weights, rng)])
            written.append(token)
        return written

    def openings(self, count: int, rng: Rng) -> Ints:
        return self._pairs[1][rng.integers(len(self._ids), size=count)]

    def followers(self, tokens: Ints, count: int, rng: Rng) -> Ints:
        """So many draws of what follows each token."""
        starts, following = self._pairs
        first, size = starts[tokens, None], (starts[tokens + 1] - starts[tokens])[:, None]
        return following[first + (size * rng.random((len(tokens), count))).astype(np.int64)]

    def chances(self, tokens: Ints, following: Ints) -> Floats:
        """With a floor for the pairs and the tokens that it never saw."""
        places = np.full(max(tokens.max(), following.max(), len(self.places)) + 1, -1)
        places[list(self.laws)] = np.arange(len(self.laws))
        table = np.full((len(self.laws) + 1,) * 2, 1 / len(self.laws))
        for token, (options, weights) in self.laws.items():
            table[places[token]] = weights.min() / 2
            table[places[token], places[options]] = weights
        return table[places[tokens], places[following]]

    @cached_property
    def _pairs(self) -> tuple[Ints, Ints]:
        """Where each token's followers start, and all followers in the order of those tokens."""
        ids = np.array(self._ids)
        return np.append(0, np.bincount(ids).cumsum()), np.roll(ids, -1)[ids.argsort(kind="stable")]

    def _marked(self, mark: Mark, position: int, options: Ints, weights: Floats, rng: Rng) -> int:
        def likeliest(count: int) -> tuple[Ints, Floats]:
            best = (-weights).argsort()[None, :count]
            return options[best], weights[best]

        mark.begin_at(position)
        positions = np.array([position])
        if isinstance(mark, PlainMark):
            if mark.plan.scheme.method is Method.PROPOSE:
                mark.observe(position, token := mark.marker.propose(position, options, weights))
                return token
            bias = mark.marker.bias(StepView(position, positions, len(self.places), likeliest))
            if bias is not None:
                weights = weights * np.exp(bias[0, options].astype(np.float64))
        tokens, chances = np.array([options]), np.array([weights / weights.sum()], np.float32)
        lists = Shortlists(positions, tokens, chances, chances, tokens, chances)
        [outcome] = commit([Turn(_ONE_PLACE, positions, 1, position, rng, mark)], lists)
        if isinstance(outcome, ModelError):
            raise outcome
        return outcome[0].token
