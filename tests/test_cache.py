"""LLaDA and Dream at speed: the key-value cache, device maps, and what a step asks of a device."""

from functools import cache
from itertools import product

import numpy as np
import pytest
import torch
from helpers import DREAM, LLADA, MODERNBERT, agreement, make_key
from torch.overrides import TorchFunctionMode
from transformers import AttentionInterface

import dlmark
from dlmark.decoding.decoder import Decoder
from dlmark.decoding.denoiser import Row
from dlmark.generation.outputs import start_sequence
from dlmark.marking.policy import Marking

BOTH = pytest.mark.parametrize("name", [LLADA, DREAM], ids=["llada", "dream"])
load = cache(dlmark.load_model)


@torch.no_grad()
def dual_cache_logits(name, first, now, fresh):
    """Plainly: the whole canvas, with the first step's keys and values outside the block."""
    stored = {}

    def attend(layer, query, key, value, _mask, scaling, **_):
        kept = stored.setdefault(layer, torch.stack([key, value]))
        kept[..., fresh, :] = torch.stack([key, value])[..., fresh, :]
        key, value = kept.repeat_interleave(layer.num_key_value_groups, 2)
        return ((query @ key.mT * scaling).softmax(-1) @ value).transpose(1, 2), None

    AttentionInterface.register("plain_dual_cache", attend)
    module = dlmark.load_model(name, device="cpu").module
    module.set_attn_implementation("plain_dual_cache")
    return [module(torch.tensor(ids)[None], use_cache=False).logits[0] for ids in (first, now)][1]


@BOTH
@torch.no_grad()
def test_a_block_is_read_against_the_cache_of_its_first_step(name):
    model, shift = load(name, cache=True), int(name == DREAM)
    first = np.array([5, 6, 7, 8, 9, *[model.mask_id] * 8])
    later, wanted = np.where(np.arange(13) == 6, 40, first), np.array([5, 7, 8])

    def logits(denoiser, ids, wanted, block):
        other = Row(1, np.append([3] * 7, ids), wanted + 7, range(block.start + 7, block.stop + 7))
        return denoiser.logits([other, Row(0, ids, wanted, block)])[len(wanted) :].cpu()

    cached, plain = model.denoiser(), load(name).denoiser()
    step = (first, wanted, range(5, 9))
    assert torch.allclose(logits(cached, *step), logits(plain, *step), atol=1e-4)

    step = (later, wanted, range(5, 9))
    expected = dual_cache_logits(name, first, later, slice(5 - shift, 9))[wanted - shift]
    assert torch.allclose(logits(cached, *step), expected, atol=1e-4)
    assert not torch.allclose(logits(plain, *step), expected, atol=1e-3)

    step = (np.where(np.arange(13) < 9, 41, later), np.array([9, 12]), range(9, 13))
    assert torch.allclose(logits(cached, *step), logits(plain, *step), atol=1e-4)


@BOTH
def test_the_cache_reads_the_canvas_once_a_block_and_builds_no_mask(name):
    model, read = load(name, cache=True), []

    def note(_layer, _inputs, named):
        read.append(named["hidden_states"].shape[1])
        assert not named["attention_mask"].numel()

    with model.module.model.layers[0].self_attn.register_forward_pre_hook(note, with_kwargs=True):
        dlmark.generate(model, "Hi", length=64, steps=8, ban_end=True, schedule="llada")
    assert read == [len(model.prompt_ids("Hi")) + 64, *[32 + (name == DREAM)] * 3] * 2


def test_marking_is_exact_relative_to_the_cache():
    model = load(LLADA, cache=True)
    settings = model.settings(
        length=4, block_length=2, top_k=2, remasking="threshold", threshold=0.1, ban_end=True
    )

    def outputs(key_of):
        decoder, rows = Decoder(model.denoiser()), range(500)
        sequences = [
            start_sequence(model, [5, 6], settings, key_of(row), Marking(), seed=0, row=row)
            for row in rows
        ]
        for sequence in sequences:
            decoder.add(sequence)
        decoder.finish()
        return [tuple(sequence.output) for sequence in sequences]

    def agree(*both):
        kinds = sorted({output for one in both for output in one})
        return agreement(*(np.array(list(map(one.count, kinds))) for one in both))

    plain, one_key = outputs(lambda _: None), make_key("pair", model.vocabulary, streams=1)
    assert agree(plain, outputs(lambda row: make_key("pair", model.vocabulary, row))) > 1e-3
    assert agree(plain, outputs(lambda _: one_key)) < 1e-6  # so the test can tell


def test_a_finished_output_leaves_nothing_in_the_cache():
    model = load(LLADA, cache=True)
    denoiser = model.denoiser()
    dlmark.sample(denoiser, [[5, 6]], mask_id=model.mask_id, length=4, cfg_scale=1)
    assert not denoiser._cache


def test_a_model_without_the_cache_refuses_it():
    with pytest.raises(dlmark.ModelError, match="no cache"):
        dlmark.load_model(MODERNBERT, cache=True)


@pytest.mark.parametrize("name", [LLADA, DREAM], ids=["llada", "dream"])
def test_a_device_map_gives_the_same_text(name):
    parts = ("model.embed_tokens", "model.rotary_emb", "model.norm", "model.layers.0", "lm_head")
    spread = {**dict.fromkeys(parts, "cpu"), "model.layers.1": "disk"}
    texts = {
        dlmark.generate(
            dlmark.load_model(name, cache=True, **place),
            "Hi",
            length=8,
            temperature=0,
            ban_end=True,
        ).text
        for place in ({}, {"device_map": "auto"}, {"device_map": spread})
    }
    assert len(texts) == 1
    with pytest.raises(dlmark.ModelError, match="without a device"):
        dlmark.load_model(name, device="cpu", device_map="auto")


class Transfers(TorchFunctionMode):
    """Notes every call that would wait for a device, unless its tensor has come from there."""

    WAITS = "cpu tolist item numpy __array__ __bool__ __int__ __float__ __index__ nonzero unique"

    def __init__(self):
        super().__init__()
        self.calls, self._on_host = [], []

    def __torch_function__(self, function, _types, arguments=(), named=None):
        result, name = function(*arguments, **named or {}), function.__name__
        is_on_host = arguments and any(arguments[0] is known for known in self._on_host)
        is_masked = name == "__getitem__" and getattr(arguments[1], "dtype", None) == torch.bool
        if not is_on_host and (is_masked or name in self.WAITS.split()):
            self.calls.append(name)
        if is_on_host or name in ("cpu", "linspace"):  # Dream's schedule is made on the host
            self._on_host.append(result)
        return result


@BOTH
@pytest.mark.parametrize("cached", [False, True], ids=["uncached", "cached"])
def test_a_step_of_a_mixed_batch_makes_one_transfer(name, cached):
    model = load(name, cache=cached)
    decoder = Decoder(model.denoiser())
    changes = [{"temperature": 1}, {"temperature": 0}, {"top_p": 0.5, "cfg_scale": 1}]
    changes += [{"remasking": "threshold", "repeat_penalty": 1, "end_last": True}]
    marks = [("layered", None), ("pair", 1e-6), ("gumbel", 1e-6), ("redgreen", None)]
    for row, (change, (scheme, target_p)) in enumerate(product(changes, marks)):
        key, settings = make_key(scheme, model.vocabulary), model.settings(ban_end=True, **change)
        marking = Marking(target_p=target_p)
        decoder.add(start_sequence(model, [5] * (1 + row), settings, key, marking, seed=0))
    with Transfers() as transfers:
        decoder.step()
        decoder.step()
    assert transfers.calls == ["cpu"] * 2
