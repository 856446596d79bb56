"""The device's part of a step: each position's law is cut down to a few tokens."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from dlmark.core.arrays import Floats, Ints
from dlmark.decoding.devices import fetched, sent
from dlmark.decoding.laws import Laws, PerRow
from dlmark.decoding.logits import Logits
from dlmark.decoding.settings import Sampling
from dlmark.decoding.turn import HasPositions, Turn, rows_of
from dlmark.marking.base import Mark
from dlmark.marking.plain import PlainMark
from dlmark.schemes.base import Method, StepView
from dlmark.schemes.layered.kernel.layout import Shortlists
from dlmark.steering.rule import PLAUSIBLE_TOKENS

# A wider law is raced over a sketch of it, which is as exact. A rare token then earns only the
# evidence of about one chance in so many.
RACED_TOKENS = 64


# Tokens, their chances and their confidence; for steering, the plausible ones with theirs too.
OnDevice = list[Tensor]
T = TypeVar("T", bound=HasPositions)


def kind_of(turn: Turn, width: int) -> tuple[object, ...]:
    """Turns of one kind share their work, whatever their temperatures, filters, tags and quotas."""
    settings, mark = turn.settings, turn.mark
    return (
        settings.remasking,
        filters_of(settings, width),
        settings.end_last and tuple(turn.end_ids),
        mark and (mark.plan.scheme.method, mark.plan.steers),
    )


def filters_of(settings: Sampling, width: int) -> tuple[bool, ...]:
    """Laws are made together if they agree in this."""
    kept = settings.top_k if 0 < settings.top_k < width else width
    by_size = kept < width, kept <= RACED_TOKENS, kept == 1
    return settings.temperature > 0, settings.top_p < 1, *by_size


def by_kind(
    turns: Sequence[T], logits: Logits, kind: Callable[[T], object]
) -> list[tuple[list[int], Logits]]:
    """For each kind, the numbers of its turns, and their logits."""
    kinds: defaultdict[object, list[int]] = defaultdict(list)
    for number, turn in enumerate(turns):
        kinds[kind(turn)].append(number)
    if len(kinds) == 1:
        return [(list(range(len(turns))), logits)]
    places = list(rows_of(turns))
    return [
        (numbers, logits.some(np.r_[tuple(places[number] for number in numbers)]))
        for numbers in kinds.values()
    ]


def laws_of(turns: Sequence[HasPositions], logits: Logits) -> Laws:
    return Laws(logits, *(_per_row(turns, name) for name in ("temperature", "top_k", "top_p")))


def shortlists_from_logits(turns: Sequence[Turn], logits: Logits) -> OnDevice:
    """For turns of one kind."""
    mark = turns[0].mark
    if mark and mark.plan.scheme.method.biases:
        biased = logits.copy()
        for turn, rows in zip(turns, rows_of(turns), strict=True):
            assert turn.mark
            add_bias(
                turn.mark, turn.positions, biased[rows], turn.number, turn.settings.temperature
            )
        logits = Logits(biased)
    laws = laws_of(turns, logits)
    return shortlists_from_laws(turns, laws, laws, RACED_TOKENS)


def shortlists_from_laws(
    turns: Sequence[Turn], laws: Laws, for_steering: Laws, most_raced: int
) -> OnDevice:
    settings, mark = turns[0].settings, turns[0].mark
    tokens, weights, chances = _candidates(turns, laws, most_raced)
    confidence = settings.order.confidence(laws, tokens, weights)
    if settings.end_last:
        ends = sent(np.array(list(turns[0].end_ids), np.int64), tokens.device)
        confidence = confidence.masked_fill((tokens[..., None] == ends).any(-1), 0)
    steers = mark and mark.plan.steers
    return [
        tokens,
        chances,
        confidence,
        *(for_steering.plausible(PLAUSIBLE_TOKENS) if steers else ()),
    ]


def add_bias(mark: Mark, positions: Ints, logits: Tensor, number: int, temperature: float) -> None:
    def likeliest(count: int) -> tuple[Ints, Floats]:
        tokens, chances = Laws(Logits(logits), temperature).leading(count)
        return tokens.cpu().numpy(), chances.cpu().double().numpy()

    assert isinstance(mark, PlainMark)
    bias = mark.marker.bias(StepView(number, positions, logits.shape[1], likeliest))
    if bias is not None:
        logits += torch.from_numpy(bias).to(logits)


def to_host(groups: Sequence[Sequence[Turn]], tables: list[OnDevice]) -> list[Shortlists]:
    """In one transfer."""
    pieces = iter(fetched([part for table in tables for part in table]))
    found = []
    for turns, table in zip(groups, tables, strict=True):
        parts = [next(pieces) for _ in table]
        parts += [parts[0][:, :0], parts[1][:, :0]][: 5 - len(parts)]
        tokens, chances, confidence, *plausible = (
            np.ascontiguousarray(part, dtype)
            for part, dtype in zip(parts, ("i8", "f4", "f4", "i8", "f4"), strict=True)
        )
        positions = np.concatenate([turn.positions for turn in turns], dtype=np.int64)
        found.append(Shortlists(positions, tokens, chances, confidence, *plausible))
    return found


def _per_row(turns: Sequence[HasPositions], name: str) -> PerRow:
    values: list[float] = [getattr(turn.settings, name) for turn in turns]
    if len(set(values)) == 1:
        return values[0]
    return np.repeat(np.array(values, dtype=np.float64), [len(turn.positions) for turn in turns])


def _candidates(turns: Sequence[Turn], laws: Laws, most_raced: int) -> tuple[Tensor, ...]:
    """Tokens, their weights in the law, and their odds of being the position's candidate."""
    mark = turns[0].mark
    size = most_raced if mark and mark.plan.scheme.exact else 1
    if laws.greedy is not None:
        return laws.greedy, *[laws.leading(1).chances] * 2
    if mark and mark.plan.scheme.method is Method.PROPOSE:
        law = laws.dense()
        tokens = torch.tensor(_proposals(turns, law), device=law.device)[:, None]
        return tokens, *[law.gather(1, tokens)] * 2
    if whole := laws.listed(size):
        return *whole, whole.chances
    uniforms = 1 - np.concatenate([turn.rng.random(len(turn.positions)) for turn in turns])
    drawn, odds = laws.sketch(uniforms, size)
    return *drawn, odds


def _proposals(turns: Sequence[Turn], law: Tensor) -> list[int]:
    rows = iter(law.cpu().numpy())
    return [
        turn.mark.marker.propose(position, tokens := row.nonzero()[0], row[tokens])
        for turn in turns
        if isinstance(turn.mark, PlainMark)
        for position, row in zip(turn.positions.tolist(), rows, strict=False)
    ]
