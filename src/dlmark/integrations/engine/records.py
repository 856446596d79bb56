"""What is kept of each answer: its line in the log, and its count in the metric."""

import logging
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from typing import Any

from dlmark.decoding.serving import ANSWERS_METRIC
from dlmark.detection.detector import detect
from dlmark.generation.answer_log import Entry, Outcome
from dlmark.integrations.engine.operator import Operator

_log = logging.getLogger(__name__)


@dataclass
class Answer:
    entry: Entry
    text: str = ""
    tokens: int = 0


class Records:
    def __init__(self, operator: Operator) -> None:
        self.log, self._tokenizer, self._answers = operator.log, operator.tokenizer, _counter()
        self._writer = ThreadPoolExecutor(1)  # so that no answer waits for its detection

    def text_of(self, prompt: str | list[int]) -> str:
        if isinstance(prompt, str):
            return prompt
        return str(self._tokenizer.decode(prompt, skip_special_tokens=False))

    def count(self, entry: Entry) -> None:
        self._answers.labels(entry.caller or "", *entry.treatment.labels).inc()

    def end(self, answer: Answer, outcome: Outcome) -> None:
        if self.log:
            self._writer.submit(self._record, answer, outcome)

    def _record(self, answer: Answer, outcome: Outcome) -> None:
        assert self.log
        try:
            detectable = detect(answer.text, answer.entry.treatment.key, tags=False).watermarked
            self.log.record(answer.entry, answer.text, answer.tokens, detectable, outcome)
        except Exception:  # which the executor would keep to itself
            _log.exception("the answer log lacks request %s", answer.entry.id)


@cache
def _counter() -> Any:
    # Not before the engine has said where its processes keep their counts, which it then collects.
    from prometheus_client import Counter

    return Counter(*ANSWERS_METRIC)
