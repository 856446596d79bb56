"""Loading a model with the right mask, end tokens, prompt layout and sampling defaults.

To add a family, add a file here, its class to `NAMED` in `families.py`, and its name to the setting
`family`. A `Model` recognises a config, loads it, and gives its defaults and a `Denoiser`, which
maps rows of different lengths to logits. For one of transformers' architectures under another mask,
derive from `Converted` or `BlockCausal`. Hold the family to upstream's logits on a tiny checkpoint,
as `tests/test_families.py` does.
"""

from pathlib import Path
from typing import Any

import torch
import transformers

from dlmark.core.extras import require_extras
from dlmark.core.hub import Repo, is_folder
from dlmark.core.loading import Loading
from dlmark.core.vocabulary import Vocabulary, home_of_tokenizer, load_transformers_tokenizer
from dlmark.errors import ModelError, first_line
from dlmark.models import adapters, families
from dlmark.models.base import Model
from dlmark.models.causal import CausalLM
from dlmark.models.chat import titles_of
from dlmark.models.configs import NOTE, settings_of, warn_of_unknown
from dlmark.models.converted import Converted
from dlmark.models.masked import MaskedLM
from dlmark.models.packed import ATTENTION
from dlmark.models.presets import find_preset
from dlmark.models.remote import UncachedCausalLM, load_own_code

DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}
_OBEY_A_MASK = (ATTENTION, "sdpa", "eager")
_GENERATION = "generation_config.json"
_WEIGHTS = ("model*.safetensors", "pytorch_model*.bin")


def load_model(
    name: Any,
    *,
    device: str | torch.device | None = None,
    device_map: str | dict[str, int | str] | None = None,
    dtype: str | torch.dtype | None = None,
    cache: bool = False,
    tokenizer: Any = None,
    trust_remote_code: bool = False,
    preset: str = "auto",
    revision: str | None = None,
    family: str = "auto",
    tuning: str = "auto",
) -> Model:
    """Load a model or an adapter by hub name or folder, or wrap a loaded one with its `tokenizer`.

    The device defaults to the accelerator, if there is one. The dtype defaults to the checkpoint's
    own, except that a model of under a billion parameters runs in float32 on a CPU, where that is
    faster. No code from the model's repository runs unless `trust_remote_code` is set.
    `preset` names the word bans and prompt tricks for a masked LM, or is "none". `device_map` and
    `revision` are those of transformers. `cache` makes a model with full attention faster, and
    slightly different. `family` and `tuning` say what the model's files may leave open.
    """
    if isinstance(name, Model):
        return name
    loading = Loading(
        preset=preset,
        cache=cache,
        revision=revision,
        family=family,
        tuning=tuning,
        trust_remote_code=bool(trust_remote_code),
    )
    is_loaded = isinstance(name, torch.nn.Module)
    if device_map is not None and (device is not None or is_loaded):
        raise ModelError("device_map is for a model that is loaded by name, without a device")
    if device_map is not None:
        require_extras("generate", also="accelerate")
    if is_loaded:
        model = _wrap(name, tokenizer, device, dtype, loading)
    else:
        model = _load(name, tokenizer, device, device_map, dtype, loading)
    if tuning == "chat" and not model.chats:
        raise ModelError(f"model {model.name!r} has no chat template")
    if cache:
        if not model.can_cache:
            raise _no_cache(model.name)
        model.cached = True
        model.module.set_attn_implementation(ATTENTION)
    model.preset = find_preset(preset, model.name)
    if model.preset and (not isinstance(model, MaskedLM) or model.chats):
        raise ModelError(f"the preset {preset} is for a masked LM without a chat template")
    return model


def _no_cache(name: str) -> ModelError:
    return ModelError(
        f"{name!r} has no cache to switch on; the diffusion models do, without remote code"
    )


def _load(
    name: Any, tokenizer: Any, device: Any, device_map: Any, dtype: Any, loading: Loading
) -> Model:
    if not isinstance(name, str | Path):
        raise ModelError(
            f"expected a model's name, its folder or a loaded model, not {type(name).__name__}"
        )
    target, precision = _device(device), _dtype(dtype)
    repo, base, config = _locate(Repo.of(name, loading.revision))
    name, titles = repo.name, titles_of(repo.name) + titles_of(base.name)
    reader = families.reader_of(name, config)
    is_trusted = loading.trust_remote_code and (reader is None or reader.may_run_own_code)
    own_code = is_trusted and "auto_map" in config
    family = families.family_of(name, config, titles, loading.family, own_code=own_code)
    if loading.cache and (own_code or not (family and family.has_cache)):
        raise _no_cache(name)  # before gigabytes are loaded
    if tokenizer is None:
        tokenizer = load_transformers_tokenizer(
            home_of_tokenizer(repo), trust_remote_code=is_trusted
        )
        # The detector's own reading of the files, so that the two cannot disagree.
        vocabulary = Vocabulary.of(name, repo.revision)
    else:
        vocabulary = Vocabulary.of(tokenizer)
    loader = None if own_code else family if reader in (None, CausalLM) else reader
    module = _load_weights(base, config, loader, dtype=precision or "auto", device_map=device_map)
    if "auto_map" in config and loader and not issubclass(loader, Converted):
        converted = config.keys() - vars(module.config).keys()  # by transformers, from older names
        warn_of_unknown(name, config, settings_of(type(module.config)) | converted)
    if base != repo:
        adapters.attach(repo, module, loader or Model)

    if device_map is None:
        module = module.to(target)
    elif module.device.type == "meta":
        raise ModelError(f"the device map leaves the embeddings of {name!r} on no device")
    if precision is None and module.device.type == "cpu" and module.num_parameters() < 1e9:
        module = module.float()
    # transformers reads this file only for a model that it can generate with.
    generation = base.read(_GENERATION) | (repo.read(_GENERATION) if base != repo else {})
    model = _model(name, config, family, module, tokenizer, vocabulary, titles, loading)
    model.generation_ends = generation.get("eos_token_id", model.generation_ends)
    if isinstance(model, Converted) and not own_code:  # for whoever wraps or saves the module
        setattr(module.config, NOTE, families.name_of(type(model)))
    return model


