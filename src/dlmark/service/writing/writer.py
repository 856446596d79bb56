"""From a brief to jobs for the engine."""

import asyncio
import logging
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from dlmark.decoding.sequence import Sequence
from dlmark.decoding.serving import ServedMarking, Treatment
from dlmark.decoding.settings import Sampling
from dlmark.decoding.step import prepare
from dlmark.errors import InputError, ModelError
from dlmark.generation.answer_log import AnswerLog
from dlmark.generation.outputs import closings_of, start_sequence
from dlmark.marking.policy import Marking
from dlmark.models.base import Model
from dlmark.service.keys import NOTHING_MARKS, HeldKeys
from dlmark.service.metrics import Metrics
from dlmark.service.refusals import Refusal
from dlmark.service.settings import Serving
from dlmark.service.shares import Shares
from dlmark.service.writing.engine import Engine
from dlmark.service.writing.messages import Brief
from dlmark.service.writing.outputs import Writing
from dlmark.service.writing.prompts import Prompt, Prompter
from dlmark.service.writing.records import Records
from dlmark.service.writing.sampling import sampling_for
from dlmark.service.writing.validation import Validator

_PLAN = ("length", "steps", "block_length", "cfg_scale")
_USUAL_CANVAS = 512  # for a model that reads all of it at each step
_RETRY_WITHOUT_A_KEY = 30  # seconds


class Writer:
    """`sampling` holds the operator's changes to the model's defaults."""

    def __init__(
        self,
        model: Model,
        held: HeldKeys,
        fpr: float,
        serving: Serving,
        marking: Marking,
        sampling: Mapping[str, Any],
        metrics: Metrics,
        log: AnswerLog | None = None,
    ) -> None:
        self.model, self.name = model, serving.served_name or model.name
        self.serving, self._operators_marking = serving, marking
        self._records = Records(fpr, metrics, log)
        self._defaults = model.settings(**sampling)
        self._defaults.blocks(self._defaults.length)
        ample = max(_USUAL_CANVAS, self._defaults.length)
        self._usual_length = sampling.get("length") or (
            ample if model.sees_length else serving.most_tokens
        )
        self._validator, self._preparing = Validator(), Shares(1)
        self._prompter = Prompter(model, self._validator)
        self.marking = self.marking_for(held)
        reads_all = model.sees_length and not model.cached
        self.engine = Engine(model.denoiser, self._probe, serving, metrics, reads_all)
        if fault := self.engine.fault:
            self.close()
            raise ModelError(f"model {model.name!r} loads, but cannot write: {fault}")

    def close(self) -> None:
        self.engine.close()
        self._validator.close()

    def marking_for(self, held: HeldKeys) -> ServedMarking | None:
        if held.marking is None:
            return None
        key = held.marking.with_tokenizer(self.model.vocabulary)
        marking = ServedMarking(key, self._operators_marking, self._defaults, keys=len(held.keys))
        prepare(marking.usual)
        if marking.warning:
            logging.getLogger(__name__).warning("%s", marking.warning)
        return marking

    async def start(self, brief: Brief) -> Writing:
        """The caller must `abandon` it in the end."""
        account, form, places = brief.origin.account, brief.form, len(brief.prompts) * brief.n
        self.engine.check_room(account, places)  # before any work is spent on it
        for schema in form.strict.values():
            await self._validator.check_schema(account, schema, "tools")
        if form.schema is not None:
            await self._validator.check_schema(account, form.schema, brief.params["schema"])
        async with self._preparing.of(account):
            self.engine.check_room(account, places)
            if not (marking := self.marking):  # which a rotation may replace
                raise Refusal(503, NOTHING_MARKS, retry_after=_RETRY_WITHOUT_A_KEY)
            try:
                writing = Writing(brief, self.model, self.engine, self._records)
                await asyncio.to_thread(self._prepare, brief, writing, marking)
            except InputError as error:
                raise _refusal(str(error), brief) from None
            self.engine.submit(account, writing.jobs)
        return writing

    def _prepare(self, brief: Brief, writing: Writing, marking: ServedMarking) -> None:
        seed, treatment = marking.seed(brief.seed), marking.treat(brief.terms, brief.tag)
        for number, given in enumerate(brief.prompts, 1):
            prompt, sampling = self._lay_out(given, number, brief)
            marking.check(sampling, treatment)
            # A family refuses those of these that it has no use for.
            self.model.settings(**{name: getattr(sampling, name) for name in _PLAN})
            writing.prompt_tokens += len(prompt.ids)
            for row in range(brief.n):
                sequence = self._sequence(prompt.ids, sampling, treatment, seed, row)
                stops = [*brief.stops, *closings_of(self.model, sequence)]
                text = self._prompter.text(prompt, stops)
                within = treatment.within(sampling.length)
                writing.add(prompt.ids, sequence, within, text, prompt.answer())

    def _sequence(
        self,
        ids: list[int],
        sampling: Sampling,
        treatment: Treatment | None,
        seed: int | None = None,
        row: int = 0,
    ) -> Sequence:
        key, plan = (treatment.key, treatment.plan) if treatment else (None, None)
        return start_sequence(
            self.model, ids, sampling, key if plan else None, plan or Marking(), seed=seed, row=row
        )

    def _lay_out(self, given: Any, number: int, brief: Brief) -> tuple[Prompt, Sampling]:
        """A length that is the server's choice gives way to the prompt."""
        asked, most = brief.sampling, self.serving.most_tokens
        length = asked.get("length")
        if length and (length <= most or not brief.length_is_a_cap):
            sampling = sampling_for(asked, self._defaults, most)
            return self._prompter.prompt(given, number, sampling, brief), sampling
        prompt = self._prompter.prompt(given, number, replace(self._defaults, length=1), brief)
        # Steps without a length are meant for the model's own.
        usual = self._defaults.length if "steps" in asked else self._usual_length
        length = min(length or usual, most, self.model.context_length - len(prompt.ids))
        return prompt, sampling_for({**asked, "length": length}, self._defaults, most)

    def _probe(self) -> Sequence:
        sampling, marking = replace(self._defaults, length=2, steps=None), self.marking
        usual = Treatment(marking.key, marking.usual) if marking else None
        return self._sequence(self.model.prompt_ids("Hello"), sampling, usual)


def _refusal(message: str, brief: Brief) -> Refusal:
    """A message about a setting starts with its name."""
    word = re.split(r"\W", message)[0]
    param = brief.params.get(
        word, word if word in (*brief.sampling, "tag", "temperature") else None
    )
    if param and word != "prompt":
        message = param + message.removeprefix(word)
    code = "context_length_exceeded" if "does not fit" in message else None
    return Refusal(422, message, param, code=code)
