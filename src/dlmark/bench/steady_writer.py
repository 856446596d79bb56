"""Very many outputs under a layered key: a chain, decoded greedily through the batched step."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dlmark.bench.chain import Chain
from dlmark.core.arrays import Ints, Rng
from dlmark.key import Key
from dlmark.marking.policy import Marking
from dlmark.marking.slots import SlotMark, companies
from dlmark.schemes.layered.kernel import calls
from dlmark.schemes.layered.kernel.layout import TURN, UNKNOWN, Shortlists

_OPTIONS, _SHARPNESS, _AT_ONCE = 12, 3, 250


class Outputs(NamedTuple):
    """[outputs, tokens] each."""

    ids: Ints
    gaps: NDArray[np.float32]  # how far, in log probability, a token was behind the likeliest


def write_steadily(chain: Chain, key: Key, count: int, length: int, rng: Rng) -> Iterator[Outputs]:
    """In batches. The guard is off, since a chain's text has no syntax."""
    plan = Marking(guard=False).plan(key, is_greedy=True)
    _held = SlotMark(plan, 0, (), ())  # or its slab would be freed and made again for each batch
    for done in range(0, count, _AT_ONCE):
        size = min(_AT_ONCE, count - done)
        yield _write(chain, [SlotMark(plan, 0, (), ()) for _ in range(size)], length, rng)


def _write(chain: Chain, marks: list[SlotMark], length: int, rng: Rng) -> Outputs:
    count = len(marks)
    rows, turns = np.arange(count), np.zeros(count, TURN)
    turns["slot"], turns["first"] = [mark.index for mark in marks], rows
    turns["count"] = turns["quota"] = 1
    batches = [(shared, turns[numbers]) for shared, numbers in companies(marks)]

    ones, chosen = np.ones((count, 1), np.float32), chain.openings(count, rng)
    outputs = Outputs(np.empty((count, length), np.int64), np.empty((count, length), np.float32))
    for position in range(length):
        tokens, chances = _sharp_laws(chain, chosen, rng)
        best, positions = tokens[:, :1].copy(), np.full(count, position)
        lists = Shortlists(positions, best, ones, ones, tokens, chances)
        chosen = np.full(count, UNKNOWN)
        for shared, own_turns in batches:
            calls.step(*shared, own_turns, lists, chosen, np.zeros(count, np.bool_))
        outputs.ids[:, position] = chosen
        own = chances[rows, (tokens == chosen[:, None]).argmax(axis=1)]
        outputs.gaps[:, position] = np.log(chances[:, 0] / own)
    return outputs


def _sharp_laws(chain: Chain, previous: Ints, rng: Rng) -> tuple[Ints, NDArray[np.float32]]:
    """Tokens, best first. Noise stands for all the context that a chain lacks.

    A token's weight falls with the time at which it is first drawn, so the best is a plain draw.
    """
    draws = chain.followers(previous, _OPTIONS, rng)
    weights = rng.standard_exponential(draws.shape).cumsum(axis=1) ** -_SHARPNESS
    for column in range(1, _OPTIONS):
        weights[:, column:] *= draws[:, column:] != draws[:, column - 1 : column]
    order = np.arange(len(draws))[:, None], (weights == 0).argsort(axis=1, kind="stable")
    return draws[order], (weights / weights.sum(axis=1, keepdims=True))[order].astype(np.float32)
