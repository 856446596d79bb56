"""What can be checked of vLLM's plug-in without vLLM. `make test-vllm` runs the real one."""

import importlib
import tomllib
from dataclasses import replace
from importlib.metadata import EntryPoint
from types import SimpleNamespace as Bag

import numpy as np
import pytest
import torch
from helpers import ROOT, count_outputs, fit, make_key, make_keys, table_model
from laws import enumerated_law
from tokenizers import Tokenizer, models

from dlmark import DlmarkError, detect
from dlmark.decoding.drafts.favour import choose
from dlmark.decoding.step import take_turns
from dlmark.integrations.engine.operator import GEMMA, NEMOTRON
from dlmark.integrations.engine.output import Output
from dlmark.integrations.vllm.gemma import Noise
from dlmark.integrations.vllm.nemotron import Masks
from dlmark.integrations.vllm.setup import Setup, check_engine

UNMARKED = {"dlmark_role": "unmarked", "dlmark_watermarking": False}


def params(named=None, **asked):
    usual = {"temperature": 1.0, "top_k": 0, "top_p": 1.0, "max_tokens": 200}
    return Bag(**usual | asked, extra_args=named, eos_token_id=None, stop_token_ids=None)


@pytest.fixture
def setup(tmp_path, word_model, word_key):
    def make(text="", architecture=NEMOTRON, key=word_key, tokenizer=word_model, **order):
        (tmp_path / "main.key").write_text(key.to_json())
        (tmp_path / "dlmark.yaml").write_text(text if "[" in text else f"key: main.key\n{text}")
        return Setup(str(tmp_path / "dlmark.yaml"), tokenizer, architecture, **order)

    return make


def test_a_plug_in_that_is_not_in_place_breaks_only_the_server_that_asks_for_it():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    entry = EntryPoint("", project["entry-points"]["vllm.general_plugins"]["dlmark"], "")
    plug_in = importlib.reload(importlib.import_module(entry.module))
    with pytest.raises(DlmarkError, match="add dlmark to VLLM_PLUGINS"):
        _ = plug_in.Dlmark
    entry.load()()
    with pytest.raises(DlmarkError, match="No module named 'vllm'"):
        _ = plug_in.Dlmark


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"architecture": "Qwen3ForCausalLM"}, "Qwen3ForCausalLM would go unmarked"),
        ({"is_diffusion": False}, "would go unmarked"),
        ({"has_rust_front": True}, "unset VLLM_USE_RUST_FRONTEND"),
        ({"pipeline_parallel_size": 2}, "parallelism"),
        ({"prefill_context_parallel_size": 2}, "parallelism"),
        ({"file": {"key": "main.key"}}, "takes the path"),
    ],
)
def test_an_engine_that_would_not_mark_is_refused(change, cause):
    def check(**given):
        both = Bag(**given)
        check_engine(Bag(model_config=both, parallel_config=both), both.file, both.has_rust_front)

    usual = {"architecture": NEMOTRON, "is_diffusion": True, "file": None, "has_rust_front": False}
    usual |= {"pipeline_parallel_size": 1, "prefill_context_parallel_size": 1}
    check(**usual)
    with pytest.raises(DlmarkError, match=cause):
        check(**usual | change)


def test_a_fault_in_the_file_is_named_and_keeps_the_secret(setup, word_key):
    secret = word_key.secret.hex()
    for cause, start in {
        "is not YAML": (f"key: [{secret}",),
        "must hold settings": ("[main.key]",),
        "unknown setting 'fdfo'": ("fdfo: true",),
        "only steering can mark it": ("policy: exact", GEMMA),
    }.items():
        with pytest.raises(DlmarkError, match=cause) as error:
            setup(*start)
        assert secret[:16] not in str(error.value)


