"""Between SGLang's routes and its scheduler: tags on the way in, and answers on the way out."""

import logging
from collections.abc import AsyncGenerator
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing, suppress
from dataclasses import dataclass
from typing import Any

from dlmark.detection.detector import detect
from dlmark.generation.answer_log import Outcome
from dlmark.integrations.sglang.setup import TAG_PARAMETER, Setup

_log = logging.getLogger(__name__)


@dataclass
class _Answer:
    id: str
    index: int
    tag: int | None
    text: str = ""
    tokens: int = 0


class Front:
    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self._writer = ThreadPoolExecutor(1)  # so that no answer waits for its detection

    async def pass_on(
        self, asked: Any, http: Any, answers: AsyncGenerator[Any], gives_deltas: bool
    ) -> AsyncGenerator[Any]:
        """`asked` is SGLang's `GenerateReqInput`, which `answers` has not yet looked at."""
        is_health_check = http is not None and http.method == "GET"
        each = await _carry_tag(asked, None if is_health_check else http)
        tags = [(one.get("custom_params") or {}).get(TAG_PARAMETER) for one in each]
        copies = each[0].get("n") or 1
        unfinished: dict[int, _Answer] = {}
        try:
            async with aclosing(answers):
                async for news in answers:
                    parts = news if isinstance(news, list) else [news]
                    for place, part in enumerate(parts):
                        if self._setup.log is None or is_health_check or "text" not in part:
                            continue
                        index, about = part.get("index", place), part["meta_info"]
                        tag = tags[min(index // copies, len(tags) - 1)]
                        answer = unfinished.setdefault(index, _Answer(about["id"], index, tag))
                        before = answer.text if gives_deltas else ""
                        answer.text = before + (part["text"] or "")
                        answer.tokens = about.get("completion_tokens", 0)
                        if reason := about.get("finish_reason"):
                            self._writer.submit(
                                self._record, unfinished.pop(index), _outcome(reason)
                            )
                    yield news
        finally:
            for answer in unfinished.values():
                self._writer.submit(self._record, answer, "abandoned")

    def _record(self, answer: _Answer, outcome: Outcome) -> None:
        setup = self._setup
        assert setup.log
        try:
            setup.log.record(
                answer.text,
                id=answer.id,
                index=answer.index,
                caller=None,
                key_id=setup.key.id,
                tag=setup.marking.settings.tag if answer.tag is None else answer.tag,
                tokens=answer.tokens,
                detectable=detect(answer.text, setup.key, tags=False).watermarked,
                outcome=outcome,
            )
        except Exception:  # which the executor would keep to itself
            _log.exception("the answer log lacks request %s", answer.id)


async def _carry_tag(asked: Any, http: Any) -> list[dict[str, Any]]:
    """Most routes drop the body's `custom_params`. Gives each prompt's sampling parameters."""
    body = None
    if http is not None:
        with suppress(ValueError, RuntimeError):  # a body that was no JSON
            body = await http.json()
    named = body.get("custom_params") if isinstance(body, dict) else None
    given = asked.sampling_params or {}
    each: list[dict[str, Any]] = given if isinstance(given, list) else [given]
    if isinstance(named, dict) and (ours := {k: v for k, v in named.items() if "dlmark" in k}):
        each = [one | {"custom_params": (one.get("custom_params") or {}) | ours} for one in each]
        asked.sampling_params = each if isinstance(given, list) else each[0]
    return each


def _outcome(reason: dict[str, Any]) -> Outcome:
    if reason["type"] == "abort":
        return "failed" if reason.get("status_code") else "abandoned"
    return "length" if reason["type"] == "length" else "stop"
