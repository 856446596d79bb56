"""Tiny models that vLLM takes for Nemotron and DiffusionGemma. Their tokens are made-up words."""

import json
import re

import torch
import transformers
from safetensors.torch import save_file

from dlmark.bench.random_llada import random_llada

SIZE, END, MASK, CANVAS = 1000, 1, 2, 32
GEMMA_SAMPLER = {
    **{"t_min": 0.4, "t_max": 0.8, "confidence_threshold": 0.005, "stability_threshold": 1},
    "sampler_config": {"_cls_name": "EntropyBoundSamplerConfig", "entropy_bound": 0.1},
}
SMALL = {
    **{"dtype": "float32", "enforce_eager": True, "language_model_only": True},
    **{"max_model_len": 320, "max_num_batched_tokens": 320, "max_num_seqs": 3},
    **{"kv_cache_memory_bytes": 2**22, "diffusion_config": {"max_denoising_steps": 6}},
}  # of an engine
_SPREAD = 0.35


def save_nemotron(folder):
    module, tokenizer = random_llada(32, 1, SIZE)
    names = {"model.": "encoder.", "lm_head.": "diffusion_head."}
    weights = {
        new + name.removeprefix(old): tensor
        for name, tensor in module.state_dict().items()
        for old, new in names.items()
        if name.startswith(old)
    }
    shape = ["vocab_size", "hidden_size", "intermediate_size", "num_hidden_layers", "head_dim"]
    shape += ["num_attention_heads", "num_key_value_heads", "eos_token_id", "mask_token_id"]
    config = {name: getattr(module.config, name) for name in shape} | {
        "architectures": ["NemotronLabsDiffusionModel"],
        "model_type": "nemotron_labs_diffusion",
        "block_size": CANVAS,
        "max_position_embeddings": 512,
    }
    tokenizer.save_pretrained(folder)
    save_file(weights, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config))
    return str(folder)


def save_gemma(folder):
    _, tokenizer = random_llada(32, 1, SIZE)
    shape = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2}
    shape |= {"num_hidden_layers": 1, "num_key_value_heads": 2, "head_dim": 16}
    text = shape | {"vocab_size": SIZE, "global_head_dim": 16, "layer_types": ["full_attention"]}
    text |= {"num_experts": 2, "top_k_experts": 1, "moe_intermediate_size": 16}
    text |= {"initializer_range": _SPREAD, "eos_token_id": END}
    config = transformers.DiffusionGemmaConfig(
        text_config=text, vision_config=shape, canvas_length=CANVAS, initializer_range=_SPREAD
    )
    torch.manual_seed(0)
    # vLLM's experts need a compiled kernel, and its images a processor. This model has neither.
    module = transformers.DiffusionGemmaForBlockDiffusion(config)
    weights = {
        name: tensor.clone()
        for name, tensor in module.state_dict().items()
        if name.startswith("model.decoder") and not re.search(r"experts|router|layernorm_\d", name)
    }
    config.text_config.num_experts = config.vision_config = None
    config.architectures = [type(module).__name__]
    for part in (config, tokenizer):
        part.save_pretrained(folder)
    save_file(weights, folder / "model.safetensors")
    (folder / "generation_config.json").write_text(json.dumps(GEMMA_SAMPLER))
    return str(folder)
