"""A model is run as what it is, or not at all."""

import json
import shutil
import warnings
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import peft
import pytest
import torch
import transformers
from helpers import DREAM, LLADA, REFERENCE, make_key
from safetensors.torch import load_file, save_file
from serving import ALL, running
from tiny_models import causal_lm, edit_json, tiny_tokenizer

from dlmark import InputError, ModelError, generate, load_model
from dlmark.decoding.denoiser import Row
from dlmark.errors import ModelWarning
from dlmark.models import probes
from dlmark.models.causal import CausalLM
from dlmark.models.dream import Dream
from dlmark.models.llada import LLaDA

SDAR, LLADA2, BERT = (
    str(REFERENCE / f"{name}-tiny") for name in ("sdar", "llada2", "dllm-modernbert")
)
PROMPTS = ["the cat", "and then the other one"]
load = cache(lambda name: load_model(name, tuning="chat"))


def greedy(model, **settings):
    outputs = generate(model, PROMPTS, **{"length": 6, "temperature": 0, "chat": False, **settings})
    return [output.token_ids for output in outputs]


def copy_of(name, tmp_path, called="copy"):
    return Path(shutil.copytree(name, tmp_path / called))


def fresh(kind):
    if kind != "left to right":
        return load_model(kind)
    return load_model(causal_lm(tiny_tokenizer()), tokenizer=tiny_tokenizer())


def with_lora(module):
    return peft.get_peft_model(module, peft.LoraConfig(r=2, target_modules=["q_proj"]))


def compiled(module):
    return torch.compile(module, backend="eager")


@pytest.mark.parametrize(
    "kind", [LLADA, DREAM, SDAR, "left to right"], ids=lambda kind: Path(kind).name
)
def test_a_wrapped_model_writes_what_it_did(kind):
    model = fresh(kind)
    expected = greedy(model)
    for wrap in (compiled, torch.nn.DataParallel, lambda module: compiled(with_lora(module))):
        with torch.compiler.set_stance("force_eager"):  # tracing takes a minute
            wrapped = load_model(wrap(model.module), tokenizer=model.tokenizer)
            assert (type(wrapped), greedy(wrapped)) == (type(model), expected)


def test_a_wrapper_that_drops_the_mask_is_refused():
    class Careless(torch.nn.Module):
        def __init__(self, inside):
            super().__init__()
            self.inside, self.config, self.device = inside, inside.config, inside.device
            self.get_output_embeddings = inside.get_output_embeddings

        def forward(self, ids, **_):
            return self.inside(ids)

    with pytest.raises(ModelError, match="its attention is causal"):
        load_model(Careless(load(LLADA).module), tokenizer=load(LLADA).tokenizer)


def test_an_adapter_that_adds_tokens_is_refused():
    config = peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2)
    tuned = peft.get_peft_model(causal_lm(tiny_tokenizer()), config)
    with pytest.raises(ModelError, match="adds tokens"):
        load_model(tuned, tokenizer=tiny_tokenizer())


def save_lora(folder, base, targets):
    """As PEFT saves one that was trained on upstream's code. Gives the base with it merged in."""
    merged = copy_of(base, folder, "merged")
    weights, tensors = load_file(merged / "model.safetensors"), {}
    torch.manual_seed(0)
    for name, weight in weights.items():
        if (layer := name.removesuffix(".weight")).rpartition(".")[2] in targets:
            down, up = torch.randn(2, weight.shape[1]) / 4, torch.randn(len(weight), 2) / 4
            tensors[f"base_model.model.{layer}.lora_A.weight"] = down
            tensors[f"base_model.model.{layer}.lora_B.weight"] = up
            weight += 2 * up @ down
    save_file(weights, merged / "model.safetensors")
    config = peft.LoraConfig(r=2, lora_alpha=4, target_modules=targets, task_type="CAUSAL_LM")
    config.base_model_name_or_path = base
    config.save_pretrained(folder / "adapter")
    save_file(tensors, folder / "adapter" / "adapter_model.safetensors")
    return folder / "adapter", merged


@pytest.mark.parametrize(
    ("base", "targets"),
    [
        (LLADA, ["q_proj", "attn_out", "ff_out"]),
        (DREAM, ["v_proj"]),
        (LLADA2, ["query_key_value", "dense"]),
        (BERT, ["Wqkv"]),
    ],
    ids=["llada", "dream", "llada2", "modernbert"],
)
@torch.no_grad()
def test_an_adapter_folder_is_its_base_with_the_adapter(tmp_path, base, targets):
    adapter, merged = save_lora(tmp_path, base, targets)
    row = Row(0, np.arange(9), np.arange(9), None)
    ours, right, plain = (
        model.denoiser().logits([row])
        for model in (load_model(adapter), load_model(merged), load(base))
    )
    assert (ours - right).abs().max() < 1e-3
    assert (plain - right).abs().max() > 0.1
    assert make_key("layered", adapter).fingerprint == make_key("layered", base).fingerprint


