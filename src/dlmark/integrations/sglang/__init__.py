"""The plug-in for SGLang: `--dllm-algorithm Dlmark`. docs/engines.md is its manual."""

import inspect
import pkgutil
from dataclasses import fields, is_dataclass

from dlmark.errors import InputError

# The plug-in leans on SGLang's inner workings: each name with the arguments or fields it must have.
_NEEDS = {
    "dllm.algorithm.base:DllmAlgorithm.step": ("forward_batch", "full_logits", "states"),
    "dllm.algorithm.base:DllmAlgorithm.max_steps": ("block_size",),
    "dllm.algorithm.base:DllmAlgorithm.validate_request": ("req",),
    "dllm.algorithm.base:DllmAlgorithm.configure_server_args": ("server_args",),
    "dllm.config:DllmConfig.from_server_args": ("server_args",),
    "managers.tokenizer_manager:TokenizerManager.generate_request": ("obj", "request"),
    "model_executor.forward_batch_info:ForwardBatch": (
        *("rids", "input_ids", "positions", "seq_lens", "dllm_prompt_mask"),
    ),
}


def register() -> None:
    """SGLang logs a plug-in's error and goes on. It then stops, at the algorithm's unknown name."""
    import sglang

    try:
        for name, parts in _NEEDS.items():
            found = pkgutil.resolve_name(f"sglang.srt.{name}")
            has = [one.name for one in fields(found)] if is_dataclass(found) else None
            if missing := set(parts) - set(has or inspect.signature(found).parameters):
                raise AttributeError(f"{name} has no {min(missing)}")
        from dlmark.integrations.sglang.launch import install
    except (ImportError, AttributeError) as error:
        raise InputError(f"dlmark cannot mark in SGLang {sglang.__version__}: {error}") from error
    install()
