"""The steering rule and its limits, which hold for every key, sampler and tag."""

import math

import numpy as np
import pytest
import torch
from helpers import SMOLLM, make_key
from hypothesis import given
from hypothesis import strategies as st

from dlmark import InputError, Watermark, detect, sample
from dlmark.steering import rule, strength
from dlmark.steering.strength import limits

WIDTH, LENGTH, OPENING = 900, 200, limits(1).opening
LOGITS = torch.randn((LENGTH + 1, WIDTH), generator=torch.Generator().manual_seed(0)) * 3
LOGITS[:, 0] = -99
TENTH = math.log(10)
KEY = make_key("layered", tags=1024)
KEYS = [KEY, *map(make_key, ("pair", "far", "gumbel"))]
BY_SCHEME = pytest.mark.parametrize("key", KEYS, ids=lambda key: key.scheme)


def write(key=None, logits=LOGITS, prompt=(0,), **options):
    options = {"length": len(logits) - 1, "block_length": 8, "seed": 0, "temperature": 0, **options}
    if key:
        options = {"policy": "steer", "guard": key.vocabulary is not None, **options}
    logits = torch.cat([logits[:1].expand(len(prompt) - 1, -1), logits])
    return sample(lambda ids: logits[None].clone(), [prompt], mask_id=0, key=key, **options)[0]


def gaps(ids, logits=LOGITS):
    return logits[1:].amax(1) - logits[1:].gather(1, ids[:, None])[:, 0]


@BY_SCHEME
@pytest.mark.parametrize("temperature", [0, 0.01])
def test_every_key_is_found_from_start_to_end_within_the_limits(key, temperature):
    logits = torch.cat([LOGITS, LOGITS[1:].flip(1)])
    ids = write(key, logits, temperature=temperature, end_ids=[0], strength=1)
    first, whole = detect([ids[:LENGTH].tolist(), ids.tolist()], key)
    assert whole.log10_p + 2 < first.log10_p < -2
    assert gaps(ids, logits).max() <= TENTH
    assert gaps(ids, logits).mean() < 0.15


SAMPLERS = [
    {"tag": 7},
    {"steps": 70},
    {"remasking": "threshold", "threshold": 0.5},
    {"remasking": "joint_threshold", "threshold": 0.5},
    {"remasking": "renoise", "steps": 75},
    {"remasking": "random", "block_length": 200},
]


@pytest.mark.parametrize("options", SAMPLERS, ids=str)
def test_the_floor_and_the_opening_hold_where_the_model_leaves_too_little(options):
    sharp = 4 * LOGITS
    below = gaps(write(KEY, sharp, **options), sharp)
    assert 1 < below.max() <= TENTH
    assert not below[:OPENING].any()


def test_without_its_floor_the_rule_fails_that(monkeypatch):
    monkeypatch.setattr(strength, "_FLOOR", 0.003)
    assert gaps(write(KEY, 4 * LOGITS), 4 * LOGITS).max() > TENTH


@pytest.mark.parametrize("key", KEYS[:2], ids=lambda key: key.scheme)
def test_a_higher_strength_or_a_target_lifts_the_limits(key):
    for options in ({"strength": 2}, {"target_p": 1e-15}):
        ids = write(key, 2 * LOGITS, **options)
        below = gaps(ids, 2 * LOGITS)
        assert (below.max() > TENTH, below[:OPENING].any()) == (True, True)
        assert detect(ids, key).p_value < 1e-9


@BY_SCHEME
@pytest.mark.parametrize("order", ["low_confidence", "random"])
def test_a_short_answer_equals_the_unmarked_one_in_any_order(key, order):
    logits = LOGITS.clone()
    logits[1 + OPENING :, 7] = 99
    options = {"end_ids": [7], "remasking": order, "block_length": LENGTH}
    assert write(key, logits, **options).tolist() == write(None, logits, **options).tolist()


def test_an_answer_ends_where_the_model_ends_it():
    logits = LOGITS.clone()
    logits[1:, 7] = logits[1:].amax(1) - 0.1
    logits[61, 7] += 0.2
    ids = write(KEY, logits, end_ids=[7], strength=3, block_length=1)
    assert (ids == 7).tolist() == [False] * 60 + [True] * 140


