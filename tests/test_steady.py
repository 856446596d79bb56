"""Steering under the default key: what it earns, and what it takes from sampling for nothing."""

import numpy as np
import pytest
import torch
from helpers import fit, make_key, make_keys
from twin import TwinMark, pair_scores

from dlmark import Watermark, detect, judge, sample
from dlmark.marking import start
from dlmark.schemes.layered.scores import SPREADS
from dlmark.steering import rule
from dlmark.steering.strength import limits, rates

KEY = make_key("layered", tags=1024)
LOGITS = torch.randn((1001, 900), generator=torch.Generator().manual_seed(0)) * 4
LOGITS[:, 0] = -99


def write(length=400, logits=LOGITS, key=KEY, **options):
    options = {"block_length": 8, "seed": 0, "temperature": 0, "guard": False, **options}
    model = lambda ids: logits[None, : length + 1].clone()  # noqa: E731
    return sample(model, [[0]], mask_id=0, key=key, length=length, **options)[0]


def excess(ids):
    [(_, *layers)] = KEY.engine._evidence([ids.numpy()])
    return [np.subtract(*layer.total()) / len(ids) for layer in layers] / SPREADS[:2]


@pytest.mark.parametrize(
    "options", [{}, {"temperature": 1}, {"steps": 300}, {"remasking": "threshold"}], ids=str
)
def test_every_part_is_found_and_the_whole_confirmed(options):
    ids = write(800, **options)
    assert all(found.watermarked for found in detect(ids.unfold(0, 300, 100), KEY))
    assert judge(ids, KEY).confirmed


def test_it_has_no_length():
    assert write(96).tolist() == write()[:96].tolist()


@pytest.mark.parametrize(("strength", "softer"), [(0.5, 1), (1, 1), (1, 4), (2, 4)])
def test_it_keeps_its_rates_and_pays_for_no_more(strength, softer):
    earned = excess(write(logits=LOGITS / softer, strength=strength))
    assert earned == pytest.approx(rates(strength, KEY.engine.weights(None)), abs=0.04)


def test_the_key_holds_the_strength_and_a_target_may_raise_it():
    weak = make_key("layered", tags=1024, strength=0.5)
    assert write(64, key=weak).tolist() == write(64, strength=0.5).tolist()
    assert write(64, target_p=0.5).tolist() == write(64).tolist()
    soft = LOGITS / 3
    assert detect(write(100, soft, target_p=1e-12), KEY).p_value < 1e-12
    assert detect(write(100, soft), KEY).p_value > 1e-6


def test_a_tag_is_named_and_leaves_the_mark_as_strong():
    tagged, plain = (write(1000, LOGITS / 2, tag=tag, strength=1.2) for tag in (777, None))
    assert [judge(ids, KEY).tag for ids in (tagged, plain)] == [777, None]
    assert detect(tagged, KEY).p_value == detect(tagged, make_key("layered")).p_value
    assert excess(tagged) == pytest.approx(excess(plain), abs=0.02)


def test_sampling_gives_both_layers_their_evidence_without_steering():
    watermark, law = Watermark(KEY, seed=0, guard=False), LOGITS.softmax(-1)
    places = (torch.tensor([[0, at]]) for at in range(200))
    ids = torch.cat([watermark.commit(at, law[at[:, 1]]) for at in places])
    assert watermark.pushed(0) <= 2
    assert (excess(ids) > 1.3 * np.array(rates(1, KEY.engine.weights(None)))).all()


def test_the_shared_race_draws_with_the_samplers_chances():
    law, keys = torch.tensor([0.5, 0.3, 0.15, 0.05]), make_keys(200, "layered")

    def draws(first):
        watermark = Watermark(keys, seed=first, guard=False)
        for row in range(len(keys)):
            watermark.mark(row).settle(0, range(first, first + 6))
        where = torch.tensor([[row, 6] for row in range(len(keys))])
        return watermark.commit(where, law.expand(len(keys), -1))

    counts = np.bincount(torch.cat([draws(first) for first in range(10, 130, 10)]))
    assert fit(counts, law.double().numpy()) > 0.01


