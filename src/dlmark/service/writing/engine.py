"""Continuous batching: one thread steps the decoder, and jobs join and leave between its steps.

One account may use all places while it is alone. Others then get their even share at once, and
`Pace` guards their time.
"""

import logging
import math
import threading
import time
from abc import ABC, abstractmethod
from collections import Counter, deque
from collections.abc import Callable

from dlmark.decoding.decoder import Decoder
from dlmark.decoding.denoiser import Denoiser
from dlmark.decoding.sequence import Sequence
from dlmark.errors import first_line
from dlmark.service.metrics import Metrics
from dlmark.service.refusals import Refusal
from dlmark.service.settings import Serving
from dlmark.service.writing.pace import Pace

_log = logging.getLogger(__name__)
_RETRY_ELSEWHERE = 5  # seconds
_LAST_STEP_SECONDS = 2
_SECONDS_BETWEEN_TRIALS = 1
# A newcomer's whole canvas is read, in a step that nobody can cut short.
_MOST_NEW_TOKENS = 4096  # of one account in one step, unless they are one output's


class Job(ABC):
    """One output. The engine's thread calls `advance`, and any thread `fail`."""

    def __init__(self, sequence: Sequence) -> None:
        self.sequence, self.arrived = sequence, time.monotonic()
        self.account, self.has_begun = "", False
        self.is_new = True  # it has had no step since it joined the batch
        self.is_over = False  # it is whole, or nobody waits for it

    @abstractmethod
    def advance(self) -> bool:
        """Take note of a step, and say whether the output is whole."""

    @abstractmethod
    def fail(self, refusal: Refusal) -> None: ...


