"""The newer families give what upstream's code gave, and work wherever LLaDA does."""

import json
import shutil
import warnings
from functools import cache
from itertools import product

import numpy as np
import pytest
import torch
from helpers import REFERENCE, make_key
from serving import ALL, running
from tiny_models import edit_json

from dlmark import InputError, ModelError, detect, generate, load_model
from dlmark.core.loading import Loading
from dlmark.core.settings import declared
from dlmark.decoding.decoder import Decoder
from dlmark.decoding.denoiser import Row
from dlmark.decoding.orders import ORDERS
from dlmark.errors import ModelWarning
from dlmark.generation.outputs import start_sequence
from dlmark.marking.policy import Marking
from dlmark.models import attention_calls
from dlmark.models.families import NAMED

FOLDERS = {
    "sdar": "sdar-tiny",
    "fast-dllm-v2": "fast-dllm-v2-tiny",
    "llada2": "llada2-tiny",
    "llada2.1": "llada2-tiny",
    "nemotron": "nemotron-tiny",
    "bd3lm": "dllm-qwen3-tiny",
    "mdlm": "dllm-qwen3-tiny",
    "llada-moe": "llada-moe-tiny",
    "modernbert": "dllm-modernbert-tiny",
}
EVERY = pytest.mark.parametrize("family", FOLDERS)
IN_BLOCKS = pytest.mark.parametrize("family", list(FOLDERS)[:6])
IN_FULL = pytest.mark.parametrize("family", list(FOLDERS)[6:])


def load_anew(family, **options):
    asked = family if list(FOLDERS.values()).count(FOLDERS[family]) > 1 else "auto"
    return load_model(REFERENCE / FOLDERS[family], family=asked, tuning="chat", **options)


load = cache(load_anew)


@cache
def owned(family):
    """As its owner would have loaded it, without our attention."""
    model = load_anew(family)
    model.module.set_attn_implementation("eager")
    return load_model(model.module, tokenizer=model.tokenizer, tuning="chat")


def expected(family, part):
    found = json.loads((REFERENCE / FOLDERS[family] / "expected.json").read_text())[part]
    if part == "ids":
        return found
    own = [case for case in found if case.get("family", family) == family]
    assert own
    return own


def written(model, prompts, key=None):
    """Each prompt is its ids and its settings. They join the batch one step apart."""
    decoder, sequences = Decoder(model.denoiser()), []
    for ids, settings in prompts:
        sequences.append(
            start_sequence(model, ids, model.settings(**settings), key, Marking(), seed=0)
        )
        decoder.add(sequences[-1])
        decoder.step()
    decoder.finish()
    return [sequence.output.tolist() for sequence in sequences]


def test_the_setting_names_every_family():
    [setting] = [one for one in declared(Loading) if one.name == "family"]
    assert list(setting.choices) == ["auto", *NAMED]


@EVERY
def test_mask_and_end_tokens(family):
    model, ids = load(family), expected(family, "ids")
    assert (model.mask_id, set(model.end_ids)) == (ids["mask"], set(ids["ends"]))


@EVERY
@pytest.mark.parametrize("loader", [load, owned], ids=["by name", "wrapped"])
@torch.no_grad()
def test_logits(family, loader):
    for case in expected(family, "forward"):
        ids, wanted = np.array(case["input_ids"]), np.array(case["positions"])
        row = Row(0, ids, wanted, None, case["prompt_length"], case.get("block_length"))
        logits = loader(family).denoiser().logits([row]).cpu()
        assert (logits - torch.tensor(case["logits"])).abs().max() < 2e-4


@EVERY
def test_sampler_outputs(family):
    cases = expected(family, "samples")
    prompts = [(case["prompt_ids"], {**case["settings"], "temperature": 0}) for case in cases]
    assert written(load(family), prompts) == [case["output_ids"] for case in cases]


@IN_BLOCKS
def test_the_cache_of_blocks_is_exact_and_is_freed(family):
    model, plain = load(family), owned(family).denoiser()
    cached, gaps = model.denoiser(), []

    class Both(type(cached)):
        def logits(self, rows):
            logits = cached.logits(rows)
            gaps.append(float((logits - plain.logits(rows)).abs().max()))
            return logits

        release = cached.release

    decoder = Decoder(Both(model))
    settings = model.settings(length=9, block_length=4, steps=6, cfg_scale=1, ban_end=True)
    for length in (1, 29, 32):
        decoder.add(start_sequence(model, [7] * length, settings, None, Marking(), seed=0))
    decoder.finish()
    assert len(gaps) > 3
    assert max(gaps) < 1e-4
    assert not cached._cache


