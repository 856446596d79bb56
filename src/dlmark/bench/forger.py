"""A forger who has marked outputs and a model, knows the scheme, and lacks the secret."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from functools import lru_cache, partial

import numpy as np

from dlmark.bench.chain import Chain
from dlmark.core.arrays import Floats, Ints, Rng
from dlmark.schemes.older.far import FarSettings

Output = Sequence[int]
Context = Callable[[Output, int], object]  # what a token's cell is thought to depend on
COPIED_TOKENS = 5  # a run this long is a quotation, which passes under any scheme


def contexts(settings: object) -> dict[str, Context]:
    found: dict[str, Context] = {
        "tokens": lambda _ids, _at: None,
        "pairs": lambda ids, at: ids[at - 1],
    }
    if isinstance(settings, FarSettings):
        found["far cells"] = partial(_far_context, settings)
    return found


def _far_context(settings: FarSettings, ids: Output, at: int) -> object:
    end = at + 1 - settings.distance
    return tuple(ids[max(0, end - settings.width) : end]) if end > 0 else at


def kindred(outputs: Sequence[Output], context: Context, count: int) -> list[Output]:
    """Outputs that seem to share a stream, since they share rare cells."""
    cells = [{(context(ids, at), ids[at]) for at in range(1, len(ids))} for ids in outputs]
    uses = Counter(cell for own in cells for cell in own)
    chosen, others = [0], list(range(1, len(outputs)))
    while len(chosen) < count and others:
        known = Counter(cell for number in chosen for cell in cells[number])
        weights = {
            cell: math.log1p(times * len(outputs) / len(chosen) / uses[cell])
            for cell, times in known.items()
        }
        others.sort(key=lambda number: -sum(weights.get(cell, 0) for cell in cells[number]))
        taken = min(math.ceil(len(chosen) / 2), count - len(chosen))
        chosen, others = chosen + others[:taken], others[taken:]
    return [outputs[number] for number in chosen]


class Forger:
    """Favours each token in the contexts where it was seen more often than the model expects."""

    def __init__(self, model: Chain, outputs: Sequence[Output], context: Context) -> None:
        self._model, self._context = model, context
        self._seen: dict[object, Counter[tuple[int, int]]] = defaultdict(Counter)
        self._continuations: dict[tuple[int, ...], list[int]] = defaultdict(list)
        for ids in outputs:
            for at in range(1, len(ids)):
                self._seen[context(ids, at)][ids[at - 1], ids[at]] += 1
                self._continuations[tuple(ids[max(0, at + 1 - COPIED_TOKENS) : at])].append(ids[at])
        self._ratios = lru_cache(maxsize=4096)(self._ratios_in)

    def write(self, length: int, rng: Rng, power: float) -> list[int]:
        used: dict[object, list[int]] = defaultdict(list)

        def tilt(written: list[int], options: Ints) -> Floats:
            if not written:
                return np.ones(len(options))
            if (at := len(written)) > 1:
                used[self._context(written, at - 1)].append(written[-1])
            if (context := self._context(written, at)) not in self._seen:
                return np.ones(len(options))
            factors: Floats = self._ratios(context)[self._model.places[options]] ** power
            copies = self._continuations.get(tuple(written[1 - COPIED_TOKENS :]), [])
            for token in {*used[context], *(copies if at >= COPIED_TOKENS - 1 else ())}:
                factors[options == token] = 1  # a cell counts once, and a copy is no forgery
            return factors

        return self._model.write(length, rng, tilt=tilt)

    def _ratios_in(self, context: object) -> Floats:
        laws, places = self._model.laws, self._model.places
        seen, expected, befores = np.zeros(len(laws)), np.zeros(len(laws)), Counter[int]()
        for (before, token), times in self._seen[context].items():
            befores[before] += times
            if token in laws:
                seen[places[token]] += times
        for before in befores.keys() & laws.keys():
            options, weights = laws[before]
            expected[places[options]] += befores[before] * weights
        return (seen + 1) / (expected + 1)