def _locate(repo: Repo) -> tuple[Repo, Repo, dict[str, Any]]:
    """What was named; the model that has the weights, which is an adapter's base; its config."""
    config = repo.read("config.json")
    lacks_weights = is_folder(repo.name) and not any(
        any(Path(repo.name).glob(pattern)) for pattern in _WEIGHTS
    )
    if base := (repo.adapted() if lacks_weights or not config else None):
        adapters.require_peft(repo)
        try:
            config = base.read("config.json")
        except ModelError as error:
            raise ModelError(f"the base of adapter {repo.name!r} cannot be had: {error}") from error
    if not config:
        name = (base or repo).name
        otherwise = "" if is_folder(name) else ", or it is not cached and the hub is out of reach"
        raise ModelError(f"model {name!r} has no config.json{otherwise}")
    return repo.pinned(), (base or repo).pinned(), config


def _load_weights(
    repo: Repo, config: dict[str, Any], family: type[Model] | None, **options: Any
) -> Any:
    name, load = repo.name, family.load if family else load_own_code
    try:
        module, report = load(
            name, config, revision=repo.revision, output_loading_info=True, **options
        )
    except ModelError:
        raise
    except Exception as error:  # transformers, safetensors and remote code each have their own
        raise ModelError(f"cannot load model {name!r}: {first_line(error)}") from error
    if missing := sorted(report["missing_keys"]):
        raise ModelError(
            f"the weights of {name!r} lack {len(missing)} tensor(s), such as {missing[0]}"
        )
    if family and issubclass(family, Converted) and (unused := sorted(report["unexpected_keys"])):
        raise ModelError(
            f"the weights of {name!r} hold a tensor that dlmark cannot use: {unused[0]}"
        )
    return module


def _wrap(module: Any, tokenizer: Any, device: Any, dtype: Any, loading: Loading) -> Model:
    module, inside = adapters.unwrap(module)
    if not isinstance(tokenizer, transformers.PreTrainedTokenizerBase) or not hasattr(
        module, "config"
    ):
        raise ModelError("a loaded model must be a transformers model, with tokenizer= beside it")
    if loading.revision is not None:
        raise ModelError("a revision is for a hub name, and not for a loaded model")
    name = module.config.name_or_path or type(inside).__name__
    config = {**module.config.to_dict(), "architectures": [type(inside).__name__]}
    if dtype is not None:
        _cast(inside, module, _dtype(dtype))
    if device is not None:
        module = module.to(_device(device))
    titles, own_code = titles_of(name), _is_own_code(inside)
    family = families.family_of(name, config, titles, loading.family, own_code=own_code)
    vocabulary = Vocabulary.of(tokenizer)
    return _model(name, config, family, module, tokenizer, vocabulary, titles, loading)


def _cast(inside: Any, module: Any, dtype: torch.dtype | None) -> None:
    """As loading in that dtype would: rotary frequencies, for one, keep their precision."""
    precise = ("inv_freq", *(getattr(inside, "_keep_in_fp32_modules_strict", None) or ()))
    for name, tensor in (*module.named_parameters(), *module.named_buffers()):
        if tensor.is_floating_point() and not any(part in name for part in precise):
            tensor.data = tensor.data.to(dtype)


def _model(
    name: str,
    config: dict[str, Any],
    family: type[Model] | None,
    module: Any,
    tokenizer: Any,
    vocabulary: Vocabulary,
    titles: list[str],
    loading: Loading,
) -> Model:
    inside = adapters.unwrap(module.eval())[1]
    own_code = _is_own_code(inside)
    is_plain = (
        module is inside
        and not own_code
        and (family is CausalLM or module.config._attn_implementation in _OBEY_A_MASK)
    )
    needs_check = family is not None and not is_plain
    if family is None:
        family = families.family_by_trial(name, config, module, tokenizer, vocabulary)
    elif family is CausalLM and not CausalLM.recognises(config):
        family = UncachedCausalLM
    model = family(
        name,
        module,
        tokenizer,
        vocabulary,
        titles=titles,
        tuning=loading.tuning,
        generation_ends=getattr(getattr(inside, "generation_config", None), "eos_token_id", None),
        runs_own_code=own_code,
    )
    if needs_check:
        families.check_attention(model)
    return model


def _is_own_code(module: Any) -> bool:
    return not type(module).__module__.startswith("transformers.models.")


def _device(device: str | torch.device | None) -> torch.device:
    if device is None:
        return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
    try:
        return torch.zeros(1, device=device).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise ModelError(f"cannot use device {device!r}: {first_line(error)}") from error


def _dtype(dtype: str | torch.dtype | None) -> torch.dtype | None:
    if not isinstance(dtype, str):
        return dtype
    if dtype not in DTYPES:
        raise ModelError(f"unknown dtype {dtype!r}; choose from {', '.join(DTYPES)}")
    return DTYPES[dtype]