class Engine:
    """`probe` makes a short sequence that a sound model can write. With `reads_all`, a step reads
    each whole canvas, and else mostly its block."""

    def __init__(
        self,
        denoiser: Callable[[], Denoiser],
        probe: Callable[[], Sequence],
        serving: Serving,
        metrics: Metrics,
        reads_all: bool,
    ) -> None:
        self._pace, self._reads_all = Pace(), reads_all
        self._denoiser, self._probe = denoiser, probe
        self._serving, self._metrics = serving, metrics
        self._decoder = Decoder(denoiser())
        self._waiting: deque[Job] = deque()
        self._running: dict[Job, float] = {}  # and since when
        self._last_turns: dict[str, float] = {}  # when each account last had a job admitted
        self._changed = threading.Condition()  # it guards those three
        self._closed = False
        self._step_began: float | None = None
        self._seconds_for_one = 1.0  # a running mean
        self.fault = self._try_the_model()
        metrics.waiting.set_function(lambda: len(self._waiting))
        metrics.running.set_function(lambda: len(self._running))
        self._thread = threading.Thread(target=self._run, name="decoder", daemon=True)
        self._thread.start()

    @property
    def problem(self) -> str | None:
        """Why it cannot write, if so."""
        began = self._step_began
        if not self._thread.is_alive():
            return "the decoder has stopped"
        if began is not None and time.monotonic() - began > self._serving.step_seconds:
            return "a step of the decoder has stalled"
        return self.fault and "the model fails"

    def check_room(self, account: str, jobs: int) -> None:
        """A full queue still takes an account's even share of it, so nobody can shut others out."""
        places = self._serving.batch_size + self._serving.queue_size
        if jobs > places:
            raise Refusal(422, f"n times the number of prompts may be at most {places}", "n")
        if self._closed:
            raise _shutting_down()
        with self._changed:
            held = Counter(job.account for job in (*self._running, *self._waiting))
        held[account] += jobs
        if (excess := held.total() - places) > 0 and held[account] > places // len(held):
            wait = excess * self._seconds_for_one / self._serving.batch_size
            raise Refusal(429, "the queue is full; try again soon", retry_after=math.ceil(wait))

    def submit(self, account: str, jobs: list[Job]) -> None:
        """All of them, or none."""
        with self._changed:
            self.check_room(account, len(jobs))
            for job in jobs:
                job.account = account
            self._waiting.extend(jobs)
            self._changed.notify()

    def abandon(self, jobs: list[Job]) -> None:
        """A waiting job gives up its place at once, and a running one after this step."""
        with self._changed:
            for job in jobs:
                if job in self._waiting:
                    self._waiting.remove(job)
                elif job.is_over or job not in self._running:
                    continue
                job.is_over = True
                self._metrics.lost.labels("abandoned").inc()

    def stop(self) -> None:
        """Fail all that is not done, without waiting for the step."""
        with self._changed:
            self._closed = True
            for job in (*self._running, *self._waiting):
                job.fail(_shutting_down())
            self._waiting.clear()
            self._running.clear()
            self._changed.notify()

    def close(self) -> None:
        self.stop()
        self._thread.join(_LAST_STEP_SECONDS)

    def _run(self) -> None:
        try:
            while self._step_all():
                pass
        finally:  # whatever ends this thread, nobody is left waiting for it
            self.stop()

    def _step_all(self) -> bool:
        with self._changed:
            self._changed.wait_for(
                lambda: self._closed or self._waiting or self._running,
                _SECONDS_BETWEEN_TRIALS if self.fault else None,
            )
            if self._closed:
                return False
            self._admit()
            running = list(self._running)
        sits_out = self._pace.who_sits_out(self._work_of(running))
        jobs = [job for job in running if job.account != sits_out]
        self._step_began = began = time.monotonic()
        failed = self._step(jobs, [job.sequence for job in running if job.account == sits_out])
        self._pace.note(time.monotonic() - began)
        for job in jobs:
            job.is_new = False
            if job not in failed and job.advance():
                self._leave(job)
        if len(failed) < len(jobs):
            self.fault = None
        elif failed or self.fault:  # a server that is said to fail gets no request to mend that
            self.fault = self._try_the_model()
        for job, cause in failed.items():
            _log.error("an output failed: %s", cause)
            self._metrics.lost.labels("failed").inc()
            self._leave(job)
            job.fail(Refusal(500, "the model failed on this request; the server's log says why"))
        self._step_began = None
        return True

    def _work_of(self, jobs: list[Job]) -> Counter[str]:
        """The tokens that a step reads for each account."""
        work: Counter[str] = Counter()
        for job in jobs:
            ids, block = job.sequence.ids, job.sequence.block
            work[job.account] += len(ids if self._reads_all or not block else block)
        return work

    def _admit(self) -> None:
        for job in [job for job in self._running if job.is_over]:
            self._leave(job)
        while ready := self._ready():
            held = Counter(job.account for job in self._running)
            job = min(
                ready,
                key=lambda job: (
                    held[job.account],
                    self._last_turns.get(job.account, 0),
                    job.arrived,
                ),
            )
            if len(self._running) >= self._serving.batch_size:
                [(busiest, most)] = held.most_common(1)
                if most <= held[job.account] + 1:
                    return
                self._pause(next(one for one in reversed(self._running) if one.account == busiest))
            self._waiting.remove(job)
            self._running[job] = self._last_turns[job.account] = now = time.monotonic()
            if not job.has_begun:
                self._metrics.queue_seconds.observe(now - job.arrived)
            job.has_begun = job.is_new = True
            self._decoder.add(job.sequence)

    def _ready(self) -> list[Job]:
        """Each account's next job, if it may join now."""
        new: Counter[str] = Counter()
        for job in self._running:
            new[job.account] += len(job.sequence.ids) * job.is_new
        firsts = {job.account: job for job in reversed(self._waiting)}
        return [
            job
            for account, job in firsts.items()
            if not new[account] or new[account] + len(job.sequence.ids) <= _MOST_NEW_TOKENS
        ]

    def _pause(self, job: Job) -> None:
        """It keeps its text and its mark, and loses only the model's cache."""
        self._decoder.remove(job.sequence)
        del self._running[job]
        self._waiting.appendleft(job)

    def _leave(self, job: Job) -> None:
        self._decoder.remove(job.sequence)
        with self._changed:
            if (began := self._running.pop(job, None)) is not None:
                self._seconds_for_one += 0.1 * (time.monotonic() - began - self._seconds_for_one)

    def _step(self, jobs: list[Job], resting: list[Sequence]) -> dict[Job, str]:
        """The jobs that failed, and why."""
        try:
            self._decoder.step(resting)
            return {job: str(job.sequence.error) for job in jobs if job.sequence.error}
        except Exception as error:  # such as a lack of memory, which the whole batch runs into
            _log.warning("a step failed, so each output takes it alone: %s", first_line(error))
        self._decoder = Decoder(self._denoiser())  # the old one's caches may be half written
        failed = {job: cause for job in jobs if (cause := self._step_alone(job.sequence))}
        for sequence in (*resting, *(job.sequence for job in jobs)):
            self._decoder.add(sequence)
        return failed

    def _try_the_model(self) -> str | None:
        return self._step_alone(self._probe())

    def _step_alone(self, sequence: Sequence) -> str | None:
        """The cause, if it fails."""
        decoder = Decoder(self._denoiser())
        decoder.add(sequence)
        try:
            decoder.step()
        except Exception as error:  # PyTorch and a model's own code raise anything
            return f"{type(error).__name__}: {first_line(error)}"
        return str(sequence.error) if sequence.error else None


def _shutting_down() -> Refusal:
    return Refusal(503, "the server is shutting down; try again", retry_after=_RETRY_ELSEWHERE)
