"""PEFT's adapters, and other wrappers around a model."""

from typing import Any

import torch
from transformers import PreTrainedModel

from dlmark.core.extras import require_package
from dlmark.core.hub import Repo
from dlmark.errors import ModelError, first_line
from dlmark.models.base import Model

_PREFIX = "base_model.model."
_PARALLEL = (torch.nn.DataParallel, torch.nn.parallel.DistributedDataParallel)


def unwrap(module: Any) -> tuple[Any, Any]:
    """The module to call, and the model inside it, whose class and config say what it is."""
    while isinstance(module, _PARALLEL):  # they would cut a packed row's arguments apart
        module = module.module
    for part in module.modules():
        if type(part).__module__.startswith("peft."):
            for config in getattr(part, "peft_config", {}).values():
                _check(type(part).__name__, config)
    inside = (part for part in module.modules() if isinstance(part, PreTrainedModel))
    return module, next(inside, module)


def require_peft(adapter: Repo) -> None:
    require_package("peft", f"{adapter.name!r} is an adapter")


def attach(adapter: Repo, module: Any, family: type[Model]) -> None:
    """Add the adapter's layers to the module. They may have been trained under upstream's names."""
    import peft

    try:
        config = peft.PeftConfig.from_pretrained(adapter.name, revision=adapter.revision)
        _check(adapter.name, config)
        stored = peft.load_peft_weights(adapter.name, "cpu", revision=adapter.revision)
        tensors = {
            _PREFIX + ours: part
            for theirs, tensor in stored.items()
            for ours, part in family.adapter_tensors(
                theirs.removeprefix(_PREFIX), tensor, module.config
            ).items()
        }
        if tensors.keys() != stored.keys():
            _retarget(adapter.name, config, [name.removeprefix(_PREFIX) for name in tensors])
        config.task_type, config.base_model_name_or_path = None, module.name_or_path
        report = peft.set_peft_model_state_dict(peft.get_peft_model(module, config), tensors)
    except ModelError:
        raise
    except Exception as error:  # PEFT, PyTorch and safetensors each have their own
        raise ModelError(f"cannot load adapter {adapter.name!r}: {first_line(error)}") from error
    if unused := report.unexpected_keys:
        raise ModelError(
            f"adapter {adapter.name!r} holds a tensor that dlmark cannot place, {unused[0]}; "
            "merge it into its base first"
        )
    if missing := [name for name in report.missing_keys if ".default" in name]:
        raise ModelError(f"adapter {adapter.name!r} lacks the tensor {missing[0]}")


def _check(name: str, config: Any) -> None:
    if config.is_prompt_learning or getattr(config, "alora_invocation_tokens", None):
        raise ModelError(
            f"adapter {name!r} adds tokens to the prompt or waits for some, which dlmark cannot run"
        )


def _retarget(name: str, config: Any, tensors: list[str]) -> None:
    if config.peft_type != "LORA" or config.rank_pattern or config.alpha_pattern:
        raise ModelError(f"adapter {name!r} is no LoRA of one rank; merge it into its base first")
    config.target_modules = {one.partition(".lora_")[0] for one in tensors if ".lora_" in one}
    config.layers_to_transform = config.layers_pattern = config.exclude_modules = None
    if config.modules_to_save:
        whole = (one for one in tensors if ".lora_" not in one and ".base_layer." not in one)
        config.modules_to_save = sorted({one.rpartition(".")[0] for one in whole})
