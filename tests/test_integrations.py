import runpy
from functools import partial
from types import SimpleNamespace

import pytest
import torch
import transformers
from diffusers import BlockRefinementScheduler, LLaDA2Pipeline
from helpers import (
    DREAM,
    LAW,
    ROOT,
    agreement,
    count_outputs,
    make_key,
    make_keys,
    table_model,
)
from tiny_models import causal_lm, keep_to_ascii, tiny_tokenizer

from dlmark import InputError, ModelError, Watermark, detect
from dlmark.integrations import llada2
from dlmark.integrations.llada2 import WatermarkScheduler


@pytest.mark.slow
def test_the_example_marks_its_own_sampler(capsys, monkeypatch):
    example = runpy.run_path(str(ROOT / "examples" / "own_sampler.py"))
    key = make_key("layered", "distilbert/distilroberta-base")
    monkeypatch.setattr("dlmark.Key.create", lambda **_: key)
    monkeypatch.setattr("dlmark.Watermark", partial(Watermark, seed=0), raising=False)
    torch.manual_seed(0)
    example["main"]()
    assert "\nwatermark found" in capsys.readouterr().out


def pipeline(model, key, tokenizer=None, **marking):
    scheduler = BlockRefinementScheduler()
    if key:
        scheduler = WatermarkScheduler.from_config(scheduler.config)
        scheduler.with_key(key, seed=0, **marking)
    pipe = LLaDA2Pipeline(model, scheduler, tokenizer)
    pipe.set_progress_bar_config(disable=True)
    return pipe


@pytest.mark.parametrize("scheme", ["pair", "gumbel"])
def test_llada2_is_found_from_its_text(scheme):
    tokenizer = tiny_tokenizer()
    key = make_key(scheme, tokenizer)
    pipe = pipeline(keep_to_ascii(causal_lm(tokenizer), tokenizer), key, tokenizer)
    settings = {"gen_length": 96, "block_length": 8, "num_inference_steps": 8, "mask_token_id": 301}
    for _ in range(2):  # one scheduler serves many calls
        [text] = pipe("Hi", temperature=1.0, generator=torch.manual_seed(0), **settings).texts
        assert detect(text, key).p_value < 1e-4
    with pytest.raises(InputError, match="temperature 0"):
        pipe("Hi", **settings)
    with pytest.raises(InputError, match="temperature 0"):
        pipe("Hi", temperature=1.0, top_k=1, **settings)


def test_llada2_checks_the_tokenizer_and_follows_the_generator():
    tokenizer = tiny_tokenizer()
    pipe = pipeline(causal_lm(tokenizer), make_key("pair", DREAM), tokenizer)
    settings = {"gen_length": 8, "block_length": 8, "mask_token_id": 301, "temperature": 1.0}
    with pytest.raises(ModelError, match="wrong tokenizer"):
        pipe("Hi", **settings)
    pipe.scheduler.with_key(make_key("pair", tokenizer))
    first, again, other = (
        pipe("Hi", generator=torch.Generator().manual_seed(seed), **settings).texts
        for seed in (0, 0, 1)
    )
    assert first == again != other


class SureModel(torch.nn.Module):
    """One token has 40% at each position, and six have 10%. `written` is added to the first's logit
    where a token stands."""

    device, dtype, mask_id = torch.device("cpu"), torch.float32, 999

    def __init__(self, written=0):
        super().__init__()
        self.written = written
        self.tokens = torch.rand(488, 999, generator=torch.manual_seed(0)).argsort()[:, :7]

    def forward(self, ids, **_):
        own = torch.tensor([0.4] + [0.1] * 6).log().repeat(*ids.shape, 1)
        own[..., 0] += self.written * (ids != self.mask_id)
        logits = torch.full((*ids.shape, 1000), -30.0)
        tokens = self.tokens[: ids.shape[1]].expand_as(own)
        return SimpleNamespace(logits=logits.scatter(2, tokens, own))

    def write(self, key, policy=None, **settings):
        return pipeline(self, key, policy=policy, guard=False)(
            input_ids=torch.zeros((2, 8), dtype=torch.long),
            gen_length=480,
            block_length=8,
            num_inference_steps=9,  # the pipeline edits the last token only if a step is left
            mask_token_id=self.mask_id,
            output_type="seq",
            **settings,
        ).sequences.tolist()