def test_an_adapter_is_loaded_whole_or_not_at_all(tmp_path):
    adapter, _ = save_lora(tmp_path, DREAM, ["v_proj"])
    tensors = load_file(path := adapter / "adapter_model.safetensors")
    (name, tensor), *others = tensors.items()
    save_file(dict(others), path)
    with pytest.raises(ModelError, match="lacks the tensor"):
        load_model(adapter)
    save_file({**tensors, name.replace("layers.0", "layers.7"): tensor.clone()}, path)
    with pytest.raises(ModelError, match=r"cannot place.*layers\.7"):
        load_model(adapter)
    edit_json(adapter / "adapter_config.json", base_model_name_or_path=str(tmp_path / "gone"))
    with pytest.raises(ModelError, match=r"base of adapter.*gone"):
        load_model(adapter)


class Stranger(torch.nn.Module):
    """Unknown code. It knows one text by heart, and takes no mask for padding."""

    def __init__(self, sees, shift=0, mask=301, trained=True):
        super().__init__()
        self.config = transformers.PreTrainedConfig(mask_token_id=mask)
        self.device, self._sees, self._shift = torch.device("cpu"), sees, shift
        text = probes.sample_ids(load(LLADA).encode)
        self._text = torch.from_numpy(text if trained else text * 7 % 290)

    def forward(self, ids):
        columns = torch.arange(ids.shape[1])
        seen = self._sees(columns[:, None], columns).float()
        context = torch.nn.functional.one_hot(ids, 320).float()
        known = self._text[(columns + self._shift) % len(self._text)]
        logits = seen @ context / 100 + torch.nn.functional.one_hot(known, 320)
        return SimpleNamespace(logits=logits)


def everything(queries, keys):
    return queries + keys >= 0


def by_blocks(queries, keys):
    return queries // 8 >= keys // 8


@pytest.mark.parametrize(
    ("family", "arguments"),
    [(LLaDA, (everything,)), (Dream, (everything, 1)), (CausalLM, (torch.ge, 1, None))],
)
def test_unknown_code_is_run_as_it_turns_out_to_work(family, arguments):
    model = load_model(stranger := Stranger(*arguments), tokenizer=tiny_tokenizer())
    assert isinstance(model, family)
    for prompt, ids in zip(PROMPTS, greedy(model), strict=True):
        assert ids == stranger._text[len(model.plain_ids(prompt)) :][:6].tolist()


@pytest.mark.parametrize(
    ("arguments", "family", "message"),
    [
        ((by_blocks,), "auto", "attends in blocks"),
        ((torch.ge,), "auto", "--family left-to-right"),
        ((everything, 0, None), "auto", "no mask token"),
        ((everything, 0, 301, False), "auto", "--family llada.*--family dream"),
        ((torch.ge,), "llada", "attention is causal"),
        ((by_blocks,), "dream", "attention is partial"),
        ((everything,), "left-to-right", "attention is full"),
        ((by_blocks,), "sdar", "its name or its folder"),
    ],
)
def test_unknown_code_that_cannot_be_told_or_run_is_refused(arguments, family, message):
    with pytest.raises(ModelError, match=message):
        load_model(Stranger(*arguments), tokenizer=tiny_tokenizer(), family=family)


@pytest.mark.parametrize(("name", "family"), [(LLADA, "llada"), (DREAM, "dream")])
def test_a_mask_token_does_not_make_a_diffusion_model(tmp_path, name, family):
    model = load(name)
    model.module.save_pretrained(tmp_path, save_original_format=False)
    model.tokenizer.save_pretrained(tmp_path)
    edit_json(tmp_path / "config.json", dlmark_family=None)
    with pytest.warns(ModelWarning, match="run left to right"):
        assert type(load_model(tmp_path)) is CausalLM
    assert greedy(load_model(tmp_path, family=family)) == greedy(model)
    edit_json(tmp_path / "config.json", is_causal=False)
    with pytest.raises(ModelError, match="causal mask switched off"):
        load_model(tmp_path)


@pytest.mark.parametrize(("name", "family"), [(LLADA, "left-to-right"), (BERT, "dream")])
def test_a_family_that_the_files_rule_out_is_refused(name, family):
    with pytest.raises(ModelError, match=f"cannot be run as {family}"):
        load_model(name, family=family)


