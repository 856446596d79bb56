"""Sequences share a batch without affecting each other."""

from concurrent.futures import ThreadPoolExecutor
from itertools import product

import numpy as np
import pytest
import torch
from helpers import DREAM, LLADA, MODERNBERT, make_key, random_model
from tiny_models import causal_lm, save_masked_lm, tiny_tokenizer

from dlmark import ModelError, generate, load_model, sample
from dlmark.decoding.decoder import Decoder
from dlmark.decoding.denoiser import FunctionDenoiser
from dlmark.decoding.orders import ORDERS
from dlmark.decoding.schedules import SCHEDULES
from dlmark.decoding.sequence import Sequence, SpecialIds
from dlmark.decoding.settings import Sampling
from dlmark.generation.outputs import start_sequence
from dlmark.marking.policy import Marking


@pytest.fixture(scope="module", params=["llada", "dream", "modernbert", "left to right"])
def model(request, tmp_path_factory):
    if request.param == "modernbert":
        return load_model(save_masked_lm(tmp_path_factory.mktemp("m"), "modernbert", MODERNBERT))
    if request.param == "left to right":
        return load_model(causal_lm(tiny_tokenizer()), tokenizer=tiny_tokenizer())
    return load_model(LLADA if request.param == "llada" else DREAM)


def test_every_order_fills_the_output_under_every_schedule(model):
    key = make_key("pair", model.vocabulary)
    orders = [name for name in ORDERS if not ORDERS[name].rewrites]
    for order, schedule, steps in product(
        orders, SCHEDULES, (2, 6, 9) if model.fills_gaps else [6]
    ):
        calls = []
        settings = {"remasking": order, "schedule": schedule, "steps": steps, "ban_end": True}
        settings |= {"block_length": 3} if model.fills_gaps else {}
        output = generate(model, "Hi", key, length=6, seed=0, on_step=calls.append, **settings)
        assert len(output.token_ids) == 6
        assert len(calls) <= steps


def test_sequences_that_join_and_leave_write_what_they_would_alone(model):
    guided = {"cfg_scale": 1.0, "block_length": 4} if model.fills_gaps else {}
    requests = [
        ("The first and longest prompt", "pair", {"tag": 1}, {"length": 9}),
        ("Two", "gumbel", {"target_p": 0.01}, {"length": 3, "temperature": 0}),
        ("Dropped", "pair", {}, {"length": 9}),
        ("Four", "redgreen", {}, {"length": 8, "top_k": 5, **guided}),
        ("Five", None, {}, {"length": 6, "repeat_penalty": 1.0}),
    ]

    def start(prompt, scheme, marking, sampling):
        key = scheme and make_key(
            scheme, model.vocabulary, **({"tags": 2} if "tag" in marking else {})
        )
        settings = model.settings(ban_end=True, **sampling)
        return start_sequence(
            model, model.prompt_ids(prompt), settings, key, Marking(**marking), seed=0
        )

    decoder, together = Decoder(model.denoiser()), [start(*request) for request in requests]
    for sequence in together:
        decoder.add(sequence)
        decoder.step()
    decoder.remove(together.pop(2))
    decoder.finish()
    assert len(decoder) == 0
    for request, sequence in zip(requests[:2] + requests[3:], together, strict=True):
        decoder.add(alone := start(*request))
        decoder.finish()
        assert alone.output.tolist() == sequence.settled.tolist()


def test_threads_share_a_model(model):
    def write(length):
        return generate(model, "Hi " * length, length=length, seed=0).token_ids

    lengths = [3, 5, 8, 11] * 2
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(write, lengths)) == list(map(write, lengths))


def test_a_sequence_with_broken_logits_fails_alone():
    def denoiser(ids):
        return random_model(50, 5)(ids) * torch.where(ids[:, :1, None] == 1, torch.nan, 1)

    decoder = Decoder(FunctionDenoiser(denoiser, torch.device("cpu")))
    good, bad = (
        Sequence([first], SpecialIds(49), Sampling(4), np.random.default_rng(0)) for first in (0, 1)
    )
    decoder.add(good)
    decoder.add(bad)
    while decoder.step():
        pass
    assert isinstance(bad.error, ModelError)
    assert (good.error, len(good.settled)) == (None, 4)


@pytest.mark.parametrize("options", [{}, {"target_p": 1e-9}, {"remasking": "entropy"}], ids=str)
@pytest.mark.parametrize("scheme", ["layered", "pair", "gumbel"])
def test_a_marked_step_reads_from_the_device_once(monkeypatch, scheme, options):
    def reads(length):
        seen = []
        with monkeypatch.context() as patch:
            for name in ("cpu", "item", "tolist", "nonzero", "__bool__", "__int__", "__float__"):
                method = getattr(torch.Tensor, name)
                patch.setattr(
                    torch.Tensor, name, lambda *given, m=method: seen.append(m) or m(*given)
                )
            model, key = random_model(3000, 9), make_key(scheme)
            sample(model, [[0]] * 3, mask_id=2999, length=length, key=key, guard=False, **options)
        return len(seen)

    assert reads(12) - reads(4) == 8
