"""What other people's loops call, and how much evidence the races find."""

import numpy as np
import pytest
import torch
from helpers import fit, make_key, random_model

from dlmark import InputError, Watermark, detect, same_choice, sample
from dlmark.decoding.orders import ORDERS

MODEL, MASK = random_model(3000, 12), 2999
KEYS = {
    "pair": make_key("pair"),
    "far": make_key("far", distance=8),
    "gumbel": make_key("gumbel"),
    "every step": make_key("gumbel", every_step=True),
    "redgreen": make_key("redgreen", delta=8),
}


@pytest.mark.parametrize("order", [name for name in ORDERS if not ORDERS[name].rewrites])
@pytest.mark.parametrize("scheme", KEYS)
def test_one_call_marks_under_every_scheme_and_order(scheme, order):
    canvas, watermark = torch.tensor([[0] + [MASK] * 64]), Watermark(KEYS[scheme], seed=0)
    logits = MODEL(canvas)
    for start in range(1, 65, 8):
        block = canvas[:, start : start + 8]
        while (masked := block == MASK).any():
            chosen, tokens = watermark.step(
                logits[:, start : start + 8], masked, quota=2, first_position=start, remasking=order
            )
            block[chosen] = tokens
    assert detect(canvas[0, 1:], KEYS[scheme]).p_value < 1e-6


def test_what_would_not_mark_or_not_be_exact_does_not_pass_silently():
    where, law = torch.tensor([[0, 0]]), torch.ones(1, 9)
    with pytest.raises(InputError, match="would leave no mark"):
        Watermark(KEYS["redgreen"]).commit(where, law)
    with pytest.raises(InputError, match="--policy steer"):
        Watermark(KEYS["pair"]).step(law[None], torch.tensor([[True]]), temperature=0)
    with pytest.raises(InputError, match="unknown setting 'steps'"):
        Watermark(KEYS["pair"]).step(law[None], torch.tensor([[True]]), steps=3)
    with pytest.warns(UserWarning, match="threshold="):
        same_choice(torch.ones(2, 9), torch.ones(1, 2), torch.tensor([[True, True]]))


def test_an_observed_token_is_a_neighbour():
    def written(observes):
        watermark, ids = Watermark(KEYS["pair"], seed=0), []
        for position in range(0, 80, 2):
            if observes:
                watermark.observe(torch.tensor([[0, position]]), torch.tensor([position]))
            ids += [
                position,
                int(watermark.commit(torch.tensor([[0, position + 1]]), torch.ones(1, 5000))),
            ]
        return detect(ids, KEYS["pair"]).p_value

    assert written(True) < 1e-20 < 1e-3 < written(False)


@pytest.mark.parametrize(
    ("scheme", "settings"), [("gumbel", {"m": 4}), ("redgreen", {"m": 4}), ("pair", {"streams": 4})]
)
def test_outputs_start_evenly_at_every_slot_or_stream(scheme, settings):
    watermark, noises = Watermark(make_key(scheme, **settings), seed=0), []
    for row in range(400):
        marker = watermark.mark(row).marker
        marker.known[0] = 1
        noises.append(marker.uniforms(marker.cells(np.array([1]), np.array([2]))[0])[0])
    counts = np.unique(noises, return_counts=True)[1]
    assert len(counts) == 4
    assert fit(counts, [1] * 4) > 1e-3


def test_the_choice_of_position_carries_evidence():
    """Every token is forced, but by the order of the commits, so rule 1 would find nothing."""

    def forced(ids):
        tokens = (37 * torch.arange(ids.shape[1]) + (ids != MASK).sum(1, keepdim=True)) % MASK
        return torch.full((*ids.shape, MASK + 1), -torch.inf).scatter_(2, tokens[..., None], 0)

    key = KEYS["far"]
    ids = sample(
        forced, [[0]], mask_id=MASK, length=96, block_length=8, remasking="random", key=key, seed=0
    )
    assert detect(ids[0], key).p_value < 1e-8
