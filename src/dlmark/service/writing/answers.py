"""From what a model writes to what its caller gets: text, or also calls, or checked JSON."""

import json
import re
import secrets
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from dlmark.service.refusals import Refusal
from dlmark.service.writing.messages import Brief, Call, Ending, Json
from dlmark.service.writing.validation import Validator

_FENCED = re.compile(r"```(?:json)?(.*?)(?:```)?", re.DOTALL | re.IGNORECASE)


class Answer:
    """Free text, which is passed on as it comes."""

    def __init__(self) -> None:
        self.text, self.tokens = "", 0  # as far as it was passed on
        self.calls: Sequence[Call] = ()

    @property
    def evidence(self) -> str:
        """What the caller got, as one text."""
        return "\n".join(filter(None, [self.text, *(call.arguments for call in self.calls)]))

    def add(self, written: str) -> str:
        """The text to pass on."""
        self.text += written
        return written

    async def end(self, written: str, ending: Ending) -> tuple[str, Ending]:
        return self.add(written), ending


class FormedAnswer(Answer):
    """Thoughts are left out, calls wait for the end, and so does text that has a schema.

    `begun` is the start of the turn, if the prompt holds it.
    """

    def __init__(
        self, parser: Callable[[], Any], brief: Brief, begun: str, validator: Validator
    ) -> None:
        super().__init__()
        self._form, self._params, self._begun = brief.form, brief.params, begun
        self._misfit_of = partial(validator.misfit, brief.origin.account)
        self._held = ""
        self._closed_calls: list[Json] = []
        with self._reading_calls():
            self._parser = parser()

    def add(self, written: str) -> str:
        with self._reading_calls():
            self._hold(self._parser.feed(written))
        return "" if self._form.schema is not None else self._pass_on()

    async def end(self, written: str, ending: Ending) -> tuple[str, Ending]:
        """What was cut off is not held to its form. A call that is not whole is left out."""
        form, is_cut = self._form, ending.reason == "length"
        with self._reading_calls():
            self._hold(self._parser.feed(written))
            if not is_cut:
                self._hold(self._parser.finalize()[1])
            parsed = self._closed_calls if form.tools else []
            calls = list(map(_call, parsed[: 1 if form.one_call else None]))
        if calls or not is_cut:
            await self._check_calls(calls)
        if form.schema is not None and not calls:
            if not self._begun and (fenced := _FENCED.fullmatch(self._held.strip())):
                self._held = fenced[1]
            if not is_cut:
                await self._check_text(form.schema)
        delta, self.calls = self._pass_on(), calls
        reason = "tool_calls" if calls and not is_cut else ending.reason
        return delta, replace(ending, reason=reason, text=self.text, calls=calls)

    def _hold(self, events: list[Json]) -> None:
        for event in events:
            match event["type"], event["field"]:
                case "region_chunk", "content":
                    self._held += event["text"]
                case "region_close", "tool_calls":
                    value = event["value"]
                    self._closed_calls += value if isinstance(value, list) else [value]

    def _pass_on(self) -> str:
        """Without the blanks that stand around thoughts and calls."""
        held = self._held if self.text or self._begun else self._held.lstrip()
        sure = held.rstrip()
        self._held = held[len(sure) :]
        return super().add(sure)

    async def _check_calls(self, calls: list[Call]) -> None:
        form, names = self._form, {call.name for call in calls}
        if form.must_call and not (names and names <= set(form.must_call)):
            raise self._misfit("tool_choice", "the model did not make the call that was asked for")
        for call in calls:
            if form.must_call and (lacking := _lacking(call, form.tools)):
                raise self._misfit(
                    "tool_choice", f"the model's call lacks its argument {lacking!r}"
                )
            if (schema := form.strict.get(call.name)) is not None and (
                fault := await self._misfit_of(schema, call.arguments, "tools")
            ):
                raise self._misfit("tools", f"the model's call misses its strict schema: {fault}")

    async def _check_text(self, schema: Json) -> None:
        param = self._params["schema"]
        if fault := await self._misfit_of(schema, self._begun + self._held, param):
            raise self._misfit(param, f"the model's answer misses its format: {fault}")

    @contextmanager
    def _reading_calls(self) -> Iterator[None]:
        try:
            yield
        except (ValueError, LookupError, TypeError, RecursionError):
            raise self._misfit("tools", "the model wrote a call that cannot be read") from None

    def _misfit(self, param: str, fault: str) -> Refusal:
        advice = "Decoding is not constrained, so try again"
        code = "invalid_tool_call" if param.startswith("tool") else "invalid_answer"
        return Refusal(422, f"{param}: {fault}. {advice}", param, code=code)


def _lacking(call: Call, tools: Sequence[Json]) -> str | None:
    """The first required argument that the model did not write."""
    [function] = (tool["function"] for tool in tools if tool["function"]["name"] == call.name)
    required, written = function["parameters"].get("required"), json.loads(call.arguments)
    names = map(str, required) if isinstance(required, list) else ()
    return next((name for name in names if name not in written), None)


def _call(parsed: Json) -> Call:
    function = parsed["function"]  # some models write the word that the tool's definition has
    name, arguments = (
        function["name"],
        function.get("arguments") or function.get("parameters") or {},
    )
    if isinstance(arguments, str):
        arguments = json.loads(arguments)
    if not (isinstance(name, str) and isinstance(arguments, dict)):
        raise TypeError("it has no name, or its arguments are no object")
    written = json.dumps(arguments, ensure_ascii=False, allow_nan=False)
    (name + written).encode()  # an escape may stand for half a character
    return Call(f"call_{secrets.token_hex(12)}", name, written)
