"""One step, from logits to commits, for our loop and for other people's.

The device cuts each position's law down to a shortlist, and all shortlists come to the host in one
transfer. There one compiled call races and steers all outputs. Schemes that the kernel does not
know take the same step in plain NumPy.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dlmark.core.arrays import Floats, Ints
from dlmark.decoding.laws import GivenLaws, Laws, likely_tokens
from dlmark.decoding.orders.base import Shortlist
from dlmark.decoding.shortlists import (
    kind_of,
    shortlists_from_laws,
    shortlists_from_logits,
    to_host,
)
from dlmark.decoding.turn import Outcome, Turn, no_law, rows_of
from dlmark.marking.batch import kernel
from dlmark.marking.batch.layout import FAILED, TURN, UNKNOWN, Shortlists
from dlmark.marking.batch.slots import SlotMark
from dlmark.marking.guard import Guard
from dlmark.marking.mark import Mark
from dlmark.marking.policy import Plan
from dlmark.marking.start import start_mark
from dlmark.marking.steering import Commit, Plausible

# A CPU takes this many logits at a time. More would leave its cache between two passes.
_CPU_LOGITS = 2**21
_MOST_RACED_ALONE = 4096  # tokens, at a position that the caller has chosen


def take_turns(turns: Sequence[Turn], logits: Tensor) -> list[Outcome]:
    """The commits of each turn, or its error. `logits` [all positions, vocabulary] is used up."""
    kinds: defaultdict[object, list[int]] = defaultdict(list)
    for number, turn in enumerate(turns):
        kinds[kind_of(turn, logits.shape[1])].append(number)
    order = [number for numbers in kinds.values() for number in numbers]
    if order != sorted(order):
        places = list(rows_of(turns))
        rows = np.concatenate([np.arange(places[n].start, places[n].stop) for n in order])
        logits = logits.index_select(0, torch.from_numpy(rows).to(logits.device))
    most = _CPU_LOGITS // logits.shape[1] if logits.is_cpu else len(logits)
    groups = [
        group for numbers in kinds.values() for group in _cut([turns[n] for n in numbers], most)
    ]
    sizes = [sum(len(turn.positions) for turn in group) for group in groups]
    tables = list(map(shortlists_from_logits, groups, logits.split(sizes)))
    outcomes = [one for part in map(commit, groups, to_host(groups, tables)) for one in part]
    by_number = dict(zip(order, outcomes, strict=True))
    return [by_number[number] for number in range(len(turns))]


def take_places(turns: Sequence[Turn], law: Tensor, logits: Tensor | None) -> list[Outcome]:
    """The same for turns of one kind with one position each, whose laws are given."""
    table = shortlists_from_laws(turns, GivenLaws(law, logits), _MOST_RACED_ALONE)
    return commit(turns, *to_host([turns], [table]))


def prepare(plan: Plan | None = None) -> None:
    """Compile, and build the key's tables, so that no request waits for either."""
    _compile()
    mark = plan and start_mark(plan, np.random.default_rng(), length=2)
    if isinstance(mark, Mark) and mark.steering:
        # Called from Python, the guard and the prices are compiled apart from the kernel.
        places, tokens, chances = np.array([1]), np.array([[0]]), np.ones((1, 1))
        mark.steering.steer([(1, 0)], Plausible(places, tokens, chances), is_random=False)
        Guard(None, [], ()).options({0: 0}, {1: 0}, {1: [0]})


@cache
def _compile() -> None:
    kernel.compile_now()
    laws = Laws(torch.zeros(1, 2), 1)
    laws.draw(np.ones(1), 1)
    likely_tokens(laws.weights, 1, 1.0)


def _cut(turns: list[Turn], most_positions: int) -> Iterator[list[Turn]]:
    """Only a single turn may have more than the most positions."""
    first = size = 0
    for number, turn in enumerate(turns):
        if size and size + len(turn.positions) > most_positions:
            yield turns[first:number]
            first, size = number, 0
        size += len(turn.positions)
    yield turns[first:]


def commit(turns: Sequence[Turn], lists: Shortlists) -> list[Outcome]:
    """The host's part of a step."""
    outcomes: list[Outcome] = [[] for _ in turns]
    calls: dict[object, tuple[Any, list[tuple[object, ...]]]] = {}
    counts, first = [len(turn.positions) for turn in turns], 0
    largest = int(max(lists.tokens.max(), lists.plausible.max(initial=0)))
    for number, (turn, count) in enumerate(zip(turns, counts, strict=True)):
        mark, settings = turn.mark, turn.settings
        if isinstance(mark, Mark):
            outcomes[number] = _commit_plainly(turn, mark, lists, slice(first, first + count))
        else:
            company, slot = None, -1
            if isinstance(mark, SlotMark):
                company, slot = mark.company(largest), mark.index
            if company not in calls:
                calls[company] = (
                    mark.shared if isinstance(mark, SlotMark) else kernel.unmarked(),
                    [],
                )
            seed, is_random = turn.rng.bit_generator.random_raw(), settings.temperature > 0
            calls[company][1].append(
                (slot, first, count, turn.quota, seed, is_random, *settings.order.rule)
            )
        first += count
    chosen = np.full(first, UNKNOWN)
    for (slots, tables, classes), records in calls.values():
        kernel.step(slots, tables, classes, np.array(records, TURN), lists, chosen)
    rows = (chosen != UNKNOWN).nonzero()[0]
    owners = np.cumsum(counts).searchsorted(rows, "right")
    for number, position, token in zip(
        owners.tolist(), lists.positions[rows].tolist(), chosen[rows].tolist(), strict=True
    ):
        if token == FAILED:
            outcomes[number] = no_law()
        elif isinstance(commits := outcomes[number], list):
            commits.append((position, token))
    return outcomes


def _commit_plainly(turn: Turn, mark: Mark, lists: Shortlists, rows: slice) -> Outcome:
    weights = lists.weights[rows].astype(np.float64)
    if not (weights.min() >= 0 and weights.sum(axis=1).min() > 0 and weights.max() < np.inf):
        return no_law()
    shortlist = Shortlist(
        lists.tokens[rows],
        weights / weights.sum(axis=1, keepdims=True),
        lists.confidence[rows].astype(np.float64),
    )
    size = weights.shape[1]
    commits: list[Commit] = []
    mark.begin_at(int(turn.positions[0]))

    def pick(outcomes: Ints, chances: Floats) -> int:
        positions, tokens = turn.positions[outcomes // size], shortlist.tokens.ravel()[outcomes]
        winner = mark.race(positions, tokens, chances)
        if winner < len(outcomes):
            commits.append((int(positions[winner]), int(tokens[winner])))
        return winner

    turn.settings.order.commit(shortlist, turn.quota, turn.rng, pick)
    if mark.steering:
        probabilities = lists.probabilities[rows].astype(np.float64)
        options = Plausible(turn.positions, lists.plausible[rows], probabilities)
        return mark.steering.steer(commits, options, is_random=turn.settings.temperature > 0)
    return commits
