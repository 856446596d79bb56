"""What Prometheus is told."""

from bisect import bisect_right
from functools import partial

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Info, ProcessCollector

from dlmark.decoding.serving import ANSWERS_METRIC
from dlmark.generation.answer_log import Entry
from dlmark.service.writing.messages import Ending

_LENGTH_EDGES = (32, 64, 128, 256)
_LENGTHS = ("0-31", "32-63", "64-127", "128-255", "256+")
_SECONDS = (0.01, 0.03, 0.1, 0.3, 1, 2, 5, 10, 20, 40, 80, 160, 320)


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        counter = partial(Counter, namespace="dlmark", registry=registry)
        gauge = partial(Gauge, namespace="dlmark", registry=registry)
        times = partial(Histogram, namespace="dlmark", registry=registry, buckets=_SECONDS)
        self.requests = counter("requests", "Requests", ["route", "status"])
        self.seconds = Histogram(
            "dlmark_request_seconds", "Time to answer", ["route"], registry=registry
        )
        self.texts = counter("texts", "Texts judged", ["watermarked"])
        self.keys = Info(
            "dlmark_keys", "The key that marks, and all that are tried", registry=registry
        )
        self.keys_not_tried = gauge("keys_not_tried", "Keys whose tokenizer is missing")
        self.stale = gauge("reload_failed", "1 while the key or token files cannot be used")

        self._outputs = counter("outputs", "Marked outputs", ["length", "detectable", "steered"])
        self._answers = Counter(*ANSWERS_METRIC, registry=registry)
        self._tokens = counter("output_tokens", "Tokens written")
        self._pushed = counter("pushed_tokens", "Tokens that steering replaced")
        self.lost = counter("lost_outputs", "Outputs that were not finished", ["cause"])
        self.waiting = gauge("queue_depth", "Outputs that wait for a place in the batch")
        self.running = gauge("batch_size", "Outputs in the batch")
        self.queue_seconds = times("queue_seconds", "From a request to its first step")
        self.first_text_seconds = times("first_text_seconds", "From a request to its first text")
        self.output_seconds = times("output_seconds", "From a request to the end of an output")
        # A rate misses the first count of a series that did not start at 0.
        for length in _LENGTHS:
            for detectable in ("true", "false"):
                for steered in ("true", "false"):
                    self._outputs.labels(length, detectable, steered)

    def count_output(self, entry: Entry, ending: Ending) -> None:
        self._answers.labels(entry.caller, *entry.treatment.labels).inc()
        if entry.treatment.plan:  # or those that were meant to be unmarked would count as missed
            length = _LENGTHS[bisect_right(_LENGTH_EDGES, ending.tokens)]
            facts = (str(fact).lower() for fact in (ending.detectable, ending.pushed > 0))
            self._outputs.labels(length, *facts).inc()
        self._tokens.inc(ending.tokens)
        self._pushed.inc(ending.pushed)