@pytest.mark.parametrize("edits", [{}, {"editing_threshold": 0}], ids=["edits", "no edits"])
def test_llada2_steers_greedy_decoding_under_the_default_key(edits):
    key = make_key("layered")
    assert all(found.confirmed for found in detect(SureModel().write(key, **edits), key))
    assert not any(found.watermarked for found in detect(SureModel().write(None, **edits), key))


def test_llada2_edits_a_steered_token_that_is_no_longer_plausible():
    model = SureModel(written=8)
    assert model.write(make_key("layered")) == model.write(None)


def test_llada2_takes_a_policy_over_the_keys():
    with pytest.raises(InputError, match="temperature 0"):
        SureModel().write(make_key("layered"), policy="exact")
    key = make_key("pair")
    assert all(found.watermarked for found in detect(SureModel().write(key, policy="steer"), key))


class TableModel(torch.nn.Module):
    device, dtype = torch.device("cpu"), torch.float32

    def forward(self, ids, **_):
        canvas = torch.nn.functional.pad(ids[:, 4:], (1, 0))
        return SimpleNamespace(logits=table_model(canvas).cpu())


@pytest.mark.parametrize(
    "settings",
    [
        {"num_inference_steps": 4, "threshold": 0.95, "editing_threshold": 0},
        {"num_inference_steps": 2, "threshold": 0.5, "editing_threshold": 0, "top_p": 0.9},
        {"num_inference_steps": 4, "threshold": 0.6, "editing_threshold": 0.5, "max_post_steps": 1},
    ],
    ids=["best first", "threshold", "editing"],
)
def test_llada2_keeps_the_pipelines_law(settings, monkeypatch):
    def counts(rows, marked):
        keys = make_keys(rows, "pair", buckets=2)
        monkeypatch.setattr(llada2, "Watermark", lambda _key, **options: Watermark(keys, **options))
        output = pipeline(TableModel(), marked and keys[0])(
            input_ids=torch.zeros((rows, 4), dtype=torch.long),
            gen_length=4,
            block_length=4,
            temperature=0.9,
            mask_token_id=LAW["mask_id"],
            generator=torch.manual_seed(rows),
            output_type="seq",
            **settings,
        )
        return count_outputs(output.sequences, base=4)

    plain = counts(5000, False)
    assert agreement(counts(2000, True), plain) > 1e-3
    monkeypatch.setattr(llada2, "same_choice", lambda law, *_, **__: law > 0)
    assert agreement(counts(1500, True), plain) < 1e-6


def test_llada2_steers_a_greedy_run_under_the_default_key(word_model):
    tokenizer = transformers.AutoTokenizer.from_pretrained(word_model)
    key = make_key("layered", word_model, strength=2)
    pipe = pipeline(causal_lm(tokenizer), key, tokenizer)
    settings = {"gen_length": 160, "block_length": 8, "num_inference_steps": 8, "mask_token_id": 2}
    [text] = pipe("bababe", eos_early_stop=False, **settings).texts
    assert detect(text, key).p_value < 1e-4


def test_llada2_gives_the_guard_the_prompt_and_fails_outside_its_pipeline(word_model, monkeypatch):
    seen, tokenizer = [], transformers.AutoTokenizer.from_pretrained(word_model)

    def noting(key, **options):
        seen.extend(options["prompts"])
        return Watermark(key, **options)

    monkeypatch.setattr(llada2, "Watermark", noting)
    pipe = pipeline(causal_lm(tokenizer), make_key("layered", word_model), tokenizer)
    pipe(input_ids=torch.tensor([[7, 8, 9]]), gen_length=8, block_length=8, mask_token_id=2)
    assert seen == [[7, 8, 9]]
    pipe.scheduler.set_timesteps(8)
    with pytest.raises(ModelError, match="not called by LLaDA2Pipeline"):
        pipe.scheduler.step(torch.zeros(1, 8, 1000), 0, torch.full((1, 8), 2), mask_token_id=2)
