"""One step, from logits to commits, for our loop and for other people's.

The device cuts each position's law down to a shortlist, and all shortlists come to the host in one
transfer. There one compiled call races and steers all outputs under the default key.
The other schemes take the same step in plain NumPy.
"""

from collections.abc import Sequence

import numpy as np
from torch import Tensor

from dlmark.core.arrays import Floats, Ints
from dlmark.decoding.laws import Laws
from dlmark.decoding.logits import Logits
from dlmark.decoding.orders.base import Shortlist
from dlmark.decoding.shortlists import (
    by_kind,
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

_MOST_RACED_ALONE = 512  # tokens, at a position that the caller has chosen


def take_turns(turns: Sequence[Turn], logits: Tensor, rows: Ints | None = None) -> list[Outcome]:
    """The commits of each turn, or its error.

    The turns' positions have these `rows` of `logits` [n, vocabulary], or all of them in order.
    """
    kinds = by_kind(turns, Logits(logits, rows), lambda turn: kind_of(turn, logits.shape[1]))
    groups = [[turns[number] for number in numbers] for numbers, _ in kinds]
    tables = list(map(shortlists_from_logits, groups, (own for _, own in kinds)))
    by_number: dict[int, Outcome] = {}
    for (numbers, _), group, lists in zip(kinds, groups, to_host(groups, tables), strict=True):
        by_number |= zip(numbers, commit(group, lists), strict=True)
    return [by_number[number] for number in range(len(turns))]


def take_places(turns: Sequence[Turn], law: Tensor, logits: Tensor | None) -> list[Outcome]:
    """The same for turns of one kind with one position each, whose laws are given.

    Steering chooses by the `logits`, or else by the law.
    """
    laws = Laws.given(law)
    for_steering = laws if logits is None else Laws(Logits(logits), 1)
    table = shortlists_from_laws(turns, laws, for_steering, _MOST_RACED_ALONE)
    return commit(turns, *to_host([turns], [table]))


def prepare(plan: Plan | None = None) -> None:
    """Compile, and build the key's tables, so that no request waits for either."""
    calls.compile_now()
    mark = plan and start_mark(plan, np.random.default_rng())
    if isinstance(mark, PlainMark) and mark.loop:
        # Called from Python, the guard and the rule are compiled apart from the kernel.
        mark.settle(0, [0])
        rule.credit(mark.steering, 0, 0.0)
        rule.is_due(mark.steering, 0)
        rule.choose(mark.steering, np.zeros(1, rule.OPTION), 0)
        Guard(None, [], ()).options({0: 0}, {1: 0}, {1: [0]})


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
