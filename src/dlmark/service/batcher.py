"""Judging the small requests that arrive together as one batch, which halves their cost."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Executor
from itertools import islice

from dlmark.documents import Document, Problem
from dlmark.documents.judging import Judged

Documents = list[Document | Problem]


class Batcher:
    """No request waits for company: a batch is whatever came while the last one was judged."""

    def __init__(self, judge: Callable[[Documents], list[Judged]], executor: Executor) -> None:
        self._judge, self._executor = judge, executor
        self._waiting: list[tuple[Documents, asyncio.Future[list[Judged]]]] = []
        self._draining: asyncio.Task[None] | None = None

    async def judge(self, documents: Documents) -> list[Judged]:
        answer: asyncio.Future[list[Judged]] = asyncio.get_running_loop().create_future()
        self._waiting.append((documents, answer))
        if self._draining is None or self._draining.done():
            self._draining = asyncio.create_task(self._drain())
        return await answer

    async def _drain(self) -> None:
        while self._waiting:
            batch, self._waiting = self._waiting, []
            together = [document for documents, _ in batch for document in documents]
            try:
                results = iter(
                    await asyncio.wrap_future(self._executor.submit(self._judge, together))
                )
            except Exception as error:  # or these requests would wait for ever
                for _, answer in batch:
                    if not answer.cancelled():
                        answer.set_exception(error)
                continue
            for documents, answer in batch:
                own = list(islice(results, len(documents)))
                if not answer.cancelled():
                    answer.set_result(own)
