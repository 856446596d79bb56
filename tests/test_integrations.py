import runpy
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import transformers
from diffusers import BlockRefinementScheduler, LLaDA2Pipeline
from helpers import (
    LAW,
    ROOT,
    SMOLLM,
    agreement,
    count_outputs,
    fit,
    make_key,
    make_keys,
    table_model,
)
from tiny_models import causal_lm, keep_to_ascii, tiny_tokenizer

from dlmark import InputError, Watermark, detect
from dlmark.integrations import left_to_right, llada2
from dlmark.integrations.diffusion_gemma import DiffusionGemmaProcessor
from dlmark.integrations.left_to_right import WatermarkLogitsProcessor
from dlmark.integrations.llada2 import WatermarkScheduler


def test_the_example_marks_its_own_sampler(capsys, monkeypatch):
    example = runpy.run_path(str(ROOT / "examples" / "own_sampler.py"))
    key = make_key("pair", "distilbert/distilroberta-base")
    monkeypatch.setattr("dlmark.Key.create", lambda **_: key)
    monkeypatch.setattr("dlmark.Watermark", lambda key: Watermark(key, seed=0), raising=False)
    torch.manual_seed(0)
    example["main"]()
    assert "\nwatermark found" in capsys.readouterr().out


@pytest.mark.parametrize("scheme", ["pair", "gumbel"])
def test_smollm_is_found_from_its_text(scheme):
    tokenizer = transformers.AutoTokenizer.from_pretrained(SMOLLM)
    model = transformers.AutoModelForCausalLM.from_pretrained(SMOLLM, dtype=torch.float32)
    inputs = tokenizer.apply_chat_template(
        [{"role": "user", "content": "Tell a story."}],
        add_generation_prompt=True,
        return_tensors="pt",
    )
    key, settings = make_key(scheme, SMOLLM), {"max_new_tokens": 72, "min_new_tokens": 72}
    if scheme == "pair":
        ids = left_to_right.generate(model, **inputs, key=key, seed=0, do_sample=True, **settings)
    else:
        processor = WatermarkLogitsProcessor(key, temperature=1, top_k=50, seed=0)
        ids = model.generate(**inputs, logits_processor=[processor], **settings)
    assert detect(tokenizer.decode(ids[0, -72:]), key).p_value < 1e-4


@pytest.mark.parametrize("scheme", ["pair", "gumbel"])
def test_the_race_runs_after_temperature_and_filters(scheme, monkeypatch):
    model, rows = causal_lm(tiny_tokenizer()), 2000
    logits = torch.full((model.config.vocab_size,), -1e4)
    logits[:4] = torch.tensor([1.0, 0.5, 0.0, -0.1])
    model.lm_head.register_forward_hook(lambda _head, _inputs, output: logits.expand_as(output))
    law = (logits[:3].double() / 0.5).softmax(0).numpy()
    keys, prompts = make_keys(rows, scheme), torch.zeros((rows, 1), dtype=torch.long)
    monkeypatch.setattr(
        left_to_right, "Watermark", lambda _key, **options: Watermark(keys, **options)
    )
    settings = {"do_sample": True, "temperature": 0.5, "top_k": 3, "max_new_tokens": 2}

    def p_value(ids):
        return fit(count_outputs(ids[:, 1:]), np.outer(law, law).ravel())

    assert p_value(left_to_right.generate(model, prompts, key=keys[0], seed=0, **settings)) > 1e-3
    for temperature, is_exact in ((0.5, True), (1, False)):  # the second races too early
        processor = WatermarkLogitsProcessor(keys[0], temperature=temperature, top_k=3, seed=0)
        assert (
            p_value(model.generate(prompts, logits_processor=[processor], **settings)) > 1e-3
        ) == is_exact


@pytest.mark.parametrize("mode", ["beams", "sampled beams", "assistant", "prompt lookup"])
def test_beam_search_and_assisted_decoding_are_refused(mode):
    model, key, prompt = causal_lm(tiny_tokenizer()), make_key(), torch.tensor([[5, 6, 5, 6, 5]])
    settings = {"max_new_tokens": 12, "do_sample": mode != "beams"} | {
        "assistant": {"assistant_model": causal_lm(tiny_tokenizer())},
        "prompt lookup": {"prompt_lookup_num_tokens": 3},
    }.get(mode, {"num_beams": 2})
    with pytest.raises(InputError, match="beam search or assisted"):
        left_to_right.generate(model, prompt, key=key, **settings)
    with pytest.raises(InputError, match="beam search or assisted"):
        model.generate(
            prompt,
            logits_processor=[WatermarkLogitsProcessor(key, temperature=1, seed=0)],
            **settings,
        )


def test_greedy_decoding_is_refused():
    with pytest.raises(InputError, match="do_sample"):
        left_to_right.generate(
            causal_lm(tiny_tokenizer()), torch.tensor([[5]]), key=make_key(), do_sample=False
        )
    with pytest.raises(InputError, match="temperature 0"):
        WatermarkLogitsProcessor(make_key(), temperature=0)


def pipeline(model, key, tokenizer=None):
    scheduler = BlockRefinementScheduler()
    if key:
        scheduler = WatermarkScheduler.from_config(scheduler.config).with_key(key, seed=0)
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


@pytest.mark.parametrize("scheme", ["pair", "gumbel", "redgreen"])
def test_diffusion_gemma_is_found_from_its_text(scheme):
    tokenizer = tiny_tokenizer()
    text_config = {
        "vocab_size": len(tokenizer),
        "hidden_size": 32,
        "intermediate_size": 32,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "num_key_value_heads": 2,
        "head_dim": 16,
        "num_experts": 2,
        "top_k_experts": 1,
        "moe_intermediate_size": 16,
    }
    vision = {
        "hidden_size": 16,
        "intermediate_size": 16,
        "num_hidden_layers": 1,
        "num_attention_heads": 1,
        "num_key_value_heads": 1,
        "head_dim": 16,
    }
    torch.manual_seed(0)
    config = transformers.DiffusionGemmaConfig(
        text_config=text_config, vision_config=vision, canvas_length=32
    )
    model = keep_to_ascii(transformers.DiffusionGemmaForBlockDiffusion(config).eval(), tokenizer)
    key = make_key(scheme, tokenizer)

    def p_value(*processors):
        output = model.generate(
            torch.tensor([[5, 6, 7]]),
            max_new_tokens=96,
            max_denoising_steps=3,
            logits_processor=transformers.LogitsProcessorList(processors),
        )
        return detect(tokenizer.decode(output.sequences[0, 3:]), key).p_value

    assert p_value(DiffusionGemmaProcessor(key, seed=0)) < 1e-4 < p_value()