@pytest.mark.parametrize("name", ["seed_canvas", "pinned", "constrained", "read_only", "new"])
def test_only_an_unmarked_request_may_dictate_its_tokens(setup, name):
    gemma, dictates = setup("trust_gateway: true", GEMMA), {f"diffusion_{name}": [1]}
    for more in ({}, {"dlmark_share": 0}):
        with pytest.raises(DlmarkError, match=f"diffusion_{name} is refused"):
            gemma.admit(params(dictates | more))
    assert gemma.admit(params(dictates | UNMARKED)).treatment.name == "opted_out"


def test_the_warm_up_is_spared_the_checks_but_a_short_request_is_not(setup):
    strict, short = setup("policy: exact\nrequest_tags: require"), {"max_tokens": 2}
    assert strict.admit(params(**short, temperature=0)).treatment.name == "exact"
    for cause, named in {
        "needs a dlmark_tag": {},
        "needs the randomness": {"dlmark_tag": 1},
    }.items():
        with pytest.raises(DlmarkError, match=cause):
            strict.admit(params(strict.decide(named)[0], **short, temperature=0))


def test_nemotrons_blocks_keep_the_law_through_preemptions(setup):
    def logits(written, canvas, turn):
        ids = [*written, *canvas.tokens, 3, 3][:5]
        return table_model(torch.tensor([ids])).cpu()[0, turn.positions].float()

    tokenizer = Tokenizer(models.WordLevel({"a": 0, "b": 1, "c": 2, "?": 3}, "?"))
    exact = setup(
        "policy: exact", NEMOTRON, make_key("layered", tokenizer), tokenizer, threshold=0.6
    )
    states, texts = Bag(canvas_length=2, mask_token_id=3, max_denoising_steps=2), {}
    for seed, key in enumerate(make_keys(1000, "layered")):
        got = exact.admit(params(max_tokens=4, temperature=0.7), seed)
        plan = replace(got.treatment.plan, scheme=key.engine)
        output = Output(replace(got, treatment=replace(got.treatment, offered=plan)), [0])
        texts[canvas := Masks(output, states, 0, False)] = [0]
        canvas.begin([0])
    rng = np.random.default_rng(0)
    while left := [canvas for canvas, written in texts.items() if len(written) < 5]:
        turns = {}
        for canvas in left:
            if rng.random() < 0.2:
                canvas.begin(texts[canvas])
            if canvas.is_whole:
                texts[canvas] += canvas.emit(2).tolist()
            elif turn := canvas.turn(2):
                turns[canvas] = turn
            else:
                canvas.take([], 2)
        if turns:
            every = torch.cat([logits(texts[one], one, turn) for one, turn in turns.items()])
            every[:, 3] = -torch.inf
            for canvas, outcome in zip(turns, take_turns([*turns.values()], every), strict=True):
                canvas.take(outcome, 2)
    counts = count_outputs(torch.tensor([written[1:] for written in texts.values()]))
    order = {"block_length": 2, "remasking": "threshold", "threshold": 0.6}
    assert fit(counts, enumerated_law(**order, temperature=0.7)) > 1e-3
    assert fit(counts, enumerated_law(**order)) < 1e-6


def test_a_block_of_gemmas_that_the_scheduler_drops_leaves_no_evidence_behind(setup, word_key):
    logits = torch.randn(203, 1000, generator=torch.manual_seed(0)) * 2
    logits[:, :3] = -torch.inf

    def answer(dropped):
        canvas, written = Noise(Output(gemma.admit(params(), 0), [5, 6, 7])), [5, 6, 7]
        canvas.begin(written)
        for number in range(5 + (dropped is not None)):
            tokens = choose([canvas.block(40)], logits[canvas.first :][:40])[:, 1]
            canvas.follow(tokens.numpy(), False)
            written += [] if number == dropped else tokens.tolist()
            canvas.begin(written)
        return written[3:]

    gemma = setup(architecture=GEMMA)
    assert answer(dropped=2) == (ids := answer(None))
    assert detect(word_key.vocabulary.tokenizer.decode(ids), word_key).watermarked
