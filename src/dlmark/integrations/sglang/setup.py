"""The operator's YAML file, and what it makes of each request."""

import os
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from dlmark.core.settings import Settings, declared, given, refuse_unknown, setting
from dlmark.decoding.serving import OPERATORS_SETTINGS, ServedMarking, operators_marking
from dlmark.decoding.settings import Sampling
from dlmark.decoding.step import prepare
from dlmark.errors import InputError
from dlmark.generation.answer_log import AnswerLog
from dlmark.integrations.sglang.gateway import KEY, TAG, Customer, customer_of
from dlmark.integrations.sglang.keys import FollowedKeys
from dlmark.key import Key
from dlmark.marking.open_block import NEEDS_STEERING
from dlmark.marking.policy import Marking, Plan
from dlmark.models.chat import titles_of
from dlmark.models.configs import llada2_version, refuse_llada_2_2
from dlmark.trace.secrets import WritingSecret

KEY_VARIABLE = "DLMARK_KEY"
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
    trust_gateway: bool = setting(False, "let a request name its customer's terms")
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


@dataclass(frozen=True)
class Admission:
    """How one request is written."""

    sampling: Sampling
    plan: Plan | None  # None if it goes unmarked
    seed: int | None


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
        self.settings, self._marking = settings, marking
        self.keys = FollowedKeys(source := _key_source(settings, folder), tokenizer, self._serve)
        self.log = None
        if settings.answer_log:
            secret = WritingSecret([] if isinstance(source, Key) else [source], self.keys.first.key)
            self.log = AnswerLog(_path(folder, settings.answer_log), secret)
        vocabulary = self.keys.first.key.vocabulary
        assert vocabulary
        self.tokenizer = vocabulary.tokenizer
        self.vocabulary_size = len(vocabulary.tokens)

    def _serve(self, key: Key, keys: int) -> ServedMarking:
        if self.settings.request_tags != "refuse" and not key.engine.tags:
            raise InputError("request_tags needs a key with tags; make one with keygen --tags N")
        least = replace(self.sampler, **_LEAST_RANDOM)
        marking = ServedMarking(key, self._marking, least, keys=keys)
        self._check_sampler(marking.usual)
        prepare(marking.usual)
        return marking

    def _check_sampler(self, plan: Plan | None) -> None:
        if self.sampler.remasking == "renoise" and plan and not plan.steers:
            raise InputError(NEEDS_STEERING)

    def customer(self, named: Mapping[str, Any]) -> Customer:
        """From a request's `custom_params`."""
        customer = customer_of(named, self.settings.trust_gateway)
        if customer.tag is not None and self.settings.request_tags == "refuse":
            raise InputError(f"{TAG} is refused, until the operator sets request_tags")
        return customer

    def admit(self, request: Any) -> Admission:
        """It raises if the request cannot be served as it asks."""
        asked = request.sampling_params
        idle = [name for name in _IGNORED if getattr(asked, name)]
        idle += ["custom_logit_processor"] if request.custom_logit_processor else []
        if idle:
            raise InputError(f"{idle[0]} would have no effect on a diffusion model; leave it out")
        named, is_probe = asked.custom_params or {}, _is_probe(request)
        customer, sampling = self.customer(named), self._sampling(request)
        if customer.tag is None and self.settings.request_tags == "require" and not is_probe:
            raise InputError(f"this server needs a {TAG} in custom_params")
        if KEY in named:
            marking = self.keys.named(named[KEY])
        else:  # a health check is answered even while no key may mark
            marking = self.keys.first if is_probe else self.keys.current()
        treatment = marking.treat(customer.terms, customer.tag)
        self._check_sampler(treatment.offered)
        marking.check(marking.least if is_probe else sampling, treatment)
        return Admission(sampling, treatment.plan, marking.seed(asked.sampling_seed))

    def _sampling(self, request: Any) -> Sampling:
        asked = request.sampling_params
        if _is_greedy(request) or self.sampler.remasking == "renoise":  # which SGLang samples
            return self.sampler
        top_k = 0 if asked.top_k >= self.vocabulary_size else asked.top_k
        return replace(self.sampler, temperature=asked.temperature, top_k=top_k, top_p=asked.top_p)


def _key_source(settings: PlugInSettings, folder: Path) -> Path | Key:
    if settings.key is not None:
        return _path(folder, settings.key)
    if not (content := os.environ.get(KEY_VARIABLE)):
        raise InputError(
            "name a key file as `key:` in the YAML file of --dllm-algorithm-config, or put the "
            f"key's JSON in {KEY_VARIABLE}"
        )
    return Key.from_json(content, source=KEY_VARIABLE)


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
