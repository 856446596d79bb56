"""vLLM's whole engine in this process: its scheduler, model runner, models and samplers."""

import hashlib
import json
import time
from contextlib import contextmanager

import pytest
from helpers import LLADA, make_key
from random_models import SMALL
from vllm import LLM, SamplingParams
from vllm.exceptions import VLLMValidationError

import dlmark.integrations.vllm as plug_in
from dlmark import detect
from dlmark.integrations.vllm.launch import NAME

PROMPT = "bababe bababi bababo"


@pytest.fixture(autouse=True, scope="module")
def in_this_process():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("VLLM_ENABLE_V1_MULTIPROCESSING", "0")
        yield


@contextmanager
def started(model, file, **more):
    asked = {"logits_processors": [NAME], "additional_config": {"dlmark": str(file)}}
    llm = LLM(model, **SMALL | asked | more)
    try:
        yield llm
    finally:
        llm.llm_engine.engine_core.shutdown()


def params(**asked):
    return SamplingParams(**{"max_tokens": 192, "ignore_eos": True} | asked)


def lines_of(file, count):
    log, deadline = file.with_name("answers.jsonl"), time.monotonic() + 60
    while len(lines := log.read_text().splitlines()) < count and time.monotonic() < deadline:
        time.sleep(0.1)
    return list(map(json.loads, lines))


@pytest.mark.parametrize(
    ("name", "is_async"), [("nemotron", True), ("nemotron", False), ("gemma", True)]
)
def test_every_answer_is_marked_and_logged_though_memory_is_short(
    request, settings, key, name, is_async
):
    file = settings("strength: 3\ntrust_gateway: true\nanswer_log: answers.jsonl")
    opts_out = {"watermarking": False, "extra_args": {"dlmark_role": "unmarked"}}
    asked = [params(), params(temperature=0), params(top_k=1), params(**opts_out), params(n=2)]
    # Three run at once, and the cache holds two of them.
    short = {"num_gpu_blocks_override": 31, "block_size": 16, "async_scheduling": is_async}
    with started(request.getfixturevalue(name), file, **short) as llm:
        core, preempted = llm.llm_engine.engine_core.engine_core, []
        preempt = core.scheduler._preempt_request
        core.scheduler._preempt_request = lambda *its, **more: preempted.append(
            preempt(*its, **more)
        )
        answers = llm.generate([PROMPT] * len(asked), asked, use_tqdm=False)
        texts = [one.text for answer in answers for one in answer.outputs]
        assert preempted
        assert [detect(text, key).watermarked for text in texts] == [1, 1, 1, 0, 1, 1]
        assert texts[-1] != texts[-2]

        llm.llm_engine.add_request("left", PROMPT, params())
        llm.llm_engine.step()
        llm.llm_engine.abort_request(["left"])
        llm.generate(PROMPT, params(max_tokens=1), use_tqdm=False)
        for _ in range(3):  # the worker learns of an end in the next step
            core.step_fn()
        assert not core.model_executor.driver_worker.model_runner.sampler.canvases

    lines = {line["sha256"]: line for line in lines_of(file, 8)}
    logged = [lines[hashlib.sha256(text.encode()).hexdigest()] for text in (*texts, "")]
    assert [
        (one["marking"], one["detectable"], one["index"], one["outcome"]) for one in logged
    ] == [
        *[("steer", True, 0, "length")] * 3,
        ("opted_out", False, 0, "length"),
        ("steer", True, 0, "length"),
        ("steer", True, 1, "length"),
        ("steer", False, 0, "abandoned"),
    ]


def test_a_request_that_would_shed_the_mark_is_refused(gemma, settings):
    with started(gemma, settings()) as llm:
        for cause, asked in {
            "only with the role unmarked": {"watermarking": False},
            "sets trust_gateway": {"extra_args": {"dlmark_role": "unmarked"}},
            "diffusion_seed_canvas is refused": {"extra_args": {"diffusion_seed_canvas": [5] * 32}},
            "diffusion_read_only is refused": {"extra_args": {"diffusion_read_only": 1}},
        }.items():
            with pytest.raises(VLLMValidationError, match=cause):
                llm.generate(PROMPT, params(**asked), use_tqdm=False)
        [answer] = llm.generate(PROMPT, params(max_tokens=4, watermarking=True), use_tqdm=False)
        assert len(answer.outputs[0].token_ids) == 4


def test_vllm_does_not_start_if_it_could_not_mark(nemotron, gemma, settings, monkeypatch):
    file = settings()
    for cause, (model, own, more) in {
        "would go unmarked": (nemotron, file, {"hf_overrides": {"ar_mode": True}}),
        "file alone marks nothing": (nemotron, file, {"logits_processors": None}),
        "cannot read dlmark's YAML": (nemotron, file.with_name("other.yaml"), {}),
        "wrong tokenizer": (nemotron, settings(key=make_key("layered", LLADA)), {}),
        "only steering can mark it": (gemma, settings("policy: exact"), {}),
    }.items():
        if "hf_overrides" in more:
            more["diffusion_config"] = None
        with pytest.raises(ValueError, match=cause), started(model, own, **more):
            pass
    monkeypatch.setattr(plug_in, "_fault", "it has not loaded the plug-in")
    with pytest.raises(ValueError, match="has not loaded"), started(nemotron, settings("tag: 1")):
        pass


def test_vllm_is_left_alone_unless_the_operator_asks(nemotron, key):
    with started(nemotron, None, logits_processors=None, additional_config={}) as llm:
        [answer] = llm.generate(PROMPT, params(watermarking=False), use_tqdm=False)
    assert not detect(answer.outputs[0].text, key).watermarked
