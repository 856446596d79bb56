"""What is kept of each answer: whether it can be found, its counts and its line in the log."""

from collections.abc import Sequence

from dlmark.detection.detector import detect, judge
from dlmark.generation.answer_log import AnswerLog, Entry, Outcome
from dlmark.key import Key
from dlmark.service.metrics import Metrics
from dlmark.service.writing.answers import Answer

_MARGIN = 10  # more than the service's rule pays beyond the number of its keys


class Records:
    def __init__(self, fpr: float, metrics: Metrics, log: AnswerLog | None) -> None:
        self._fpr, self.metrics, self.log = fpr, metrics, log

    def begin(self, entries: Sequence[Entry]) -> None:
        for entry in entries:
            if self.log:
                self.log.begin(entry)

    def judge(
        self, entry: Entry, answer: Answer, outcome: Outcome, keys: Sequence[Key]
    ) -> tuple[float, bool]:
        """Log the answer, and give its p-value and whether it is found among these keys."""
        text, key = answer.evidence, entry.treatment.key
        keys = list(keys) or [key]
        p_value = detect(text, key, tags=False).p_value
        is_plain = p_value * len(keys) * _MARGIN < self._fpr
        detectable = is_plain or judge(text, keys, fpr=self._fpr, tags=False).watermarked
        if self.log:
            self.log.record(entry, text, answer.tokens, detectable, outcome)
        return p_value, detectable
