"""From a brief's prompts to token ids, and to the way in which their answers are read."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from dlmark.decoding.settings import Sampling
from dlmark.errors import InputError
from dlmark.generation.layout import lay_out
from dlmark.generation.settings import Prompting
from dlmark.models.base import Model
from dlmark.models.calls import RESULT_OPENERS, CallFormat, with_instruction
from dlmark.models.chat import opening_of
from dlmark.service.writing.answers import Answer, FormedAnswer
from dlmark.service.writing.messages import Brief, Form, Json
from dlmark.service.writing.text import SettledText
from dlmark.service.writing.validation import Validator

_CONTEXT_TOKENS = 4  # enough for a whole character


@dataclass(frozen=True)
class Prompt:
    ids: list[int]
    continues: bool = False  # so its last tokens decide whether the answer starts with a space
    parsed: Callable[[], Answer] | None = None  # if the answer is more than free text

    def answer(self) -> Answer:
        return self.parsed() if self.parsed else Answer()


class Prompter:
    def __init__(self, model: Model, validator: Validator) -> None:
        self._model, self._validator, self._calls = model, validator, CallFormat.of(model)
        added = model.vocabulary.tokenizer.get_added_tokens_decoder()
        self._special = {id_: one.content for id_, one in added.items() if one.special}
        self._unparsed = {id_ for id_, text in self._special.items() if not self._calls.reads(text)}
        # Plain decoding drops such tokens, and a thought would pass for a part of the answer.
        self._always_parses = any(map(self._calls.opens_thoughts, self._special.values()))

    def text(self, prompt: Prompt, stops: Sequence[str]) -> SettledText:
        """For one answer to it."""
        tokenizer = self._model.vocabulary.tokenizer
        context = prompt.ids[-_CONTEXT_TOKENS:] if prompt.continues else []
        if prompt.parsed:
            return SettledText(tokenizer, self._unparsed, [*RESULT_OPENERS, *stops], context)
        return SettledText(tokenizer, self._special, stops, context, self._model.thought_ids)

    def prompt(self, given: Any, number: int, sampling: Sampling, brief: Brief) -> Prompt:
        """It leaves room for `sampling.length` tokens."""
        model = self._model
        if isinstance(given, str) and brief.chat is None and model.chats:
            given = [{"role": "user", "content": given}]
        if isinstance(given, str):
            ids = lay_out(model, given, number, sampling, Prompting(chat=brief.chat))
            return Prompt(ids, continues=brief.chat is False)
        if isinstance(given[0], dict):
            return self._chat(given, number, sampling, brief)
        room, size = model.context_length - sampling.length, len(model.vocabulary.tokens)
        if len(given) > room:
            raise InputError(f"prompt {number} does not fit in the {room:,} tokens left")
        if not 0 <= min(given) <= max(given) < size:
            raise InputError(f"prompt {number} has a token id outside 0 to {size - 1:,}")
        return Prompt(given, continues=True)

    def _chat(self, messages: list[Json], number: int, sampling: Sampling, brief: Brief) -> Prompt:
        model, form, variables = self._model, brief.form, dict(brief.variables)
        thinks = brief.effort not in (None, "none", "minimal")
        if model.chats and brief.effort:
            variables = {"enable_thinking": thinks, "reasoning_effort": brief.effort, **variables}
        messages, tools = self._calls.for_template(messages, form.tools)
        if form.schema is not None:
            messages = with_instruction(messages, _ask_for_json(form))
        begun = messages[-1]["content"] if brief.continues else ""
        if form.must_call:  # the prompt opens the call, so that the model can only go on with it
            name = form.must_call[0] if len(form.must_call) == 1 else ""
            earlier = messages[:-1] if brief.continues else messages
            content = model.controls.answer(begun, then=self._calls.opener + name)
            begun += self._calls.opener + name
            messages = [*earlier, {"role": "assistant", "content": content}]
        continues = brief.continues or bool(form.must_call)
        contents = (model.controls.as_text(one["content"]) for one in messages)
        text = messages if model.chats else "\n\n".join(contents)
        ids = lay_out(
            model, text, number, sampling, Prompting(), variables, tools=tools, continues=continues
        )
        if form.is_free and not (thinks or self._always_parses):
            return Prompt(ids, continues)
        prefix = begun
        if model.chats and not continues:
            variables = {**model.template_variables, **variables}
            prefix = opening_of(model.tokenizer, messages, variables, tools)
        parser = partial(self._calls.parser, prefix, form.tools)
        answer = partial(FormedAnswer, parser, brief, begun, self._validator)
        return Prompt(ids, continues, answer)


def _ask_for_json(form: Form) -> str:
    start = "Once you need no more calls, answer" if form.tools else "Answer"
    schema = json.dumps(form.schema, ensure_ascii=False)
    ask = f"{start} with JSON and nothing else. It must fit this JSON Schema:\n{schema}"
    return f"{ask}\n{form.purpose}".rstrip()
