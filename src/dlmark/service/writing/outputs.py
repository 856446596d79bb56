"""The outputs of one request: jobs in the engine's thread, and updates in the event loop."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

import torch

from dlmark.decoding.sequence import Sequence
from dlmark.decoding.serving import Treatment
from dlmark.generation.answer_log import Entry, Outcome
from dlmark.generation.generate import Progress
from dlmark.models.base import Model
from dlmark.service.metrics import Metrics
from dlmark.service.refusals import Refusal
from dlmark.service.writing.answers import Answer
from dlmark.service.writing.engine import Engine, Job
from dlmark.service.writing.messages import Brief, Ending, Reason, Update
from dlmark.service.writing.records import Records
from dlmark.service.writing.text import SettledText

_Send = Callable[[Update | Refusal], None]


class Writing:
    def __init__(self, brief: Brief, model: Model, engine: Engine, records: Records) -> None:
        self._brief, self._model = brief, model
        self._engine, self._records, self._loop = engine, records, asyncio.get_running_loop()
        self._events: asyncio.Queue[Update | Refusal] = asyncio.Queue()
        self._unfinished: dict[int, Answer] = {}
        self._entries: list[Entry] = []
        self.jobs: list[Job] = []
        self.id, self.prompt_tokens = brief.origin.id, 0

    def add(
        self,
        prompt: list[int],
        sequence: Sequence,
        treatment: Treatment,
        text: SettledText,
        answer: Answer,
    ) -> None:
        brief, decode = self._brief, self._model.vocabulary.tokenizer.decode
        given = partial(decode, prompt, skip_special_tokens=False)
        entry = Entry(self.id, len(self.jobs), brief.origin.caller, treatment, brief.user, given)
        self._entries.append(entry)
        self._unfinished[len(self.jobs)] = answer
        loop, events = self._loop, self._events  # no cycle, so a job's memory is freed at once

        def send(event: Update | Refusal) -> None:
            with suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(events.put_nowait, event)

        model, metrics = self._model if self._brief.drafts else None, self._records.metrics
        self.jobs.append(_Output(len(self.jobs), sequence, text, model, metrics, send))

    def abandon(self, outcome: Outcome = "abandoned") -> None:
        """Free the places of all outputs that are not done."""
        self._engine.abandon(self.jobs)
        while self._records.log and self._unfinished:
            self._judge(next(iter(self._unfinished)), outcome)

    async def updates(self) -> AsyncIterator[Update]:
        """Until every output has had its ending. It raises a `Refusal` if one fails."""
        if self._brief.streams and self._records.log:
            await asyncio.to_thread(self._records.begin, self._entries)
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
        entry = self._entries[update.index]
        about = entry.treatment.to_dict()
        ending = replace(ending, treatment=about, p_value=p_value, detectable=detectable)
        self._records.metrics.count_output(entry, ending)
        return replace(update, delta=delta, ending=ending)

    def _judge(self, index: int, outcome: Outcome) -> asyncio.Future[tuple[float, bool]]:
        """Once for each output, which it also logs, whether or not anybody waits for it."""
        work = partial(self._records.judge, self._entries[index], self._unfinished.pop(index))
        # Not in the engine's thread, where it would hold up the batch.
        return self._loop.run_in_executor(None, work, outcome, self._brief.origin.keys)


class _Output(Job):
    """With a `model` to decode them, it sends a draft at each step."""

    def __init__(
        self,
        index: int,
        sequence: Sequence,
        text: SettledText,
        model: Model | None,
        metrics: Metrics,
        send: _Send,
    ) -> None:
        super().__init__(sequence)
        self._index, self._text, self._model = index, text, model
        self._metrics, self._send = metrics, send

    def advance(self) -> bool:
        sequence, text, had_text = self.sequence, self._text, bool(self._text.text)
        is_last = sequence.turn is None
        delta = text.add(sequence.settled[text.tokens :].tolist(), is_last=is_last)
        if delta and not had_text:
            self._metrics.first_text_seconds.observe(time.monotonic() - self.arrived)
        ending = self._ending() if is_last or text.stopped else None
        draft = None
        if self._model:
            draft = Progress(0, self._model, torch.from_numpy(sequence.output)[None]).draft()
        if delta or ending or self._model:
            self._send(Update(self._index, delta, text.tokens, draft, ending))
        return ending is not None

    def fail(self, refusal: Refusal) -> None:
        self._send(refusal)

    def _ending(self) -> Ending:
        self.is_over = True
        self._metrics.output_seconds.observe(time.monotonic() - self.arrived)
        text, mark = self._text, self.sequence.mark
        reason: Reason = "stop" if text.stopped or self.sequence.ended else "length"
        exact, pushed = (mark.plan.exact, mark.tally.pushed) if mark else (True, 0)
        return Ending(reason, text.text, text.tokens, exact, pushed)