def test_a_finished_block_is_read_once_more_and_never_again():
    model, read = load("sdar"), []
    with model.module.register_forward_pre_hook(lambda _, ids: read.append(ids[0].shape[1])):
        written(model, [([7] * 10, {"length": 9, "remasking": "random", "ban_end": True})])
    assert read == [12, 4, 8, 4, 4, 4, 8, 4, 4]


@IN_FULL
@torch.no_grad()
def test_the_dual_cache_is_renewed_by_each_block(family):
    cached, plain = load(family, cache=True).denoiser(), load(family).denoiser()
    ids = np.array([*range(20), *[load(family).mask_id] * 8])

    def gap(block):
        row = Row(0, ids, np.array(block[2:]), block)
        return (cached.logits([row]) - plain.logits([row])).abs().max()

    assert max(gap(range(20, 24)), gap(range(20, 24))) < 1e-4
    ids[20] = 5
    assert gap(range(20, 24)) > 1e-3
    ids[21:24] = 6
    assert gap(range(24, 28)) < 1e-4


@EVERY
def test_every_order_writes_text_that_is_found(family):
    model = load(family, cache=True)
    key, usual = make_key("pair", model.vocabulary, streams=1), {"temperature": 4, "ban_end": True}
    prompts = [
        (model.prompt_ids("Hi"), {"remasking": order, "length": 14, "block_length": 4, **usual})
        for order in ORDERS
        if order != "renoise"  # which only steering marks
    ]
    outputs = written(model, prompts, key)
    assert all(model.mask_id not in ids for ids in outputs)
    assert detect("".join(map(model.decode, outputs)), key).p_value < 1e-6


@EVERY
def test_a_server_writes_what_generate_writes(family, tmp_path, monkeypatch):
    model = load(family, cache=True)
    monkeypatch.setattr("dlmark.models.load_model", lambda *_, **__: model)
    (key := make_key("layered", model.name)).save(path := tmp_path / "main.key")
    path.with_suffix(".key.tokens").write_text(ALL)
    settings = {"temperature": 2, "steps": 8, "block_length": 8, "ban_end": True}
    with running(path, "--model", model.name) as site:
        answer = site.chat(max_tokens=16, seed=3, extra_body=settings).choices[0].message.content
        seed = site.writer.marking.seed(3)
    assert answer == generate(model, "bababe bababi", key, length=16, seed=seed, **settings).text


def test_a_step_for_each_block_is_enough_wherever_the_prompt_ends():
    for family, length in product(("sdar", "fast-dllm-v2"), (30, 32)):
        model = load(family)
        [ids] = written(model, [([7] * length, {"length": 8, "block_length": 4, "steps": 2})])
        assert model.mask_id not in ids


def test_a_conversion_by_dllm_does_not_think_unless_asked():
    model = load("mdlm")
    assert model.decode(model.prompt_ids("Hi")).endswith("</think>\n\n")
    assert "think" not in model.decode(model.prompt_ids("Hi", variables={"enable_thinking": True}))


@pytest.mark.parametrize(
    ("family", "settings", "message"),
    [
        ("sdar", {"infill": True}, "cannot fill gaps"),
        ("llada2", {"block_length": 1000}, "at most 256"),
        ("fast-dllm-v2", {"block_length": 5}, "must divide 32"),
    ],
)
def test_what_blocks_rule_out_is_refused(family, settings, message):
    with pytest.raises(InputError, match=message):
        generate(load(family), "a [gap] b", **settings)


@pytest.mark.parametrize(
    ("family", "change", "message"),
    [
        ("sdar", {"model_type": "sdar_moe"}, "SDAR's mixture of experts"),
        ("sdar", {"use_sliding_window": True}, "use_sliding_window"),
        ("mdlm", {"model_type": "editflow-qwen3"}, "Edit Flow"),
        ("mdlm", {}, "--family mdlm or --family bd3lm"),
        ("llada2", {"use_bias": True}, "use_bias"),
        ("llada2", {"score_function": "softmax"}, "score_function"),
        ("llada2", {"rotary_dim": 8}, "rotary_dim"),
        ("llada2", {"expert_capacity": 4}, "is LLaDA2.2"),
        ("llada2", {"split_token_id": 103}, "is LLaDA2.2"),
        ("nemotron", {"model_type": "nemotron_labs_diffusion_vlm"}, "for images"),
        ("nemotron", {"dlm_paradigm": "autoregressive"}, "dlm_paradigm"),
        ("nemotron", {"sliding_window": 8}, "sliding_window"),
        ("llada-moe", {"clip_qkv": 8}, "clip_qkv"),
        ("llada-moe", {"shared_expert_intermediate_size": 8}, "shared_expert"),
        ("llada-moe", {"qk_layernorm": None}, "qk_layernorm"),
    ],
)
def test_what_cannot_be_matched_is_refused_by_name(tmp_path, family, change, message):
    folder = shutil.copytree(REFERENCE / FOLDERS[family], tmp_path / "copy")
    edit_json(folder / "config.json", **change)
    with pytest.raises(ModelError, match=message):
        load_model(folder, trust_remote_code=True)


