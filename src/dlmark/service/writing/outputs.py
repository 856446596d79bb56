"""The outputs of one request: jobs in the engine's thread, and updates in the event loop."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

import torch

from dlmark.decoding.sequence import Sequence
from dlmark.detection.detector import detect, judge
from dlmark.generation.answer_log import Outcome
from dlmark.generation.generate import Progress
from dlmark.key import Key
from dlmark.service.refusals import Refusal
from dlmark.service.writing.answers import Answer
from dlmark.service.writing.engine import Job
from dlmark.service.writing.messages import Brief, Ending, Update
from dlmark.service.writing.text import SettledText

if TYPE_CHECKING:
    from dlmark.service.writing.writer import Writer

_Send = Callable[[Update | Refusal], None]
_MARGIN = 10  # more than the service's rule pays beyond the number of its keys


class Writing:
    def __init__(self, writer: "Writer", key: Key, brief: Brief) -> None:
        self._writer, self._key, self._loop = writer, key, asyncio.get_running_loop()
        self._origin, self._tag = brief.origin, brief.tag
        self._events: asyncio.Queue[Update | Refusal] = asyncio.Queue()
        self._unfinished: dict[int, Answer] = {}
        self.jobs: list[Job] = []
        self.id, self.prompt_tokens = brief.origin.id, 0

    def add(self, sequence: Sequence, text: SettledText, answer: Answer, drafts: bool) -> None:
        self._unfinished[len(self.jobs)] = answer
        loop, events = self._loop, self._events  # no cycle, so a job's memory is freed at once

        def send(event: Update | Refusal) -> None:
            with suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(events.put_nowait, event)

        self.jobs.append(_Output(len(self.jobs), sequence, text, drafts, self._writer, send))

    def abandon(self, outcome: Outcome = "abandoned") -> None:
        """Free the places of all outputs that are not done."""
        self._writer.engine.abandon(self.jobs)
        while self._writer.log and self._unfinished:
            self._judge(next(iter(self._unfinished)), outcome)

    async def updates(self) -> AsyncIterator[Update]:
        """Until every output has had its ending. It raises a `Refusal` if one fails."""
        try:
            while self._unfinished:
                if isinstance(event := await self._events.get(), Refusal):
                    raise event
                yield await self._read(event)
        except Refusal:
            self.abandon("failed")
            raise

    async def _read(self, update: Update) -> Update:
        answer = self._unfinished[update.index]
        answer.tokens = update.tokens
        if update.ending is None:
            return replace(update, delta=answer.add(update.delta))
        delta, ending = await answer.end(update.delta, update.ending)
        p_value, detectable = await asyncio.shield(self._judge(update.index, ending.reason))
        self._writer.metrics.count_output(ending.tokens, detectable, ending.pushed)
        ending = replace(ending, key_id=self._key.id, p_value=p_value, detectable=detectable)
        return replace(update, delta=delta, ending=ending)

    def _judge(self, index: int, outcome: Outcome) -> asyncio.Future[tuple[float, bool]]:
        """Once for each output, which it also logs, whether or not anybody waits for it."""
        answer, origin, fpr = self._unfinished.pop(index), self._origin, self._writer.fpr
        text, tokens, keys = answer.evidence, answer.tokens, list(origin.keys) or [self._key]

        def work() -> tuple[float, bool]:
            p_value = detect(text, self._key).p_value
            is_plain = p_value * len(keys) * _MARGIN < fpr
            detectable = is_plain or judge(text, keys, fpr=fpr).watermarked
            if log := self._writer.log:
                log.record(
                    text,
                    id=origin.id,
                    index=index,
                    caller=origin.caller,
                    key_id=self._key.id,
                    tag=self._tag,
                    tokens=tokens,
                    detectable=detectable,
                    outcome=outcome,
                )
            return p_value, detectable

        # Not in the engine's thread: under a key with many tags, it would hold up the batch.
        return self._loop.run_in_executor(None, work)


class _Output(Job):
    def __init__(
        self,
        index: int,
        sequence: Sequence,
        text: SettledText,
        drafts: bool,
        writer: "Writer",
        send: _Send,
    ) -> None:
        super().__init__(sequence)
        self._index, self._text, self._drafts = index, text, drafts
        self._model, self._metrics, self._send = writer.model, writer.metrics, send

    def advance(self) -> bool:
        sequence, text, had_text = self.sequence, self._text, bool(self._text.text)
        is_last = sequence.turn is None
        delta = text.add(sequence.settled[text.tokens :].tolist(), is_last=is_last)
        if delta and not had_text:
            self._metrics.first_text_seconds.observe(time.monotonic() - self.arrived)
        ending = self._ending() if is_last or text.stopped else None
        draft = None
        if self._drafts:
            draft = Progress(0, self._model, torch.from_numpy(sequence.output)[None]).draft()
        if delta or ending or self._drafts:
            self._send(Update(self._index, delta, text.tokens, draft, ending))
        return ending is not None

    def fail(self, refusal: Refusal) -> None:
        self._send(refusal)

    def _ending(self) -> Ending:
        self.is_over = True
        self._metrics.output_seconds.observe(time.monotonic() - self.arrived)
        text, mark = self._text, self.sequence.mark
        assert mark
        pushed = mark.tally.pushed
        is_exact = not pushed if mark.plan.has_deadline else mark.exact
        has_stopped = text.stopped or self.sequence.ended
        return Ending("stop" if has_stopped else "length", text.text, text.tokens, is_exact, pushed)
