"""Lanes share one call of attention and one cache, and none can tell."""

from functools import cache

import numpy as np
import pytest
import torch
from helpers import DREAM, LLADA, REFERENCE, make_key
from hypothesis import given, settings
from hypothesis import strategies as st

import dlmark
from dlmark.bench import counts
from dlmark.bench.counts import calls_of_attention
from dlmark.decoding.denoiser import Row
from dlmark.models import cache as shelving
from dlmark.models import packed

MODELS = {"llada": LLADA, "dream": DREAM, "sdar": str(REFERENCE / "sdar-tiny")}
EACH = pytest.mark.parametrize("name", MODELS)
BLOCK = 4


@cache
def load(name):
    return dlmark.load_model(MODELS[name], cache=name != "sdar", tuning="chat")


def rows_of_an_output(model, lane, prompt, blocks=2):
    """What a decoder would ask at each step, two steps to a block."""
    rng = np.random.default_rng(lane)
    ids = np.append(rng.integers(5, 60, prompt), [model.mask_id] * BLOCK * blocks)
    for first in range(prompt, len(ids), 2):
        start = first - (first - prompt) % BLOCK
        wanted = np.arange(first, start + BLOCK)
        yield Row(lane, ids.copy(), wanted, range(start, start + BLOCK), prompt, BLOCK)
        ids[first : first + 2] = rng.integers(5, 60, 2)


@EACH
@settings(max_examples=6)
@given(
    st.lists(st.integers(1, 20), min_size=3, max_size=9), st.sampled_from([16, 1024]), st.randoms()
)
@torch.no_grad()
def test_lanes_join_rest_and_leave_and_each_gets_what_it_would_alone(name, blocks, short, random):
    model = load(name)
    waiting = {
        lane: list(rows_of_an_output(model, lane, BLOCK * n)) for lane, n in enumerate(blocks)
    }
    alone, shared = {lane: model.denoiser() for lane in waiting}, model.denoiser()
    order = np.random.default_rng(random.getrandbits(32))
    with pytest.MonkeyPatch.context() as patch:
        for module in (shelving, packed):
            patch.setattr(module, "SHORT", short)
        while waiting:
            lanes = order.permutation(list(waiting))[: order.integers(len(waiting)) + 1]
            rows = [waiting[lane].pop(0) for lane in lanes]
            expected = torch.cat([alone[row.lane].logits([row]) for row in rows])
            assert torch.allclose(shared.logits(rows), expected, atol=1e-4)
            for lane in lanes:
                if not waiting[lane]:
                    shared.release(lane)
                    del waiting[lane]
    assert not shared._cache


@EACH
@torch.no_grad()
def test_a_lane_with_nan_spoils_neither_its_mates_nor_the_next_in_its_slot(name):
    model, denoiser = load(name), load(name).denoiser()
    broken, mate, heir = (
        list(rows_of_an_output(model, *one)) for one in [(0, 40), (1, 48), (2, 8)]
    )

    def spoil(_module, _inputs, output):
        output[:, :40] = torch.nan

    with model.module.get_input_embeddings().register_forward_hook(spoil):
        logits = denoiser.logits([broken[0], mate[0]])
    assert (logits[:BLOCK].isnan().all(), logits[BLOCK:].isnan().any()) == (True, False)
    denoiser.release(0)
    for step in range(2):
        assert not denoiser.logits([mate[1 + step], heir[step]]).isnan().any()


@EACH
def test_a_step_of_a_wide_batch_takes_one_call_a_layer_and_few_more_operations(name, monkeypatch):
    monkeypatch.setattr(counts, "LONGEST_PROMPT", 70)
    model = load(name)
    key, layers = make_key("layered", model.vocabulary), model.module.config.num_hidden_layers
    one, many = (counts.operations(model, key, batch, block_length=32) for batch in (1, 64))
    assert calls_of_attention(one) == calls_of_attention(many) == layers
    assert many.total() <= 1.25 * one.total()
    joined = counts.operations(model, key, 64, joining=9, block_length=32)
    assert layers <= calls_of_attention(joined) <= 2 * layers


@torch.no_grad()
def test_a_long_prompt_does_not_make_the_other_lanes_long(monkeypatch):
    for module in (shelving, packed):
        monkeypatch.setattr(module, "SHORT", 64)
    model = load("llada")
    denoiser = model.denoiser()
    rows = [next(rows_of_an_output(model, lane, 8 if lane else 248)) for lane in range(17)]
    with counts.Operations() as counted:
        denoiser.logits(rows)
    assert calls_of_attention(counted.counts) == 2 * model.module.config.num_hidden_layers

    def room():
        return sorted((one.slots, one.width) for one in denoiser._cache._shelves.values())

    assert room() == [(1, 256), (16, 16)]
    for lane in range(16):
        denoiser.release(lane)
    denoiser.logits(rows[16:])
    assert room() == [(1, 16)]