def test_llada_2_2_is_refused_by_its_name_alone(tmp_path):
    with pytest.raises(ModelError, match=r"is LLaDA2\.2"):
        load_model(shutil.copytree(REFERENCE / FOLDERS["llada2"], tmp_path / "LLaDA2.2-mini"))


@pytest.mark.parametrize("name", sorted(one.parent.name for one in REFERENCE.glob("*/config.json")))
def test_a_setting_that_is_not_known_is_named_and_no_other(name, tmp_path):
    folder = shutil.copytree(REFERENCE / name, tmp_path / "mdlm-llada2.0")
    edit_json(folder / "config.json", logit_scale=2, unset=None, auto_map={})
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        load_model(folder, tuning="chat")
    [message] = [str(one.message) for one in caught if one.category is ModelWarning]
    assert "logit_scale, which" in message
    assert "sets logit_scale" in message or "modernbert" in name  # which has older names too


def test_wrapping_in_bfloat16_keeps_what_loading_keeps():
    def tensors(model):
        return dict([*model.module.named_parameters(), *model.module.named_buffers()])

    model = load_anew("llada2")
    wrapped = tensors(load_model(model.module, tokenizer=model.tokenizer, dtype="bfloat16"))
    loaded = tensors(load_anew("llada2", dtype="bfloat16"))
    assert wrapped["model.rotary_emb.inv_freq"].dtype == torch.float32
    for name, tensor in loaded.items():
        torch.testing.assert_close(wrapped[name], tensor, rtol=0, atol=0)


def test_attention_gets_one_mask_for_all_layers_and_never_with_grouped_heads(monkeypatch):
    attend, calls = torch.nn.functional.scaled_dot_product_attention, []

    def spy(query, key, value, mask, **options):
        calls.append((mask, query.shape[1] == key.shape[1]))
        return attend(query, key, value, mask, **options)

    monkeypatch.setattr(attention_calls, "scaled_dot_product_attention", spy)
    written(load("sdar"), [([7] * 10, {"length": 2, "remasking": "random", "ban_end": True})])
    assert [mask is None for mask, _ in calls] == [False, False, True, True]
    assert all(is_ungrouped for _, is_ungrouped in calls)
    assert calls[0][0] is calls[1][0]


def test_a_family_is_known_by_its_other_signs(tmp_path):
    folder = shutil.copytree(REFERENCE / FOLDERS["mdlm"], tmp_path / "copy")
    (folder / "README.md").write_text("---\nlicense: mit\n---\n# Qwen3-0.6B-diffusion-bd3lm-v0.1\n")
    assert type(load_model(folder)) is NAMED["bd3lm"]
    for name, family in (("LLaDA2.1-mini", "llada2.1"), ("llada2.0-mini-preview", "llada2")):
        folder = shutil.copytree(REFERENCE / FOLDERS[family], tmp_path / name)
        assert type(load_model(folder)) is NAMED[family]
    with pytest.warns(ModelWarning, match="may be those of 2.1"):
        load_model(folder.rename(tmp_path / "tuned"))
    folder = shutil.copytree(REFERENCE / FOLDERS["sdar"], tmp_path / "for-sglang")
    edit_json(folder / "config.json", model_type="qwen3")
    assert type(load_model(folder)) is NAMED["sdar"]


@pytest.mark.parametrize("family", ["llada2.1", "llada-moe", "bd3lm", "nemotron"])
def test_a_saved_module_comes_back_as_its_family(family, tmp_path):
    model, prompts = load(family), [([7, 8, 9], {"length": 4, "temperature": 0})]
    model.module.save_pretrained(tmp_path)
    model.tokenizer.save_pretrained(tmp_path)
    again = load_model(tmp_path)
    assert type(again) is type(model)
    assert written(again, prompts) == written(model, prompts)