def test_a_replaced_token_loses_its_evidence():
    mark, ids = Watermark(KEY, guard=False).mark(0), write(16).tolist()
    mark.settle(0, ids)
    lead = mark.steering["leads"][:2].copy()
    mark.observe(8, 5)
    assert not np.allclose(mark.steering["leads"][:2], lead)
    mark.observe(8, ids[8])
    assert mark.steering["leads"][:2] == pytest.approx(lead)


def test_commit_steers_without_logits_and_warns_where_it_cannot():
    def written(law):
        watermark = Watermark(KEY, seed=0, guard=False)
        places = (torch.tensor([[0, at]]) for at in range(500))
        return torch.cat([watermark.commit(at, law[at[:, 1]]) for at in places])

    assert detect(written((2 * LOGITS).softmax(-1)), KEY).confirmed
    with pytest.warns(UserWarning, match="leaves no mark"):
        written((LOGITS.amax(1, keepdim=True) == LOGITS).float())


BOTH_PATHS = pytest.mark.parametrize("is_compiled", [True, False], ids=["kernel", "twin"])


FIRST = 100


def step(monkeypatch, is_compiled, logits, known=(), lead=-8, seed=0, **options):
    """One commit, well past the opening: (position, token, whether it was pushed)."""
    if not is_compiled:
        monkeypatch.setattr(start, "SlotMark", TwinMark)
    watermark = Watermark(KEY, seed=seed, end_ids=options.pop("end_ids", ()), guard=False)
    watermark.mark(0).settle(0, [1] * limits(1).opening)
    for position, token in known:
        watermark.mark(0).observe(position, token)
    watermark.mark(0).steering["leads"][:2] = lead
    masked = torch.ones((1, len(logits)), dtype=torch.bool)
    chosen, tokens = watermark.step(logits[None], masked, first_position=FIRST, **options)
    return FIRST + int(chosen[0].nonzero()), int(tokens), watermark.pushed(0)


def only(*rows):
    logits = torch.full((len(rows), 400), -torch.inf)
    for row, chances in zip(logits, rows, strict=True):
        row[list(chances)] = torch.tensor(list(chances.values())).log()
    return logits


@BOTH_PATHS
def test_steering_looks_ahead_to_a_masked_neighbour(monkeypatch, is_compiled):
    scores = pair_scores(KEY, np.arange(300), 333)
    worst, best = int(scores.argmin()), int(scores.argmax())
    logits = only({worst: 0.55, best: 0.45}, {333: 0.4, 334: 0.19, 335: 0.19, 336: 0.19})
    assert step(monkeypatch, is_compiled, logits, temperature=0)[:2] == (FIRST, best)
    if not is_compiled:
        monkeypatch.setattr(rule, "LOOK_AHEAD", 2)
        assert step(monkeypatch, False, logits, temperature=0)[:2] == (FIRST, worst)


def test_a_token_is_not_rewarded_for_being_likelier(monkeypatch):
    """Without a neighbour nothing can be gained, so even a rare draw stands."""
    draws = [step(monkeypatch, True, only({1: 0.7, 2: 0.3}), seed=n) for n in range(20)]
    assert {(token, pushed) for _, token, pushed in draws} == {(1, 0), (2, 0)}


@BOTH_PATHS
def test_nothing_is_steered_past_the_end_or_while_the_evidence_is_on_course(
    monkeypatch, is_compiled
):
    scores = pair_scores(KEY, 5, np.arange(300))
    logits = only({int(scores.argmin()): 0.55, int(scores.argmax()): 0.45})
    known = [(FIRST - 2, 399), (FIRST - 1, 5)]
    pushes = [
        step(monkeypatch, is_compiled, logits, known, temperature=0, **options)[2]
        for options in ({}, {"end_ids": [399]}, {"lead": 1})
    ]
    assert pushes == [1, 0, 0]
