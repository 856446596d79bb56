"""Our samplers around vLLM's, set beside vLLM's alone."""

from dataclasses import replace
from types import SimpleNamespace as Bag

import numpy as np
import pytest
import torch
from helpers import agreement, count_outputs, make_key, make_keys, table_model
from random_models import END, MASK, SIZE
from rig import ALONE, GEMMA, NEMOTRON, Request, Rig, diffusion_gemma, nemotron_dllm
from tokenizers import Tokenizer, models
from vllm import SamplingParams

from dlmark import DlmarkError, detect
from dlmark.integrations.engine import output
from dlmark.integrations.vllm.gemma import MarkedGemma
from dlmark.integrations.vllm.nemotron import MarkedNemotron
from dlmark.marking.start import start_mark

CANVAS, TRUSTS = 16, "trust_gateway: true"
UNMARKED = {"dlmark_role": "unmarked", "dlmark_watermarking": False}
POLICIES = ["confidence_threshold", "low_confidence", "leftmost"]
BOTH = pytest.mark.parametrize("architecture", [NEMOTRON, GEMMA])


def _table():
    """A few likely words at each position, and at every third a sure one."""
    rng, logits = np.random.default_rng(0), np.full((400, SIZE), -12, dtype=np.float32)
    for position, row in enumerate(logits):
        words = rng.choice(np.arange(3, SIZE), 12 if position % 3 else 1, replace=False)
        row[words] = rng.normal(0, 0.9, len(words))
    return torch.from_numpy(logits)


TABLE = _table()


def words(requests, canvases):
    """Like a real model, it confirms a token that it is shown, if that was likely."""
    for request, canvas in zip(requests, canvases, strict=True):
        logits = TABLE[len(request.prefill_token_ids) :][: len(canvas)].clone()
        yield logits.scatter_add_(1, canvas[:, None], torch.full((len(canvas), 1), 12.0))


@pytest.fixture
def rig(settings, nemotron):
    def make(architecture, text="", model=words, ranks=ALONE, **more):
        made = Rig(architecture, model, width=SIZE, canvas=CANVAS, mask_id=MASK, **more)
        return made if text is None else made.marked(settings(text), nemotron, END, ranks)

    return make


def request(number=0, named=None, **asked):
    params = SamplingParams(**{"max_tokens": 200} | asked, extra_args=named)
    return Request(list(range(5, 8 + number)), params)


def found(ids, key):
    return detect(key.vocabulary.tokenizer.decode(ids), key)


@BOTH
def test_every_request_is_marked_through_reused_slots_and_preemptions(rig, key, architecture):
    kinds = [{}, {"temperature": 0}, {"top_k": 1}, {"named": {"diffusion_canvas_length": 5}}]
    kinds += [{"named": {"dlmark_tag": 3}}, {"named": UNMARKED}, {"temperature": 0.1, "top_p": 0.5}]
    requests = [request(number, **kind) for number, kind in enumerate(kinds)]
    torch.manual_seed(0)
    marked = rig(architecture, f"{TRUSTS}\nrequest_tags: allow\nstrength: 3", slots=3, steps=16)
    results = [found(ids, key) for ids in marked.serve(requests, preempt=0.03, narrow=0.03)]
    assert [one.p_value < 1e-6 for one in results] == [True] * 5 + [False, True]
    assert [one.tag for one in results] == [None] * 4 + [3, None, None]
    assert not marked.sampler.canvases


@BOTH
def test_the_default_strength_is_found_and_keeps_its_limits(rig, key, architecture):
    def unmoved(requests, _canvases):
        return [TABLE[len(one.prefill_token_ids) :][:CANVAS] for one in requests]

    requests = [request(number, temperature=0, max_tokens=256) for number in range(3)]
    rig(architecture, model=unmoved, steps=4 if architecture == GEMMA else None).serve(requests)
    for one in requests:
        logits = TABLE[len(one.prompt_token_ids) :][:256]
        behind = logits.amax(1) - logits[range(256), one.output]
        assert not behind[:24].any()
        assert 0 < behind.max() <= np.log(10)
        assert found(one.output, key).watermarked


@pytest.mark.parametrize("is_wrong", [False, True])
def test_gemmas_own_draw_does_not_override_a_choice(rig, monkeypatch, is_wrong):
    def step(**given):
        pushed = marked.sampler._is_pushed.view_as(given["new_tokens"])
        overridden.extend((given["new_tokens"] != given["argmax_tokens"])[pushed].tolist())
        return own_step(**given)

    if is_wrong:
        monkeypatch.setattr(MarkedGemma, "_step", lambda _, own, **given: own(**given))
    own_step, overridden = diffusion_gemma.sample_step_reference, []
    monkeypatch.setattr(diffusion_gemma, "sample_step_reference", step)
    (marked := rig(GEMMA)).serve([request(max_tokens=80)])
    assert len(overridden) > 20
    assert any(overridden) == is_wrong


def test_gemma_is_steered_alike_in_one_tile_and_in_many(rig, monkeypatch):
    def outputs():
        kinds = [{"diffusion_canvas_length": 7}, UNMARKED, None, None]
        requests = [request(number, kind, max_tokens=64) for number, kind in enumerate(kinds)]
        return rig(GEMMA, TRUSTS, steps=1).serve(requests)

    together = outputs()
    monkeypatch.setattr(diffusion_gemma, "device_memory_info", lambda: (0, 0))
    assert outputs() == together


