"""SGLang's part of the operator's file, and how its requests are read."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dlmark.core.settings import given, setting
from dlmark.decoding.settings import MOST_TOKENS, Sampling
from dlmark.errors import InputError
from dlmark.integrations.engine.operator import (
    GEMMA,
    NEMOTRON,
    Admission,
    Asked,
    Operator,
    PlugInSettings,
    read_settings,
)
from dlmark.models.chat import titles_of
from dlmark.models.configs import llada2_version, refuse_llada_2_2

# SGLang's warm-up and health checks are greedy, and ask for at most this many tokens.
_PROBE_TOKENS = 8
_IGNORED = ("min_p", "logit_bias", "json_schema", "regex", "ebnf", "structural_tag")
# SGLang's sampler for DiffusionGemma reads these from the same file.
_OF_RENOISE = (
    *("max_denoising_steps", "sampler_config", "temperature_schedule", "t_min", "t_max", "seed"),
    *("stopping_config", "confidence_threshold", "stability_threshold"),
    *("use_temperature_table", "capture_input_preparation"),
)


@dataclass(frozen=True)
class _Settings(PlugInSettings):
    threshold: float | None = setting(None, "commit every token this sure", above=0, most=1)
    edit_threshold: float | None = setting(None, "LLaDA2.1's, for its edits", least=0, most=1)
    fdfo: bool = setting(False, "allow SGLang's FDFO scheduling, which breaks on retraction")
    block_size: int | None = setting(None, "SGLang's own; else the model's", least=1)


class Setup(Operator):
    field, flag = "custom_params", "--dllm-algorithm-config"

    def __init__(
        self,
        document: Mapping[Any, Any],
        folder: Path,
        tokenizer: Any,
        model_name: str,
        config: dict[str, Any],
    ) -> None:
        is_gemma = GEMMA in config["architectures"]
        self.settings, marking = read_settings(document, _Settings, _OF_RENOISE if is_gemma else ())
        sampler = _sampler(self.settings, model_name, config)
        super().__init__(self.settings, marking, folder, tokenizer, sampler)

    def admit(self, request: Any) -> Admission:
        """It raises if SGLang's `Req` cannot be served as it asks."""
        asked = request.sampling_params
        idle = [name for name in _IGNORED if getattr(asked, name)]
        idle += ["custom_logit_processor"] if request.custom_logit_processor else []
        if idle:
            raise InputError(f"{idle[0]} would have no effect on a diffusion model; leave it out")
        is_greedy = asked.top_k == 1  # as SGLang rewrites a temperature of 0
        length = MOST_TOKENS if asked.max_new_tokens is None else asked.max_new_tokens
        return self.admission(
            Asked(
                asked.custom_params or {},
                self.sampling(0 if is_greedy else asked.temperature, asked.top_k, asked.top_p),
                length,
                _end_ids(request),
                asked.sampling_seed,
                is_probe=is_greedy and length <= _PROBE_TOKENS,
            )
        )


def _sampler(settings: _Settings, name: str, config: dict[str, Any]) -> Sampling:
    """Greedy, with the thresholds of SGLang's own algorithm for the model."""
    architectures, titles = config["architectures"], titles_of(name)
    is_llada2 = "LLaDA2MoeModelLM" in architectures
    if is_llada2:
        refuse_llada_2_2(name, config, titles)
    if GEMMA in architectures:
        usual = Sampling(remasking="renoise")
    elif NEMOTRON in architectures:
        usual = Sampling(remasking="threshold", threshold=0.9)
    elif settings.edit_threshold is not None or (is_llada2 and llada2_version(titles) == "2.1"):
        usual = Sampling(remasking="joint_threshold", threshold=0.5)
    else:
        usual = Sampling(remasking="threshold", threshold=0.95)
    return usual.changed(temperature=0, **given(Sampling, vars(settings)))


def _end_ids(request: Any) -> set[int]:
    """The tokens at which SGLang ends this request."""
    asked, tokenizer = request.sampling_params, request.tokenizer
    if asked.ignore_eos:
        return set()
    ends = {*(asked.stop_token_ids or ()), *(request.eos_token_ids or ())}
    if tokenizer is not None:
        ends |= {tokenizer.eos_token_id, *(tokenizer.additional_stop_token_ids or ())}
    return ends - {None}
