"""One step, from logits to commits, for our loop and for other people's.

The device cuts each position's law down to a shortlist, and all shortlists come to the host in one
transfer. There one compiled call races and steers all outputs under the default key.
The other schemes take the same step in plain NumPy.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache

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
from dlmark.marking.base import Commit
from dlmark.marking.plain import PlainMark
from dlmark.marking.plain_steering import Plausible
from dlmark.marking.policy import Plan
from dlmark.marking.slots import SlotMark, companies
from dlmark.marking.start import start_mark
from dlmark.schemes.layered.kernel import calls
from dlmark.schemes.layered.kernel.layout import FAILED, TURN, UNKNOWN, Shortlists
from dlmark.steering import rule
from dlmark.steering.guard import Guard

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
    mark = plan and start_mark(plan, np.random.default_rng())
    if isinstance(mark, PlainMark) and mark.loop:
        # Called from Python, the guard and the rule are compiled apart from the kernel.
        mark.settle(0, [0])
        rule.credit(mark.steering, 0, 0.0)
        rule.is_due(mark.steering, 0)
        rule.choose(mark.steering, np.zeros(1, rule.OPTION), 0)
        Guard(None, [], ()).options({0: 0}, {1: 0}, {1: [0]})


@cache
def _compile() -> None:
    calls.compile_now()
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
    places, records = list(rows_of(turns)), []
    for number, (turn, rows) in enumerate(zip(turns, places, strict=True)):
        mark, seed = turn.mark, turn.rng.bit_generator.random_raw()
        if isinstance(mark, PlainMark):
            outcomes[number] = _commit_plainly(turn, mark, lists, rows)
        slot, count = mark.index if isinstance(mark, SlotMark) else -1, rows.stop - rows.start
        records.append((slot, rows.start, count, turn.quota, seed, *turn.settings.order.rule))
    chosen, is_pushed = np.full(places[-1].stop, UNKNOWN), np.zeros(places[-1].stop, np.bool_)
    table = np.array(records, TURN)
    for shared, numbers in companies([turn.mark for turn in turns]):
        calls.step(*shared, table[numbers], lists, chosen, is_pushed)
    done = (chosen != UNKNOWN).nonzero()[0]
    owners = table["first"].searchsorted(done, "right") - 1
    columns = (part[done].tolist() for part in (lists.positions, chosen, is_pushed))
    for number, one in zip(owners.tolist(), map(Commit, *columns), strict=True):
        if one.token == FAILED:
            outcomes[number] = no_law()
        elif isinstance(commits := outcomes[number], list):
            commits.append(one)
    return outcomes


def _commit_plainly(turn: Turn, mark: PlainMark, lists: Shortlists, rows: slice) -> Outcome:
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
            commits.append(Commit(int(positions[winner]), int(tokens[winner])))
        return winner

    turn.settings.order.commit(shortlist, turn.quota, turn.rng, pick)
    if mark.loop:
        probabilities = lists.probabilities[rows].astype(np.float64)
        options = Plausible(turn.positions, lists.plausible[rows], probabilities)
        return mark.loop.steer(commits, options)
    return commits
