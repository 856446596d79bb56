"""Which family a model belongs to. What cannot be told is asked for, and never guessed silently."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dlmark.core.arrays import Ints
from dlmark.core.vocabulary import Vocabulary
from dlmark.decoding.denoiser import Denoiser, Row
from dlmark.errors import ModelError, ModelWarning, first_line
from dlmark.models import probes
from dlmark.models.base import Model
from dlmark.models.blocks import BlockCausal
from dlmark.models.causal import CausalLM
from dlmark.models.configs import NOTE, llada2_version, refuse_llada_2_2
from dlmark.models.converted import ARCHITECTURES, Converted
from dlmark.models.diffusion_gemma import DiffusionGemma
from dlmark.models.dllm import BD3LM, MDLM
from dlmark.models.dream import Dream
from dlmark.models.fast_dllm import FastDLLM
from dlmark.models.llada import LLaDA
from dlmark.models.llada2 import LLaDA2, LLaDA21
from dlmark.models.llada_moe import LLaDAMoE
from dlmark.models.masked import MaskedLM
from dlmark.models.modernbert import ModernBert
from dlmark.models.nemotron import Nemotron
from dlmark.models.remote import UncachedCausalLM, Unpadded
from dlmark.models.sdar import SDAR

# By the names of the setting `family`.
NAMED: dict[str, type[Model]] = {
    "llada": LLaDA,
    "llada-moe": LLaDAMoE,
    "llada2": LLaDA2,
    "llada2.1": LLaDA21,
    "dream": Dream,
    "sdar": SDAR,
    "fast-dllm-v2": FastDLLM,
    "nemotron": Nemotron,
    "mdlm": MDLM,
    "bd3lm": BD3LM,
    "left-to-right": CausalLM,
}
# The first that recognises a config can load it.
FAMILIES: list[type[Model]] = [ModernBert, MaskedLM, DiffusionGemma, *NAMED.values()]

_REFUSED = {
    "sdar_moe": "SDAR's mixture of experts, which dlmark has not been matched to",
    "editflow": "an Edit Flow, which inserts and deletes tokens and has no masks",
    "nemotron_labs_diffusion_": "a Nemotron for images, which dlmark has not been matched to",
}


def reader_of(name: str, config: dict[str, Any]) -> type[Model] | None:
    """The family whose files these are."""
    for kind, what in _REFUSED.items():
        if str(config.get("model_type")).startswith(kind):
            raise ModelError(f"model {name!r} is {what}")
    refuse_llada_2_2(name, config)
    noted = _noted(name, config)
    if noted and config.get("model_type") in ARCHITECTURES:
        return LLaDA2 if config["model_type"] in LLaDA2.kinds.values() else noted
    return next((family for family in FAMILIES if family.recognises(config)), None)


def family_of(
    name: str, config: dict[str, Any], titles: Sequence[str], asked: str, *, own_code: bool
) -> type[Model] | None:
    """How to run it. None if its own code must be tried to find out."""
    reader = reader_of(name, config)
    if family := NAMED.get(asked) or _noted(name, config):
        is_converted = issubclass(family, Converted) and (
            config.get("model_type") in ARCHITECTURES or (reader and issubclass(reader, Converted))
        )
        is_unknown = own_code and reader in (None, CausalLM)
        if not (family is reader or is_converted or is_unknown):
            raise ModelError(
                f"model {name!r} is a {config.get('model_type')!r}, which cannot be run as "
                f"{name_of(family)}{_hint(config, own_code)}"
            )
        return family
    if reader is LLaDA2:
        return _llada2_or_2_1(name, config, titles)
    if reader is MDLM:
        return _mdlm_or_bd3lm(name, titles)
    if own_code and reader in (None, CausalLM):
        return None
    if reader is None:
        raise ModelError(
            f"model {name!r} has the unknown architecture {config.get('model_type')!r}: it is not "
            f"a diffusion model that dlmark knows, a masked LM or a left-to-right LM"
            f"{_hint(config, own_code)}"
        )
    if reader is CausalLM:
        _check_left_to_right(name, config)
    return reader


def family_by_trial(
    name: str, config: dict[str, Any], module: Any, tokenizer: Any, vocabulary: Vocabulary
) -> type[Model]:
    ids = probes.sample_ids(lambda text: vocabulary.encode([text])[0].tolist())
    logits = _logits_of(name, Unpadded(module))
    attention, mask = probes.attention_of(logits, ids), config.get("mask_token_id")
    if attention == "causal" and CausalLM.recognises(config):
        _check_left_to_right(name, config)
        return CausalLM
    mask = tokenizer.mask_token_id if mask is None else mask
    if attention == "causal" and mask is None:
        return UncachedCausalLM
    if attention != "full":
        raise ModelError(
            f"the code of {name!r} does not let every token see all others, as a model that "
            "attends in blocks does not; dlmark runs only those of docs/models.md. If it writes "
            "left to right, pass --family left-to-right"
        )
    if mask is None:
        raise ModelError(f"model {name!r} names no mask token in its config or its tokenizer")
    if (shifted := probes.is_shifted(logits, ids, mask)) is None:
        raise ModelError(
            f"cannot tell where the code of {name!r} predicts a masked token: pass --family llada "
            "if in its own column, or --family dream if in the column before"
        )
    return Dream if shifted else LLaDA


def check_attention(model: Model) -> None:
    """For code or a wrapper that may not pass our mask on."""
    if isinstance(model, DiffusionGemma):  # which makes its own masks
        return
    if isinstance(model, CausalLM):
        denoiser: Denoiser = Unpadded(model.module)
    elif isinstance(model, BlockCausal) and model.runs_own_code:
        raise ModelError(
            f"{model.name!r} attends in blocks, which dlmark cannot ask of a model's own code; "
            "give load_model its name or its folder"
        )
    else:
        denoiser = model.denoiser()
    logits = _logits_of(model.name, denoiser, isinstance(model, Converted) and model.shifted)
    found = probes.attention_of(logits, probes.sample_ids(model.encode))
    if found != ("causal" if isinstance(model, CausalLM) else "full") and not (
        found == "partial" and isinstance(model, BlockCausal | MaskedLM)
    ):
        raise ModelError(
            f"{model.name!r} cannot be run as {type(model).__name__}, because its attention is "
            f"{found}; its code, a wrapper or its attn_implementation decides that"
        )


def name_of(family: type[Model]) -> str | None:
    return next((name for name, own in NAMED.items() if own is family), None)


def _noted(name: str, config: dict[str, Any]) -> type[Model] | None:
    if (noted := config.get(NOTE)) is not None and str(noted) not in NAMED:
        raise ModelError(f"{NOTE} in the config of {name!r} must be one of {', '.join(NAMED)}")
    return NAMED.get(str(noted))


def _hint(config: dict[str, Any], own_code: bool) -> str:
    has_code = "auto_map" in config and not own_code
    return "; to run its own code, pass --trust-remote-code" if has_code else ""


def _mdlm_or_bd3lm(name: str, titles: Sequence[str]) -> type[Model]:
    for title in titles:
        if len(found := [one for one in ("mdlm", "bd3lm") if one in title.lower()]) == 1:
            return NAMED[found[0]]
    raise ModelError(
        f"model {name!r} is a conversion by dllm, whose files do not say how it was trained to "
        "attend; pass --family mdlm or --family bd3lm"
    )


def _llada2_or_2_1(name: str, config: dict[str, Any], titles: Sequence[str]) -> type[Model]:
    refuse_llada_2_2(name, config, titles)
    version = "2.1" if config["model_type"] == "llada21_moe" else llada2_version(titles)
    if version not in ("2.0", "2.1"):
        warnings.warn(
            f"model {name!r} is run as LLaDA2.0, though its files may be those of 2.1; "
            "--family llada2 or --family llada2.1 settles it",
            ModelWarning,
            stacklevel=2,
        )
    return LLaDA21 if version == "2.1" else LLaDA2


def _check_left_to_right(name: str, config: dict[str, Any]) -> None:
    if config.get("is_causal") is False or config.get("use_bidirectional_attention") is True:
        raise ModelError(
            f"model {name!r} has a left-to-right architecture with its causal mask switched off; "
            "say how it was trained, with --family"
        )
    if config.get("mask_token_id") is not None:
        warnings.warn(
            f"model {name!r} names a mask token, but is run left to right, as its architecture "
            "says; --family settles it",
            ModelWarning,
            stacklevel=2,
        )


def _logits_of(name: str, denoiser: Denoiser, shifted: bool = False) -> probes.Logits:
    @torch.no_grad()
    def logits(ids: Ints) -> Tensor:
        try:
            return denoiser.logits([Row(0, ids, np.arange(len(ids)) + shifted, None)])
        except Exception as error:  # a model's own code raises anything
            raise ModelError(f"model {name!r} gives no logits: {first_line(error)}") from error

    return logits
