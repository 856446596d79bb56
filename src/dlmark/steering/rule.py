"""The steering rule, for every key that steers. It is not exact.

The kernel and the plain loop list the options for a commit, with their scores and the guard's
permits, and `choose` picks one. They report what was written, and never look into the state.

Each layer of the mark is owed a fixed score for every token. While a layer is behind, its score has
a price in log probability, and the sampler's commit gives way to an option that is worth more at
that price. The limits of `strength.py` come first: what they rule out goes unpaid.
"""

import math

import numpy as np

from dlmark.core.compiled import Record, inlined, lean
from dlmark.steering.strength import limits, rates

MOST_LAYERS = 3
PLAUSIBLE_TOKENS = 16  # at a position
LOOK_AHEAD = 0.2  # the probability from which a masked neighbour's token is reckoned with
# A loop adds no evidence. Its signs are a repeated run, or under the older keys any repeated cell.
LOOP_SCORE, REPEAT_SCORE = -0.6, -0.15
NO_TOKEN = -1

STATE = np.dtype(
    [
        ("leads", "f8", MOST_LAYERS),  # the score so far, less what was owed
        ("rates", "f8", MOST_LAYERS),
        ("floor", "f8"),
        ("most_price", "f8"),
        ("patience", "f8"),  # the debt at which the price is 1
        ("most_lead", "f8"),
        ("opening", "i8"),
        ("first", "i8"),  # the output's first position
        ("written", "i8"),
        ("pushed", "i8"),
        ("guarded", "i8"),
        ("given_up", "f8"),
    ]
)

OPTION = np.dtype(
    [
        ("position", "i8"),
        ("token", "i8"),
        ("chance", "f8"),  # before temperature and filters
        ("best", "f8"),  # the chance of the position's likeliest token
        ("is_permitted", "i8"),
        ("scores", "f8", MOST_LAYERS),  # above chance, in standard deviations
    ]
)

# A price that holds steady buys the most evidence for a given gap. So it follows the debt slowly,
# and an output starts with the debt of some tokens, which brings it near its usual level at once.
_PATIENCE, _OWED_AT_THE_START = 16.0, 34
_POSITION_WEIGHT = 1.0  # passing over the surest position costs more than its own confidence shows
_SWAP_COST = 0.05  # so that nothing is pushed for next to nothing
_MOST_GAIN = 3.0  # in score: an option that would need more is not worth working out
_COMES_ANYWAY = 0.7  # of a position's mean gain: it is earned even if the position waits
_STAYS = 0.5  # in log probability: what a token is worth for standing in a draft already
_ROUNDING = 1 + 1e-5  # of the chances, which must not let a token under the floor


def start(state: Record, strength: float, weights: tuple[float, ...]) -> None:
    """`weights` are the layers' shares in the evidence."""
    state["rates"][: len(weights)] = rates(strength, weights)
    state["floor"], state["most_price"], state["opening"] = limits(strength)
    lift = max(strength, 1)
    # Evidence in one part of an output does not help another, so little is carried on.
    state["patience"], state["most_lead"] = _PATIENCE / lift, 2 * _PATIENCE * lift
    state["leads"] = -state["rates"] * _OWED_AT_THE_START / lift**2
    state["first"] = 2**60


@lean
def begin_at(state: Record, position: int) -> None:
    state.first = min(state.first, position)


@lean
def credit(state: Record, layer: int, score: float) -> None:
    """For a cell that the text has gained, or with the opposite sign for one that it has lost."""
    state.leads[layer] += score


@lean
def tick(state: Record) -> None:
    """The text has one more token, whose cells have been credited."""
    state.written += 1
    for layer in range(MOST_LAYERS):
        lead = state.leads[layer] - state.rates[layer]
        state.leads[layer] = min(max(lead, -state.most_lead), state.most_lead)


@lean
def is_due(state: Record, position: int) -> bool:
    """Whether a commit here may give way at all. If not, no options need be listed."""
    return bool(_is_past_the_opening(state, position) and _debt(state) > 0)


@lean
def least_chance(state: Record, own: Record, best: float) -> float:
    """That of an option, at a position whose likeliest token has the chance `best`."""
    reach = _MOST_GAIN * min(_debt(state) / state.patience, state.most_price) + _STAYS
    in_reach = math.exp(_worth(state, own) - reach - _POSITION_WEIGHT * math.log(best))
    return float(max(state.floor * best * _ROUNDING, in_reach))


@lean
def choose(state: Record, options: Record, standing: int) -> int:
    """The index of the option to commit. The first is the sampler's own, which wins a tie.

    The others of one position follow each other. `standing` is the token that a draft has there.
    """
    own = options[0]
    if not is_due(state, own.position):
        return 0
    if not own.is_permitted:
        state.guarded += 1
        return 0
    per_debt = min(1 / state.patience, state.most_price / _debt(state))
    own_worth, own_anyway = _worth(state, own), 0.0
    best, best_value, first = 0, -np.inf, 1
    while first < len(options):
        position, last, anyway = options[first].position, first, 0.0
        least = least_chance(state, own, options[first].best)
        while last < len(options) and options[last].position == position:
            if _may_enter(state, options[last], least):
                anyway += _COMES_ANYWAY * options[last].chance * _gain(state, options[last])
            last += 1
        own_anyway = anyway if position == own.position else own_anyway
        for index in range(first, last):
            option = options[index]
            if _may_enter(state, option, least):
                # A reward for being likelier than the sampler's draw would cool the sampler.
                cost = max(own_worth - _worth(state, option), 0) + _SWAP_COST
                value = per_debt * (_gain(state, option) - anyway) - cost
                value += _STAYS * (option.token == standing)
                if value > best_value:
                    best, best_value = index, value
        first = last
    if best_value <= per_debt * (_gain(state, own) - own_anyway) + _STAYS * (own.token == standing):
        return 0
    state.pushed += 1
    state.given_up += math.log(_chance(state, own) / options[best].chance)
    return best


@inlined
def _is_past_the_opening(state: Record, position: int) -> bool:
    """The count keeps a short answer whole, in whatever order its tokens are written."""
    return bool(min(state.written, position - state.first) >= state.opening)


@inlined
def _may_enter(state: Record, option: Record, least: float) -> bool:
    is_plausible = option.is_permitted and option.chance >= least
    return bool(is_plausible and _is_past_the_opening(state, option.position))


@inlined
def _debt(state: Record) -> float:
    squares = 0.0
    for layer in range(MOST_LAYERS):
        squares += min(state.leads[layer], 0) ** 2
    return math.sqrt(squares)


@inlined
def _gain(state: Record, option: Record) -> float:
    """Each layer's score, times its debt."""
    gain = 0.0
    for layer in range(MOST_LAYERS):
        gain -= min(state.leads[layer], 0) * option.scores[layer]
    return gain


@inlined
def _chance(state: Record, option: Record) -> float:
    """A rare draw counts as one at the floor."""
    return float(max(option.chance, state.floor * option.best))


@inlined
def _worth(state: Record, option: Record) -> float:
    return math.log(_chance(state, option)) + _POSITION_WEIGHT * math.log(option.best)