@pytest.mark.parametrize("policy", POLICIES)
def test_nemotrons_step_leaves_the_state_and_logprobs_that_vllms_would(rig, policy):
    def traced(text):
        shown = []

        def model(requests, canvases):
            shown.append(canvases.tolist())
            return words(requests, canvases)

        requests = [
            request(number, UNMARKED, temperature=0, max_tokens=40, logprobs=0)
            for number in range(3)
        ]
        rig(NEMOTRON, text, model, slots=2, steps=6, selection_policy=policy).serve(
            requests, preempt=0.05
        )
        return shown, [one.output for one in requests], [one.logprobs for one in requests]

    (*ours, our_logprobs), (*own, own_logprobs) = traced(TRUSTS), traced(None)
    assert ours == own
    assert np.allclose(our_logprobs, own_logprobs, atol=1e-5)


def test_a_preempted_nemotron_writes_what_it_would_have(rig):
    def outputs(**trouble):
        requests = [request(number, max_tokens=70, logprobs=0) for number in range(3)]
        return rig(NEMOTRON).serve(requests, **trouble), [one.logprobs for one in requests]

    assert outputs(preempt=0.1) == outputs()


LAW_ROWS = 1500


def _table_counts(rig, asked, preempt=0.0):
    requests = [Request([0], SamplingParams(max_tokens=4, **asked)) for _ in range(LAW_ROWS)]
    return count_outputs(torch.tensor(rig.serve(requests, preempt)))


def _table_rig(canvas, **order):
    def model(requests, canvases):
        rows = zip(requests, canvases.tolist(), strict=True)
        ids = [[*one.prefill_token_ids, *row, 3, 3][:5] for one, row in rows]
        logits = table_model(torch.tensor(ids)).float()
        return [
            own[len(one.prefill_token_ids) :] for own, one in zip(logits, requests, strict=True)
        ]

    return Rig(NEMOTRON, model, width=4, canvas=canvas, mask_id=3, slots=250, **order)


@pytest.mark.parametrize(
    ("canvas", "order", "asked", "is_wrong"),
    [
        (4, {"confidence_threshold": 0.6}, {"temperature": 0.7}, False),
        (4, {"selection_policy": "low_confidence", "steps": 2}, {}, False),
        (2, {"selection_policy": "leftmost"}, {"temperature": 1.3}, False),
        (4, {"confidence_threshold": 0.9}, {"top_p": 0.8, "temperature": 0.5}, False),
        (4, {"confidence_threshold": 0.9}, {"top_p": 0.8, "temperature": 0.5}, True),
    ],
)
def test_the_exact_policy_keeps_nemotrons_law(
    settings, monkeypatch, canvas, order, asked, is_wrong
):
    """The wrong one takes its confidence from before the filter, as dlmark's own loop does."""
    keys = iter(make_keys(LAW_ROWS, "layered"))

    def under_the_next_key(plan, *rest, **more):
        return start_mark(replace(plan, scheme=next(keys).engine), *rest, **more)

    def without_vllms_filter(self, slot, params):
        self._upstream.add_request(slot, SamplingParams(temperature=params.temperature))

    monkeypatch.setattr(output, "start_mark", under_the_next_key)
    monkeypatch.setattr("vllm.v1.sample.ops.topk_topp_sampler.HAS_TRITON", False)  # for speed
    if is_wrong:
        monkeypatch.setattr(MarkedNemotron, "add_request", without_vllms_filter)
    tokenizer = Tokenizer(models.WordLevel({"a": 0, "b": 1, "c": 2, "?": 3}, "?"))
    file = settings("policy: exact", make_key("layered", tokenizer))
    ours = _table_counts(_table_rig(canvas, **order).marked(file, tokenizer, 0), asked, 0.2)
    torch.manual_seed(0)
    p_value = agreement(ours, _table_counts(_table_rig(canvas, **order), asked))
    assert p_value < 1e-6 if is_wrong else p_value > 1e-3


def test_the_exact_mark_is_found(rig, key):
    [ids] = rig(NEMOTRON, "policy: exact").serve([request()], preempt=0.05)
    assert found(ids, key).watermarked


@BOTH
def test_ranks_agree_though_their_logits_differ(rig, architecture):
    def rank(number):
        def broadcast(tensor, src):
            wire.append(tensor.clone()) if number == src else tensor.copy_(wire.pop(0))
            return tensor

        return Bag(rank_in_group=number, broadcast=broadcast)

    def rounded(*given):
        return (logits + 1e-3 * logits.sin() for logits in words(*given))

    wire, outputs = [], []
    for number, model in enumerate([words, rounded]):
        marked = rig(architecture, "strength: 3", model, rank(number), steps=1)
        outputs.append(marked.serve([request(max_tokens=64), request(1, max_tokens=64)]))
    assert outputs[0] == outputs[1]
    assert not wire


@BOTH
def test_a_request_that_cannot_be_marked_ends_alone_and_without_text(rig, key, architecture):
    bad = request(1, {"dlmark_key": "on another node"}, stop_token_ids=[END])
    good, ended = rig(architecture, "strength: 3", steps=8).serve([request(), bad])
    assert (found(good, key).watermarked, ended) == (True, [END])


def test_bad_logits_end_their_request_alone(rig, key):
    def model(requests, canvases):
        own = zip(requests, words(requests, canvases), strict=True)
        return [logits * torch.nan if one is bad else logits for one, logits in own]

    bad = request(1, stop_token_ids=[END])
    good, ended = rig(NEMOTRON, model=model).serve([request(), bad])
    assert (found(good, key).watermarked, ended) == (True, [END])


def test_a_vllm_whose_step_has_changed_is_refused(rig, monkeypatch):
    monkeypatch.setattr(nemotron_dllm, "_compiled_masked_step", lambda logits: logits)
    monkeypatch.setattr(diffusion_gemma.DiffusionSampler, "__call__", lambda self: None)
    for architecture, cause in ((NEMOTRON, "other arguments"), (GEMMA, "has no compute_logits")):
        with pytest.raises(DlmarkError, match=cause):
            rig(architecture)