def test_an_older_key_steers_a_sampler_that_rewrites():
    ids = write(KEYS[1], remasking="renoise", steps=75)
    assert detect(ids, KEYS[1]).watermarked
    assert gaps(ids).max() <= TENTH


def behind(debt=100.0):
    state = np.zeros(1, rule.STATE)[0]
    rule.start(state, 1, (1, 1))
    rule.begin_at(state, 0)
    for _ in range(OPENING):
        rule.tick(state)
    state["leads"][:2] = -debt
    return state


OPTIONS = st.lists(
    st.tuples(
        st.integers(OPENING - 1, OPENING + 2), st.floats(1e-3, 1), st.booleans(), st.floats(-3, 3)
    ),
    max_size=8,
)


@given(OPTIONS, st.floats(-5, 1000))
def test_the_rule_keeps_its_limits_whatever_the_options_and_the_debt(others, debt):
    rows = [(OPENING, 1.0, True, 0.0), *sorted(others)]
    options = np.array(
        [(at, n, chance, 1, ok, (score, 0, 0)) for n, (at, chance, ok, score) in enumerate(rows)],
        rule.OPTION,
    )
    state = behind(debt)
    index = rule.choose(state, options, rule.NO_TOKEN)
    chosen = options[index]
    assert (chosen["position"] >= OPENING, chosen["chance"] > 0.1, chosen["is_permitted"]) == (
        1,
    ) * 3
    assert state["pushed"] == (index > 0) <= (debt > 0)
    assert state["given_up"] == pytest.approx(-math.log(chosen["chance"]))


@pytest.mark.parametrize(("worth", "is_taken"), [(1.15, True), (0.95, False)])
def test_no_debt_raises_the_price_past_its_cap(worth, is_taken):
    score = worth / limits(1).most_price / math.sqrt(2)
    rows = [(OPENING, 0, 1, 1, True, (0, 0, 0)), (OPENING, 1, 1 / math.e, 1, True, (score,) * 3)]
    assert rule.choose(behind(1e6), np.array(rows, rule.OPTION), rule.NO_TOKEN) == is_taken


def wavering(key, text):
    """A model that means to write the text, but is nearly as fond of a few other words."""
    answer, rivals = key.vocabulary.encode([text, " big small good new"])
    logits = torch.full((len(answer) + 1, 49_152), -30.0)
    logits[:, rivals] = -0.5
    logits[np.arange(1, len(logits)), answer] = 0
    return answer.tolist(), logits


QUOTED = (
    "The committee met again last week to settle the long dispute about the harbour, and after "
    "hours of talk its members agreed that the old wall should stay where it is, while the sheds "
    "behind it will make way for gardens, benches and a market that opens every morning."
)
CODE = "```python\n" + "for each in items:\n    total = add(total, each)\n" * 4 + "```"


@pytest.mark.parametrize("scheme", ["layered", "pair"])
@pytest.mark.parametrize(
    ("prompt", "text"),
    [("Code?", CODE), (QUOTED.replace("ou", "uo"), QUOTED)],
    ids=["code", "copy"],
)
def test_code_and_near_copies_come_out_whole_unless_the_guard_is_off(scheme, prompt, text):
    key = make_key(scheme, SMOLLM)
    (answer, logits), prompt = wavering(key, text), key.vocabulary.encode([prompt])[0].tolist()
    assert write(key, logits, prompt).tolist() == answer
    assert write(key, logits, prompt, guard=False).tolist() != answer


@pytest.mark.parametrize(
    ("tokenizer", "prompts", "lack"), [(None, [[1]], "a tokenizer"), (SMOLLM, None, "prompts=")]
)
def test_nothing_is_steered_without_the_guard_unless_that_is_asked_for(tokenizer, prompts, lack):
    key = make_key("layered", tokenizer)
    with pytest.warns(UserWarning, match=f"without steering.*{lack}"):
        watermark = Watermark(key, prompts=prompts)
    assert watermark.exact
    with pytest.raises(InputError, match=lack):
        watermark.step(LOGITS[None], torch.ones(1, len(LOGITS), dtype=torch.bool), temperature=0)
    for asked in ({"strength": 1}, {"target_p": 1e-6}, {"policy": "steer"}):
        with pytest.raises(InputError, match=lack):
            Watermark(key, prompts=prompts, **asked)
    assert Watermark(key, prompts=prompts, guard=False).steers
