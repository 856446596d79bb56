"""From a brief to jobs for the engine."""

import asyncio
import logging
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from dlmark.decoding.sequence import Sequence
from dlmark.decoding.settings import Sampling
from dlmark.errors import InputError, ModelError
from dlmark.generation.answer_log import AnswerLog
from dlmark.generation.outputs import closings_of, start_sequence
from dlmark.key import Key
from dlmark.marking.policy import STEER_WITHIN
from dlmark.models.base import Model
from dlmark.service.config import Config
from dlmark.service.metrics import Metrics
from dlmark.service.refusals import Refusal
from dlmark.service.settings import Serving
from dlmark.service.writing.engine import Engine
from dlmark.service.writing.messages import Brief
from dlmark.service.writing.outputs import Writing
from dlmark.service.writing.policy import Policy
from dlmark.service.writing.prompts import Prompt, Prompter
from dlmark.service.writing.validation import Validator

_PLAN = ("length", "steps", "block_length", "cfg_scale")
_USUAL_CANVAS = 512  # for a model that reads all of it at each step
_RETRY_WHILE_HALTED = 30  # seconds


class Writer:
    """`sampling` holds the operator's changes to the model's defaults."""

    def __init__(
        self,
        model: Model,
        config: Config,
        serving: Serving,
        sampling: Mapping[str, Any],
        metrics: Metrics,
    ) -> None:
        self.model, self.name = model, serving.served_name or model.name
        self.metrics, self.fpr, self.serving = metrics, config.fpr, serving
        self.halted: str | None = None  # why it takes no requests
        self.log = None if serving.answer_log is None else AnswerLog(serving.answer_log)
        self._defaults = model.settings(**sampling)
        self._defaults.blocks(self._defaults.length)
        ample = max(_USUAL_CANVAS, self._defaults.length)
        self._usual_length = sampling.get("length") or (
            ample if model.sees_length else serving.most_tokens
        )
        self._validator = Validator()
        self._prompter = Prompter(model, self._validator)
        self.policy = self.policy_for(config.keys)
        self.engine = Engine(model.denoiser, self._probe, serving, metrics)
        if fault := self.engine.fault:
            self.close()
            raise ModelError(f"model {model.name!r} loads, but cannot write: {fault}")

    def close(self) -> None:
        self.engine.close()
        self._validator.close()

    def policy_for(self, keys: list[Key]) -> Policy:
        marking_key = keys[0].with_tokenizer(self.model.vocabulary)
        policy = Policy([marking_key, *keys[1:]], self.serving, self._defaults)
        if policy.warning:
            logging.getLogger(__name__).warning("%s", policy.warning)
        return policy

    async def start(self, brief: Brief) -> Writing:
        """The caller must `abandon` it in the end."""
        if self.halted:
            raise Refusal(503, self.halted, retry_after=_RETRY_WHILE_HALTED)
        self.engine.check_room(len(brief.prompts) * brief.n)  # before any work is spent on it
        policy = self.policy  # a rotation may replace it
        writing = Writing(self, policy.key, brief)
        try:
            await asyncio.to_thread(self._prepare, brief, writing, policy)
        except InputError as error:
            raise _refusal(str(error), brief) from None
        for schema in brief.form.strict.values():
            await self._validator.check_schema(schema, "tools")
        if brief.form.schema is not None:
            await self._validator.check_schema(brief.form.schema, brief.params["schema"])
        self.engine.submit(writing.jobs)
        return writing

    def _prepare(self, brief: Brief, writing: Writing, policy: Policy) -> None:
        for number, given in enumerate(brief.prompts, 1):
            prompt, sampling = self._plan(given, number, brief, policy)
            marking = policy.plan(sampling, brief.tag)
            # A family refuses those of these that it has no use for.
            self.model.settings(**{name: getattr(sampling, name) for name in _PLAN})
            writing.prompt_tokens += len(prompt.ids)
            for row in range(brief.n):
                sequence = start_sequence(
                    self.model,
                    prompt.ids,
                    sampling,
                    policy.key,
                    marking,
                    seed=policy.seed(brief.seed),
                    row=row,
                    steer_within=STEER_WITHIN,
                )
                text = prompt.text([*brief.stops, *closings_of(self.model, sequence)])
                writing.add(sequence, text, prompt.answer(), brief.drafts)

    def _plan(
        self, given: Any, number: int, brief: Brief, policy: Policy
    ) -> tuple[Prompt, Sampling]:
        """A length that is the server's choice gives way to the prompt."""
        asked, most = brief.sampling, self.serving.most_tokens
        length = asked.get("length")
        if length and (length <= most or not brief.length_is_a_cap):
            sampling = policy.sampling(asked)
            return self._prompter.prompt(given, number, sampling, brief), sampling
        prompt = self._prompter.prompt(given, number, replace(self._defaults, length=1), brief)
        # Steps without a length are meant for the model's own.
        usual = self._defaults.length if "steps" in asked else self._usual_length
        length = min(length or usual, most, self.model.context_length - len(prompt.ids))
        return prompt, policy.sampling({**asked, "length": length})

    def _probe(self) -> Sequence:
        sampling, policy = replace(self._defaults, length=2, steps=None), self.policy
        ids = self.model.prompt_ids("Hello")
        return start_sequence(self.model, ids, sampling, policy.key, policy.plan(self._defaults))


def _refusal(message: str, brief: Brief) -> Refusal:
    """A message about a setting starts with its name."""
    word = re.split(r"\W", message)[0]
    param = brief.params.get(word, word if word in (*brief.sampling, "tag") else None)
    if param and word != "prompt":
        message = param + message.removeprefix(word)
    code = "context_length_exceeded" if "does not fit" in message else None
    return Refusal(422, message, param, code=code)
