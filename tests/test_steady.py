"""The steady mark, and the rules that any steering keeps."""

import numpy as np
import pytest
import torch
from helpers import make_key

from dlmark import Watermark, detect, judge, sample
from dlmark.marking import pace, start, steering
from dlmark.marking.rates import PAIR_RATE, SEAL_RATE

KEY = make_key("layered", tags=1024)
LOGITS = torch.randn((401, 900), generator=torch.Generator().manual_seed(0)) * 12


def write(length=400, logits=LOGITS, key=KEY, **options):
    options = {"block_length": 8, "seed": 0, "temperature": 0, **options}
    model = lambda ids: logits[None, : length + 1]  # noqa: E731
    return sample(model, [[0]], mask_id=0, key=key, length=length, **options)[0]


def excess(ids):
    [(_, *layers)] = KEY.engine._evidence([ids.numpy()])
    return [np.subtract(*layer.total()) / len(ids) for layer in layers]


@pytest.mark.parametrize(
    "options", [{}, {"temperature": 1}, {"steps": 150}, {"remasking": "threshold"}], ids=str
)
def test_every_part_is_found_and_the_whole_confirmed(options):
    ids = write(**options)
    assert all(found.watermarked for found in detect(ids.unfold(0, 100, 50), KEY))
    assert judge(ids, KEY).confirmed


def test_a_mark_with_a_deadline_fails_that():
    key = make_key("pair")
    ids = write(key=key, target_p=1e-6, end_ids=[0])
    assert [found.watermarked for found in detect(ids.view(2, 200), key)] == [True, False]


def test_it_has_no_length():
    assert write(96).tolist() == write()[:96].tolist()


@pytest.mark.parametrize(("strength", "softer"), [(0.5, 1), (1, 1), (1, 4), (2, 4)])
def test_it_keeps_its_rates_and_pays_for_no_more(strength, softer):
    """The opening's debt adds 0.025, and scores that come by chance a little more."""
    rates = excess(write(logits=LOGITS / softer, strength=strength))
    over = np.subtract(rates, [strength * PAIR_RATE, strength * SEAL_RATE])
    assert ((over > -0.02) & (over < 0.08)).all()


def test_the_key_holds_the_strength_and_a_target_may_raise_it():
    weak = make_key("layered", tags=1024, strength=0.5)
    assert write(64, key=weak).tolist() == write(64, strength=0.5).tolist()
    assert write(64, target_p=0.5).tolist() == write(64).tolist()
    soft = LOGITS / 3
    assert detect(write(64, soft, target_p=1e-12), KEY).p_value < 1e-12
    assert detect(write(64, soft), KEY).p_value > 1e-9


def test_a_tag_is_named_and_takes_nothing_from_the_mark():
    ids = write(300, LOGITS / 2, tag=777)
    assert judge(ids, KEY).tag == 777
    assert excess(ids) == pytest.approx([PAIR_RATE, SEAL_RATE], abs=0.06)
    assert detect(ids, KEY).p_value == detect(ids, make_key("layered")).p_value
    assert judge(write(300), KEY).tag is None


def test_a_replaced_token_loses_its_evidence():
    mark, ids = Watermark(KEY).mark(0), write(16).tolist()
    mark.settle(0, ids)
    lead = mark._slot["lead"][:2].copy()
    mark.observe(8, 5)
    assert not np.allclose(mark._slot["lead"][:2], lead)
    mark.observe(8, ids[8])
    assert mark._slot["lead"][:2] == pytest.approx(lead)


def test_commit_steers_without_logits_and_warns_where_it_cannot():
    def written(law):
        watermark = Watermark(KEY, seed=0)
        places = (torch.tensor([[0, at]]) for at in range(200))
        return torch.cat([watermark.commit(at, law[at[:, 1]]) for at in places])

    assert detect(written((LOGITS / 2).softmax(-1)), KEY).confirmed
    with pytest.warns(UserWarning, match="leaves no mark"):
        written((LOGITS.amax(1, keepdim=True) == LOGITS).float())


BOTH_PATHS = pytest.mark.parametrize("is_compiled", [True, False], ids=["kernel", "twin"])


def step(monkeypatch, is_compiled, key, logits, known=(), seed=0, **options):
    """One commit among the columns after the known tokens: (position, token)."""
    if not is_compiled:
        monkeypatch.setattr(start, "has_fast_path", lambda *_: False)
    ends = options.pop("end_ids", ())
    watermark = Watermark(key, seed=seed, end_ids=ends)
    for position, token in known:
        watermark.observe(torch.tensor([[0, position]]), torch.tensor([token]))
    masked = torch.ones((1, len(logits)), dtype=torch.bool)
    chosen, tokens = watermark.step(logits[None], masked, first_position=10, **options)
    return 10 + int(chosen[0].nonzero()), int(tokens), watermark.pushed(0)


def only(*rows):
    logits = torch.full((len(rows), 400), -torch.inf)
    for row, chances in zip(logits, rows, strict=True):
        row[list(chances)] = torch.tensor(list(chances.values())).log()
    return logits


def pair_scores(lefts, rights):
    marker = KEY.engine.marker(None, None)
    return marker.scores(marker.adjacent_cells(np.atleast_1d(lefts), np.atleast_1d(rights)))


@BOTH_PATHS
def test_steering_looks_ahead_to_a_masked_neighbour(monkeypatch, is_compiled):
    scores = pair_scores(np.arange(300), 333)
    worst, best = int(scores.argmin()), int(scores.argmax())
    logits = only({worst: 0.55, best: 0.45}, {333: 0.4, 334: 0.19, 335: 0.19, 336: 0.19})
    assert step(monkeypatch, is_compiled, KEY, logits, temperature=0)[:2] == (10, best)
    if not is_compiled:
        monkeypatch.setattr(steering, "LOOK_AHEAD", 2)
        assert step(monkeypatch, False, KEY, logits, temperature=0)[:2] == (10, worst)


@BOTH_PATHS
def test_a_token_is_not_rewarded_for_being_likelier(monkeypatch, is_compiled):
    """Without a neighbour nothing can be gained, so even a rare draw stands."""
    draws = [
        step(monkeypatch, is_compiled, KEY, only({1: 0.7, 2: 0.3}), seed=seed) for seed in range(20)
    ]
    assert {(token, pushed) for _, token, pushed in draws} == {(1, 0), (2, 0)}


@BOTH_PATHS
def test_nothing_is_steered_past_the_end_token(monkeypatch, is_compiled):
    scores = pair_scores(5, np.arange(300))
    logits = only({int(scores.argmin()): 0.55, int(scores.argmax()): 0.45})
    known, options = [(8, 399), (9, 5)], {"temperature": 0}
    assert step(monkeypatch, is_compiled, KEY, logits, known, **options)[2] == 1
    assert step(monkeypatch, is_compiled, KEY, logits, known, end_ids=[399], **options)[2] == 0


def test_the_samplers_commit_stands_while_the_evidence_is_on_course(monkeypatch):
    monkeypatch.setattr(pace, "_FIRST_DEBT", -2.0)
    scores = pair_scores(5, np.arange(300))
    logits = only({int(scores.argmin()): 0.55, int(scores.argmax()): 0.45})
    assert step(monkeypatch, True, KEY, logits, [(9, 5)], temperature=0)[2] == 0
