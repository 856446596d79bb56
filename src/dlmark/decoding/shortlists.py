"""The device's part of a step: each position's law is cut down to a few tokens."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dlmark.core.arrays import Floats, Ints
from dlmark.decoding.laws import Laws, PerRow, likely_tokens, top_tokens
from dlmark.decoding.turn import Turn, rows_of
from dlmark.marking.base import Mark
from dlmark.marking.plain import PlainMark
from dlmark.schemes.base import Method, StepView
from dlmark.schemes.layered.kernel.layout import Shortlists
from dlmark.steering.rule import PLAUSIBLE_TOKENS

# A wider law is raced over this many even draws from it, which is as exact. A token then earns at
# most the evidence of one chance in so many.
RACED_TOKENS = 64


# Tokens, their chances and their confidence; for steering, the plausible ones with theirs too.
OnDevice = list[Tensor]


def kind_of(turn: Turn, width: int) -> tuple[object, ...]:
    """Turns of one kind share their work, whatever their temperatures, filters, tags and quotas."""
    settings, mark = turn.settings, turn.mark
    kept = settings.top_k if 0 < settings.top_k < width else width
    return (
        settings.remasking,
        settings.temperature > 0,
        settings.top_p < 1,
        (kept < width) + (kept <= RACED_TOKENS) * 2 + (kept == 1) * 4,
        settings.end_last and tuple(turn.end_ids),
        mark and (mark.plan.scheme.method, mark.plan.steers),
    )


def shortlists_from_logits(turns: Sequence[Turn], logits: Tensor) -> OnDevice:
    """For turns of one kind. The logits are used up."""
    mark = turns[0].mark
    if mark and mark.plan.scheme.method.biases:
        for turn, rows in zip(turns, rows_of(turns), strict=True):
            assert turn.mark
            add_bias(
                turn.mark, turn.positions, logits[rows], turn.number, turn.settings.temperature
            )
    filters = (_per_row(turns, name) for name in ("temperature", "top_k", "top_p"))
    return shortlists_from_laws(turns, Laws(logits, *filters), RACED_TOKENS)


def shortlists_from_laws(turns: Sequence[Turn], laws: Laws, most_raced: int) -> OnDevice:
    settings, mark = turns[0].settings, turns[0].mark
    tokens, weights, chances = _candidates(turns, laws, most_raced)
    confidence = settings.order.confidence(laws, tokens, weights)
    if settings.end_last:
        is_end = torch.isin(tokens, tokens.new_tensor(list(turns[0].end_ids)))
        confidence = confidence.masked_fill(is_end, 0)
    parts = [tokens, chances, confidence]
    if mark and mark.plan.steers:
        floor = min(turn.mark.floor for turn in turns if turn.mark)
        parts += likely_tokens(laws.untempered, PLAUSIBLE_TOKENS, floor)[::-1]
    return parts


def add_bias(mark: Mark, positions: Ints, logits: Tensor, number: int, temperature: float) -> None:
    def likeliest(count: int) -> tuple[Ints, Floats]:
        best, tokens = top_tokens(Laws(logits.clone(), temperature).weights, count)
        return tokens.cpu().numpy(), best.cpu().double().numpy()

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


def fetched(parts: list[Tensor]) -> list[Any]:
    if _is_on_host(parts[0]):
        return [part.numpy() for part in parts]
    flat = torch.cat([part.float().flatten() for part in parts]).cpu().numpy()  # it holds every id
    pieces = np.split(flat, list(accumulate(part.numel() for part in parts)))
    return [piece.reshape(part.shape) for piece, part in zip(pieces, parts, strict=False)]


def _is_on_host(part: Tensor) -> bool:
    return part.is_cpu


def _per_row(turns: Sequence[Turn], name: str) -> PerRow:
    values: list[float] = [getattr(turn.settings, name) for turn in turns]
    if len(set(values)) == 1:
        return values[0]
    return np.repeat(np.array(values, dtype=np.float64), [len(turn.positions) for turn in turns])


def _candidates(turns: Sequence[Turn], laws: Laws, most_raced: int) -> tuple[Tensor, ...]:
    """Tokens, their weights in the law, and their odds of being the position's candidate."""
    mark, device = turns[0].mark, laws.weights.device
    size = most_raced if mark and mark.plan.scheme.exact else 1
    if laws.greedy is not None:
        return laws.greedy, *[laws.weights.amax(-1, keepdim=True)] * 2
    if mark and mark.plan.scheme.method is Method.PROPOSE:
        tokens = torch.tensor(_proposals(turns, laws.dense), device=device)[:, None]
        return tokens, *[laws.dense.gather(1, tokens)] * 2
    if laws.weights.shape[1] <= size:
        columns = torch.arange(laws.weights.shape[1], device=device).expand_as(laws.weights)
        return columns if laws.tokens is None else laws.tokens, laws.weights, laws.weights
    uniforms = 1 - np.concatenate([turn.rng.random(len(turn.positions)) for turn in turns])
    return laws.draw(uniforms, size)


def _proposals(turns: Sequence[Turn], law: Tensor) -> list[int]:
    rows = iter(law.cpu().numpy())
    return [
        turn.mark.marker.propose(position, tokens := row.nonzero()[0], row[tokens])
        for turn in turns
        if isinstance(turn.mark, PlainMark)
        for position, row in zip(turn.positions.tolist(), rows, strict=False)
    ]
