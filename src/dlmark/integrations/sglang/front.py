"""Between SGLang's routes and its scheduler: each request's terms on the way in, and its answers
on the way out."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from functools import partial
from typing import Any

from dlmark.decoding.serving import Treatment
from dlmark.generation.answer_log import Entry, Outcome, user_of
from dlmark.integrations.engine.gateway import WATERMARKING
from dlmark.integrations.engine.records import Answer, Records
from dlmark.integrations.sglang.setup import Setup


class Front:
    def __init__(self, setup: Setup) -> None:
        self._setup, self._records = setup, Records(setup)

    async def pass_on(
        self, asked: Any, http: Any, answers: AsyncGenerator[Any], gives_deltas: bool
    ) -> AsyncGenerator[Any]:
        """`asked` is SGLang's `GenerateReqInput`, which `answers` has not yet looked at."""
        is_health_check = http is not None and http.method == "GET"
        unfinished: dict[int, Answer] = {}
        text_of = self._records.text_of
        try:
            async with aclosing(answers):
                body = {} if is_health_check else await _body_of(http)
                each = [] if is_health_check else self._admit(asked, _carried(body))
                copies, prompts = _copies(asked), _prompts(asked)
                async for news in answers:
                    parts = news if isinstance(news, list) else [news]
                    for place, part in enumerate(parts if each else ()):
                        if "meta_info" in part:
                            index = part.get("index", place)
                            got = each[min(index // copies, len(each) - 1)]
                            prompt = prompts[min(index // copies, len(prompts) - 1)]
                            id_, given = part["meta_info"]["id"], partial(text_of, prompt)
                            entry = Entry(id_, index, *got, user_of(body), given)
                            await self._note(part, entry, unfinished, gives_deltas)
                    yield news
        finally:
            for answer in unfinished.values():
                self._records.end(answer, "abandoned")

    def _admit(self, asked: Any, carried: dict[str, Any]) -> list[tuple[str | None, Treatment]]:
        """For each prompt, who sent it and how it is marked."""
        given = asked.sampling_params or {}
        prompts, each = [], []
        for one in given if isinstance(given, list) else [given]:
            own = one.get("custom_params")
            own = own if isinstance(own, dict) else {}
            named, caller, treatment = self._setup.decide(own | carried)
            prompts.append(one | {"custom_params": named})
            each.append((caller, treatment.within(one.get("max_new_tokens"))))
        asked.sampling_params = prompts if isinstance(given, list) else prompts[0]
        return each

    async def _note(
        self,
        part: dict[str, Any],
        entry: Entry,
        unfinished: dict[int, Answer],
        gives_deltas: bool,
    ) -> None:
        about, log, index = part["meta_info"], self._setup.log, entry.index
        about["watermark"], reason = entry.treatment.to_dict(), about.get("finish_reason")
        if index not in unfinished:
            unfinished[index] = Answer(entry)
            if log and not reason:
                await asyncio.to_thread(log.begin, entry)
        answer = unfinished[index]
        answer.text = (answer.text if gives_deltas else "") + (part.get("text") or "")
        answer.tokens = about.get("completion_tokens", 0)
        if reason:
            self._records.count(entry)
            self._records.end(unfinished.pop(index), _outcome(reason))


async def _body_of(http: Any) -> dict[str, Any]:
    body = None
    if http is not None:
        with suppress(ValueError, RuntimeError):  # a body that was no JSON
            body = await http.json()
    return body if isinstance(body, dict) else {}


def _prompts(asked: Any) -> list[Any]:
    """Each is a text or token ids. SGLang prefers the ids, and takes one prompt or a list."""
    given = getattr(asked, "input_ids", None) or getattr(asked, "text", None) or ""
    return [given] if isinstance(given, str) or isinstance(given[0], int) else list(given)


def _carried(body: dict[str, Any]) -> dict[str, Any]:
    """Ours in the body, since most routes drop `custom_params`, and all drop `watermarking`."""
    named = body["custom_params"] if isinstance(body.get("custom_params"), dict) else {}
    ours = {name: value for name, value in named.items() if name.startswith("dlmark")}
    return ours if body.get("watermarking") is None else ours | {WATERMARKING: body["watermarking"]}


def _copies(asked: Any) -> Any:
    given = asked.sampling_params
    return ((given[0] if isinstance(given, list) and given else given) or {}).get("n") or 1


def _outcome(reason: dict[str, Any]) -> Outcome:
    if reason["type"] == "abort":
        return "failed" if reason.get("status_code") else "abandoned"
    return "length" if reason["type"] == "length" else "stop"
