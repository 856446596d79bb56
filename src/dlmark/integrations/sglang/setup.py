"""The operator's YAML file, and what it makes of each request."""

import os
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from dlmark import keyring
from dlmark.core.settings import Settings, declared, given, refuse_unknown, setting
from dlmark.decoding.serving import OPERATORS_SETTINGS, ServedMarking, operators_marking
from dlmark.decoding.settings import Sampling
from dlmark.decoding.step import prepare
from dlmark.errors import InputError
from dlmark.generation.answer_log import AnswerLog
from dlmark.key import Key
from dlmark.marking.open_block import NEEDS_STEERING
from dlmark.marking.policy import Marking, Plan
from dlmark.models.chat import titles_of
from dlmark.models.configs import llada2_version, refuse_llada_2_2

TAG_PARAMETER, KEY_VARIABLE = "dlmark_tag", "DLMARK_KEY"
GEMMA, NEMOTRON = "DiffusionGemmaForBlockDiffusion", "NemotronLabsDiffusionModel"
# SGLang's warm-up and health checks are greedy, and ask for at most this many tokens.
_PROBE_TOKENS = 8
# What an exact mark asks of a request. SDAR's own defaults are 0.6, 20 and 0.95.
_LEAST_RANDOM: dict[str, Any] = {"temperature": 0.5, "top_k": 20, "top_p": 0.8}
_IGNORED = ("min_p", "logit_bias", "json_schema", "regex", "ebnf", "structural_tag")
# SGLang's sampler for DiffusionGemma reads these from the same file.
_OF_RENOISE = (
    *("max_denoising_steps", "sampler_config", "temperature_schedule", "t_min", "t_max", "seed"),
    *("stopping_config", "confidence_threshold", "stability_threshold"),
    *("use_temperature_table", "capture_input_preparation"),
)


@dataclass(frozen=True)
class PlugInSettings(Settings):
    key: str | None = setting(
        None, f"the key file or folder, from this file's folder; else {KEY_VARIABLE}"
    )
    request_tags: str = setting(
        "refuse", "whether a request names its tag", choices=("refuse", "allow", "require")
    )
    answer_log: str | None = setting(None, "a file for one line about each answer")
    threshold: float | None = setting(None, "commit every token this sure", above=0, most=1)
    edit_threshold: float | None = setting(None, "LLaDA2.1's, for its edits", least=0, most=1)
    fdfo: bool = setting(False, "allow SGLang's FDFO scheduling, which breaks on retraction")
    block_size: int | None = setting(None, "SGLang's own; else the model's", least=1)


def _read(document: Mapping[Any, Any], others: Collection[str]) -> tuple[PlugInSettings, Marking]:
    """`others` are SGLang's own settings."""
    values = {str(name): value for name, value in document.items()}
    of_marking = [one for one in declared(Marking) if one.name in (*OPERATORS_SETTINGS, "tag")]
    ours = [*declared(PlugInSettings), *of_marking]
    refuse_unknown(values, [*(one.name for one in ours), *others])
    for one in ours:
        if one.kind is float and isinstance(values.get(one.name), str):
            with suppress(ValueError):  # PyYAML takes 1e-6 for text
                values[one.name] = float(values[one.name])
    if values.get("policy") == "exact":  # a file may keep its target while the policy is tried
        values.pop("target_p", None)
    return PlugInSettings(**given(PlugInSettings, values)), operators_marking(values)


class Setup:
    """Whatever is wrong with the settings, the key or the tokenizer is raised here, at the start.

    Requests are SGLang's `Req`.
    """

    def __init__(
        self,
        document: Mapping[Any, Any],
        folder: Path,
        tokenizer: Any,
        model_name: str,
        config: dict[str, Any],
    ) -> None:
        is_gemma = GEMMA in config["architectures"]
        settings, marking = _read(document, _OF_RENOISE if is_gemma else ())
        self.sampler = _sampler(settings, model_name, config)
        self.log = AnswerLog(_path(folder, settings.answer_log)) if settings.answer_log else None
        keys = _keys(settings, folder)
        self.settings, self.key = settings, keyring.marking_key(keys, tokenizer)
        if settings.request_tags != "refuse" and not self.key.engine.tags:
            raise InputError("request_tags needs a key with tags; make one with keygen --tags N")
        least = replace(self.sampler, **_LEAST_RANDOM)
        self.marking = ServedMarking(self.key, marking, least, keys=len(keys))
        prepare(self.marking.plan(least))
        if is_gemma and not self.marking.plan(least).steers:
            raise InputError(NEEDS_STEERING)

    def refusal(self, request: Any) -> str | None:
        """Why this request cannot be served as it asks, if it cannot."""
        asked = [name for name in _IGNORED if getattr(request.sampling_params, name)]
        asked += ["custom_logit_processor"] if request.custom_logit_processor else []
        if asked:
            return f"{asked[0]} would have no effect on a diffusion model; leave it out"
        try:
            self.sampling(request)
            self.plan(request)
        except InputError as error:
            return str(error)
        return None

    def sampling(self, request: Any) -> Sampling:
        asked = request.sampling_params
        if _is_greedy(request) or self.sampler.remasking == "renoise":  # which SGLang samples
            return self.sampler
        top_k = 0 if asked.top_k >= self.vocabulary_size else asked.top_k
        return replace(self.sampler, temperature=asked.temperature, top_k=top_k, top_p=asked.top_p)

    def plan(self, request: Any) -> Plan:
        is_excused = _is_probe(request) and self.marking.policy == "exact"
        sampling = self.marking.least if is_excused else self.sampling(request)
        return self.marking.plan(sampling, self._tag(request))

    @property
    def vocabulary_size(self) -> int:
        assert self.key.vocabulary
        return len(self.key.vocabulary.tokens)

    def _tag(self, request: Any) -> Any:
        named, rule = request.sampling_params.custom_params or {}, self.settings.request_tags
        if any(name.startswith("dlmark") and name != TAG_PARAMETER for name in named):
            raise InputError(f"of dlmark's settings, custom_params takes only {TAG_PARAMETER}")
        tag = named.get(TAG_PARAMETER)
        if tag is not None and rule == "refuse":
            raise InputError(f"{TAG_PARAMETER} is refused, until the operator sets request_tags")
        if tag is None and rule == "require" and not _is_probe(request):
            raise InputError(f"this server needs a {TAG_PARAMETER} in custom_params")
        return tag


def _keys(settings: PlugInSettings, folder: Path) -> list[Key]:
    if settings.key is not None:
        return list(keyring.read_keys(_path(folder, settings.key)).values())
    if not (content := os.environ.get(KEY_VARIABLE)):
        raise InputError(
            "name a key file as `key:` in the YAML file of --dllm-algorithm-config, or put the "
            f"key's JSON in {KEY_VARIABLE}"
        )
    return [Key.from_json(content, source=KEY_VARIABLE)]


def _path(folder: Path, name: str) -> Path:
    return folder / os.path.expanduser(name)  # noqa: PTH111 (Path's raises)


def _sampler(settings: PlugInSettings, name: str, config: dict[str, Any]) -> Sampling:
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


def _is_greedy(request: Any) -> bool:
    return bool(request.sampling_params.top_k == 1)  # as SGLang rewrites a temperature of 0


def _is_probe(request: Any) -> bool:
    length = request.sampling_params.max_new_tokens
    return _is_greedy(request) and length is not None and length <= _PROBE_TOKENS
