"""What vLLM may be started with, and how its requests are read. Nothing here imports vLLM."""

from pathlib import Path
from typing import Any

import yaml

from dlmark.decoding.settings import Sampling
from dlmark.errors import InputError, first_line
from dlmark.integrations.engine.gateway import KEY
from dlmark.integrations.engine.operator import (
    GEMMA,
    NEMOTRON,
    Admission,
    Asked,
    Operator,
    PlugInSettings,
    read_settings,
)

# vLLM's other options for diffusion let a request dictate tokens, or narrow them to a few.
_HARMLESS = ("diffusion_canvas_length", "diffusion_max_steps")
_PROBE_TOKENS = 16  # the most that vLLM's warm-up asks for


def check_engine(config: Any, file: Any, has_rust_front: bool) -> None:
    """Refuse a `VllmConfig` under which some text would go unmarked, or unrecorded."""
    model, ranks = config.model_config, config.parallel_config
    if model.architecture not in (GEMMA, NEMOTRON) or not model.is_diffusion:
        raise InputError(
            "in vLLM, dlmark marks only DiffusionGemma, and Nemotron-Labs-Diffusion when it does "
            f"not write left to right; this {model.architecture} would go unmarked"
        )
    if has_rust_front:
        raise InputError(
            "dlmark cannot run behind vLLM's Rust front end, which would lose its answer log and "
            "its checks of requests; unset VLLM_USE_RUST_FRONTEND"
        )
    if ranks.pipeline_parallel_size > 1 or ranks.prefill_context_parallel_size > 1:
        raise InputError("dlmark cannot mark under pipeline or prefill context parallelism")
    if not isinstance(file, str | None):
        raise InputError(f"{Setup.flag} takes the path of a YAML file")


class Setup(Operator):
    """`order` is Nemotron's, as far as it differs from the usual one."""

    field, flag = "vllm_xargs", "--additional-config.dlmark"

    def __init__(self, file: str | None, tokenizer: Any, architecture: str, **order: Any) -> None:
        settings, marking = read_settings(_document(file) if file else {}, PlugInSettings)
        usual = Sampling(remasking="renoise" if architecture == GEMMA else "threshold")
        sampler = usual.changed(temperature=0, **order)
        super().__init__(settings, marking, Path(file or "").parent, tokenizer, sampler)

    def admit(self, params: Any, seed: int | None = None) -> Admission:
        """It raises if vLLM's `SamplingParams` cannot be served as they ask."""
        named = params.extra_args or {}
        ends = {params.eos_token_id, *(params.stop_token_ids or ())} - {None}
        sampling = self.sampling(params.temperature, params.top_k, params.top_p)
        # The front has named a key in all that came through it.
        is_probe = KEY not in named and params.max_tokens <= _PROBE_TOKENS
        admission = self.admission(Asked(named, sampling, params.max_tokens, ends, seed, is_probe))
        for name, value in named.items() if admission.treatment.offered else ():
            if value and name.startswith("diffusion_") and name not in _HARMLESS:
                raise InputError(f"{name} is refused, because the answer could not be marked")
        return admission


def _document(file: str) -> dict[Any, Any]:
    try:
        document = yaml.safe_load(Path(file).read_bytes())
    except OSError as error:
        raise InputError(f"cannot read dlmark's YAML file: {error.strerror}") from None
    except yaml.YAMLError as error:  # its whole text quotes the file, which may be a key
        raise InputError(f"{file} is not YAML: {first_line(error)}") from None
    if not isinstance(document, dict | None):
        raise InputError(f"{file} must hold settings, such as `key: main.key`")
    return document or {}
