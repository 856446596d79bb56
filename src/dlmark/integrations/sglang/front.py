"""Between SGLang's routes and its scheduler: each request's terms on the way in, and its answers
on the way out.

Whatever depends on chance or on the moment is decided here, once, so that all ranks agree.
"""

import asyncio
import logging
from collections.abc import AsyncGenerator
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from dlmark.decoding.serving import ANSWERS_METRIC, Treatment
from dlmark.detection.detector import detect
from dlmark.generation.answer_log import Entry, Outcome, user_of
from dlmark.integrations.sglang.gateway import KEY, SHARE, WATERMARKING
from dlmark.integrations.sglang.setup import Setup

_log = logging.getLogger(__name__)


@dataclass
class _Answer:
    entry: Entry
    text: str = ""
    tokens: int = 0


class Front:
    def __init__(self, setup: Setup) -> None:
        # Not before SGLang has said where its processes keep their counts, which it then collects.
        from prometheus_client import Counter

        self._setup, self._answers = setup, Counter(*ANSWERS_METRIC, registry=None)
        self._writer = ThreadPoolExecutor(1)  # so that no answer waits for its detection

    async def pass_on(
        self, asked: Any, http: Any, answers: AsyncGenerator[Any], gives_deltas: bool
    ) -> AsyncGenerator[Any]:
        """`asked` is SGLang's `GenerateReqInput`, which `answers` has not yet looked at."""
        is_health_check = http is not None and http.method == "GET"
        unfinished: dict[int, _Answer] = {}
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
                            id_, given = part["meta_info"]["id"], partial(self._text_of, prompt)
                            entry = Entry(id_, index, *got, user_of(body), given)
                            await self._note(part, entry, unfinished, gives_deltas)
                    yield news
        finally:
            for answer in unfinished.values():
                self._end(answer, "abandoned")

    def _admit(self, asked: Any, carried: dict[str, Any]) -> list[tuple[str | None, Treatment]]:
        """For each prompt, who sent it and how it is marked."""
        given, marking = asked.sampling_params or {}, self._setup.keys.current()
        prompts, each = [], []
        for one in given if isinstance(given, list) else [given]:
            own = one.get("custom_params")
            named = (own if isinstance(own, dict) else {}) | carried | {KEY: marking.key.id}
            customer = self._setup.customer(named)
            treatment = marking.treat(customer.terms, customer.tag)
            if SHARE in named:
                named[SHARE] = float(not treatment.is_held_out)
            prompts.append(one | {"custom_params": named})
            each.append((customer.name, treatment.within(one.get("max_new_tokens"))))
        asked.sampling_params = prompts if isinstance(given, list) else prompts[0]
        return each

    async def _note(
        self,
        part: dict[str, Any],
        entry: Entry,
        unfinished: dict[int, _Answer],
        gives_deltas: bool,
    ) -> None:
        about, log, index = part["meta_info"], self._setup.log, entry.index
        about["watermark"], reason = entry.treatment.to_dict(), about.get("finish_reason")
        if index not in unfinished:
            unfinished[index] = _Answer(entry)
            if log and not reason:
                await asyncio.to_thread(log.begin, entry)
        answer = unfinished[index]
        answer.text = (answer.text if gives_deltas else "") + (part.get("text") or "")
        answer.tokens = about.get("completion_tokens", 0)
        if reason:
            self._answers.labels(entry.caller or "", *entry.treatment.labels).inc()
            self._end(unfinished.pop(index), _outcome(reason))

    def _text_of(self, prompt: str | list[int]) -> str:
        if isinstance(prompt, str):
            return prompt
        return str(self._setup.tokenizer.decode(prompt, skip_special_tokens=False))

    def _end(self, answer: _Answer, outcome: Outcome) -> None:
        if self._setup.log:
            self._writer.submit(self._record, answer, outcome)

    def _record(self, answer: _Answer, outcome: Outcome) -> None:
        assert self._setup.log
        try:
            detectable = detect(answer.text, answer.entry.treatment.key, tags=False).watermarked
            self._setup.log.record(answer.entry, answer.text, answer.tokens, detectable, outcome)
        except Exception:  # which the executor would keep to itself
            _log.exception("the answer log lacks request %s", answer.entry.id)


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
