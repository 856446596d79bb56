"""What is kept of each answer: whether it can be found, its counts and its line in the log."""

from dlmark.detection.detector import detect, judge
from dlmark.generation.answer_log import AnswerLog, Outcome
from dlmark.key import Key
from dlmark.service.metrics import Metrics
from dlmark.service.writing.answers import Answer
from dlmark.service.writing.messages import Brief

_MARGIN = 10  # more than the service's rule pays beyond the number of its keys


class Records:
    def __init__(self, fpr: float, metrics: Metrics, log: AnswerLog | None) -> None:
        self._fpr, self.metrics, self.log = fpr, metrics, log

    def judge(
        self, brief: Brief, key: Key, index: int, answer: Answer, outcome: Outcome
    ) -> tuple[float, bool]:
        """Log the answer, and give its p-value and whether the service would find it."""
        text, origin = answer.evidence, brief.origin
        keys, p_value = list(origin.keys) or [key], detect(text, key, tags=False).p_value
        is_plain = p_value * len(keys) * _MARGIN < self._fpr
        detectable = is_plain or judge(text, keys, fpr=self._fpr, tags=False).watermarked
        if self.log:
            self.log.record(
                text,
                id=origin.id,
                index=index,
                caller=origin.caller,
                key_id=key.id,
                tag=brief.tag,
                tokens=answer.tokens,
                detectable=detectable,
                outcome=outcome,
            )
        return p_value, detectable