@pytest.mark.parametrize("name", [LLADA, BERT], ids=["llada", "masked"])
def test_an_end_token_of_the_generation_config_ends_the_output(tmp_path, name):
    ids = greedy(load(name), length=16)[0]
    folder, end = copy_of(name, tmp_path), ids[-1]
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": [end]}))
    model = load_model(folder)
    assert greedy(model, length=16)[0] == ids[: ids.index(end)]
    if name == LLADA:
        assert end in load_model(model.module, tokenizer=model.tokenizer).end_ids


def test_end_tokens_that_no_config_names():
    tokenizer = transformers.Qwen2Tokenizer.from_pretrained(DREAM)
    tokenizer.add_tokens(["<|dlm_pad|>", "<|over|>"], special_tokens=True)
    tokenizer.chat_template = "{% for m in messages %}{{ m.content }} <|over|>{% endfor %}"
    model = load_model(load(DREAM).module, tokenizer=tokenizer)
    assert {len(tokenizer) - 2, len(tokenizer) - 1} < set(model.end_ids)


def test_an_answer_ends_at_a_closing_of_several_tokens(tmp_path, monkeypatch):
    model, steps = load_model(BERT), []
    script = np.array(model.encode("It is [so].\n[/Answer]\n\n[Question] and more and more junk"))

    def logits(rows):
        steps.append(None)
        tokens = np.concatenate([script[row.wanted - row.prompt_length] for row in rows])
        return 99.0 * torch.eye(108)[tokens]

    model.denoiser = lambda: SimpleNamespace(logits=logits, release=lambda _: None)
    (key := make_key("layered", BERT)).save(path := tmp_path / "main.key")
    output = generate(model, "Hi", key, length=40, block_length=4, seed=0)
    assert (output.text, output.token_ids) == ("It is [so].\n", script[:12].tolist())
    assert len(steps) <= 24
    assert "[Question]" in generate(model, "Hi", length=40, ban_end=True).text

    monkeypatch.setattr("dlmark.models.load_model", lambda *_, **__: model)
    path.with_suffix(".key.tokens").write_text(ALL)
    with running(path, "--model", BERT) as site:
        chunks = [chunk.choices[0] for chunk in site.chat(max_tokens=40, stream=True)]
    assert "".join(chunk.delta.content or "" for chunk in chunks) == output.text
    assert chunks[-1].finish_reason == "stop"


def chats_without_a_warning(folder, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("error", ModelWarning)
        return load_model(folder, **options).chats


def test_llada_base_is_known_by_its_tokens(tmp_path):
    folder = copy_of(LLADA, tmp_path)
    assert chats_without_a_warning(folder)
    for path in folder.glob("*token*.json"):  # the base model has reserved tokens in their place
        text, kept = path.read_text(), json.loads(path.read_text()).get("chat_template")
        path.write_text(text.replace("<|eot_id|>", "<|reserved_token_12|>"))
        if kept:
            edit_json(path, chat_template=kept)
    model = load_model(folder)
    with pytest.warns(ModelWarning, match="those of a base model"):
        assert model.prompt_ids("the cat") == model.encode("the cat")
    assert model.prompt_ids("the cat", chat=True) != model.encode("the cat")
    with pytest.raises(InputError, match="chat template"):
        generate(model, "Hi", system="Be brief.")
    assert chats_without_a_warning(folder, tuning="chat")


def test_dream_base_is_known_by_its_card_or_else_the_choice_is_said(tmp_path, run):
    assert not chats_without_a_warning(copy_of(DREAM, tmp_path, "Dream-v0-Base-7B"))
    folder = copy_of(DREAM, tmp_path, "my-chat-trials")
    (folder / "README.md").write_text("---\nlicense: apache-2.0\n---\n# Dream-v0-Base-7B\n")
    assert not chats_without_a_warning(folder)
    assert not chats_without_a_warning(DREAM, tuning="base")
    status, _, err = run("generate", "Hi", "--model", DREAM, "--no-watermark", "--length", 1)
    assert (status, err.count("dlmark: warning:"), "--tuning" in err) == (0, 1, True)


def test_a_left_to_right_base_model_is_known_by_its_end_tokens():
    tokenizer = transformers.Qwen2Tokenizer.from_pretrained(DREAM)
    module = causal_lm(tokenizer)
    with pytest.warns(ModelWarning, match="those of a base model"):
        assert not load_model(module, tokenizer=tokenizer).chats
    module.generation_config.eos_token_id = [tokenizer.convert_tokens_to_ids("<|im_end|>")]
    assert chats_without_a_warning(module, tokenizer=tokenizer)


def test_a_plain_text_for_dream_has_its_first_token_once():
    model = load(DREAM)
    ids = model.encode("<|beginoftext|>the cat")
    assert model.plain_ids("the cat") == model.plain_ids("<|beginoftext|>the cat") == ids
    filled = generate(model, "the [gap:2] cat", infill=True, seed=0).token_ids
    assert filled[:2] == ids[1:3]
