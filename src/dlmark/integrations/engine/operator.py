"""The operator's YAML file, and what it makes of each request."""

import logging
import os
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, TypeVar

from dlmark.core.settings import Settings, declared, given, refuse_unknown, setting
from dlmark.decoding.serving import (
    OPERATORS_SETTINGS,
    ServedMarking,
    Terms,
    Treatment,
    operators_marking,
)
from dlmark.decoding.settings import Sampling
from dlmark.decoding.step import prepare
from dlmark.errors import InputError
from dlmark.generation.answer_log import AnswerLog
from dlmark.integrations.engine.gateway import KEY, SHARE, TAG, Customer, customer_of
from dlmark.integrations.engine.keys import FollowedKeys
from dlmark.key import Key
from dlmark.marking.open_block import NEEDS_STEERING
from dlmark.marking.policy import Marking, Plan
from dlmark.schemes.layered.kernel.layout import MOST_ENDS
from dlmark.trace.secrets import WritingSecret

KEY_VARIABLE = "DLMARK_KEY"
GEMMA, NEMOTRON = "DiffusionGemmaForBlockDiffusion", "NemotronLabsDiffusionModel"
# What an exact mark asks of a request. SDAR's own defaults are 0.6, 20 and 0.95.
_LEAST_RANDOM: dict[str, Any] = {"temperature": 0.5, "top_k": 20, "top_p": 0.8}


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


S = TypeVar("S", bound=PlugInSettings)


def read_settings(
    document: Mapping[Any, Any], kind: type[S], others: Collection[str] = ()
) -> tuple[S, Marking]:
    """`others` are the engine's own settings."""
    values = {str(name): value for name, value in document.items()}
    of_marking = [one for one in declared(Marking) if one.name in (*OPERATORS_SETTINGS, "tag")]
    ours = [*declared(kind), *of_marking]
    refuse_unknown(values, [*(one.name for one in ours), *others])
    for one in ours:
        if one.kind is float and isinstance(values.get(one.name), str):
            with suppress(ValueError):  # PyYAML takes 1e-6 for text
                values[one.name] = float(values[one.name])
    if values.get("policy") == "exact":  # a file may keep its target while the policy is tried
        values.pop("target_p", None)
    return kind(**given(kind, values)), operators_marking(values)


@dataclass(frozen=True)
class Asked:
    """One request, whichever engine it came to."""

    named: Mapping[str, Any]  # its free fields, among which are ours
    sampling: Sampling
    length: int
    end_ids: Collection[int]
    seed: int | None = None
    is_probe: bool = False  # the engine's own, to warm up or to check its health


@dataclass(frozen=True)
class Admission:
    """How one request is written."""

    asked: Asked
    caller: str | None
    treatment: Treatment
    seed: int | None


class Operator:
    """Whatever is wrong with the settings, the key or the tokenizer is raised here, at the start.

    `sampler` is the model's, and greedy.
    """

    # For errors: where a request has its free fields, and the flag that names the file.
    field: ClassVar[str]
    flag: ClassVar[str]

    def __init__(
        self,
        settings: PlugInSettings,
        marking: Marking,
        folder: Path,
        tokenizer: Any,
        sampler: Sampling,
    ) -> None:
        self._settings, self._marking, self.sampler = settings, marking, sampler
        self.keys = FollowedKeys(source := self._key_source(folder), tokenizer, self._serve)
        self.log = None
        if settings.answer_log:
            secret = WritingSecret([] if isinstance(source, Key) else [source], self.keys.first.key)
            self.log = AnswerLog(_path(folder, settings.answer_log), secret)
        vocabulary = self.keys.first.key.vocabulary
        assert vocabulary
        self.tokenizer = vocabulary.tokenizer
        self.vocabulary_size = len(vocabulary.tokens)

    def announce(self, log: logging.Logger, order: str) -> None:
        marking = self.keys.first
        told = marking.key.id, marking.treat(Terms()).name, order
        log.info("dlmark marks with key %s, policy %s, order %s", *told)
        if marking.warning:
            log.warning("%s", marking.warning)

    def decide(self, named: Mapping[str, Any]) -> tuple[dict[str, Any], str | None, Treatment]:
        """The fields to pass on, who sent them, and how the answer is marked.

        Whatever depends on chance or on the moment is decided here, once, and written into the
        fields, so that all processes agree.
        """
        marking, customer = self.keys.current(), self._customer(named)
        treatment = marking.treat(customer.terms, customer.tag)
        decided = {**named, KEY: marking.key.id}
        if SHARE in named:
            decided[SHARE] = float(not treatment.is_held_out)
        return decided, customer.name, treatment

    def admission(self, asked: Asked) -> Admission:
        """It raises if the request cannot be served as it asks."""
        customer = self._customer(asked.named)
        if customer.tag is None and self._settings.request_tags == "require" and not asked.is_probe:
            raise InputError(f"this server needs a {TAG} in {self.field}")
        if (ends := len(asked.end_ids)) > MOST_ENDS:
            raise InputError(f"there are {ends:,} stop tokens; the limit is {MOST_ENDS}")
        if KEY in asked.named:
            marking = self.keys.named(asked.named[KEY])
        else:  # a health check is answered even while no key may mark
            marking = self.keys.first if asked.is_probe else self.keys.current()
        treatment = marking.treat(customer.terms, customer.tag).within(asked.length)
        self._check_sampler(treatment.offered)
        marking.check(marking.least if asked.is_probe else asked.sampling, treatment)
        return Admission(asked, customer.name, treatment, marking.seed(asked.seed))

    def sampling(self, temperature: float, top_k: int, top_p: float) -> Sampling:
        if not temperature or self.sampler.remasking == "renoise":  # which the engine samples
            return self.sampler
        top_k = top_k if 0 < top_k < self.vocabulary_size else 0
        return replace(self.sampler, temperature=temperature, top_k=top_k, top_p=top_p)

    def _customer(self, named: Mapping[str, Any]) -> Customer:
        customer = customer_of(named, self._settings.trust_gateway, self.field)
        if customer.tag is not None and self._settings.request_tags == "refuse":
            raise InputError(f"{TAG} is refused, until the operator sets request_tags")
        return customer

    def _serve(self, key: Key, keys: int) -> ServedMarking:
        if self._settings.request_tags != "refuse" and not key.engine.tags:
            raise InputError("request_tags needs a key with tags; make one with keygen --tags N")
        least = replace(self.sampler, **_LEAST_RANDOM)
        marking = ServedMarking(key, self._marking, least, keys=keys)
        self._check_sampler(marking.usual)
        prepare(marking.usual)
        return marking

    def _check_sampler(self, plan: Plan | None) -> None:
        if self.sampler.remasking == "renoise" and plan and not plan.steers:
            raise InputError(NEEDS_STEERING)

    def _key_source(self, folder: Path) -> Path | Key:
        if self._settings.key is not None:
            return _path(folder, self._settings.key)
        if not (content := os.environ.get(KEY_VARIABLE)):
            raise InputError(
                f"name a key file as `key:` in the YAML file of {self.flag}, or put the key's "
                f"JSON in {KEY_VARIABLE}"
            )
        return Key.from_json(content, source=KEY_VARIABLE)


def _path(folder: Path, name: str) -> Path:
    return folder / os.path.expanduser(name)  # noqa: PTH111 (Path's raises)
