"""Where detection runs, so that a large job does not hold up the small ones."""

import asyncio
import contextlib
import multiprocessing
import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from functools import partial
from typing import Any, TypeVar

from fastapi import HTTPException
from pebble import ProcessExpired, ProcessPool

from dlmark.documents import Document, Options, Problem
from dlmark.documents.judging import Judged
from dlmark.errors import TooLargeError
from dlmark.service import jobs
from dlmark.service.batcher import Batcher
from dlmark.service.config import Config

T = TypeVar("T")

# Work is characters times tries. The first is a few milliseconds, too little to hold up a batch.
_WORK_IN_BATCH, _WORK_IN_THREAD = 100_000, 20_000_000
_SMALL_CHARACTERS = 20_000
_MOST_WAITING = 16
_RETRY = {"Retry-After": "5"}


class Workers:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._tries = sum(key.engine.tries for key in config.tried)
        self._waiting = 0
        self.healthy = True  # False while even a new pool fails
        self._pool = self._new_pool()
        self._small_jobs = ThreadPoolExecutor(1)  # their own, so that no larger job is ahead
        self._batcher = Batcher(partial(jobs.judge, config=config), self._small_jobs)
        jobs.warm_up(config)

    def close(self) -> None:
        self._small_jobs.shutdown()
        _end(self._pool)

    async def read(self, data: bytes, name: str, options: Options, cells: bool) -> jobs.Contents:
        return await self._confined(jobs.read, data, name, options, cells)

    async def judge(self, documents: list[Document | Problem]) -> list[Judged]:
        # Even an empty text takes some time.
        characters = sum(200 + len(item.text) for item in documents if isinstance(item, Document))
        if characters * self._tries <= _WORK_IN_BATCH:
            return await self._batcher.judge(documents)
        if characters <= _SMALL_CHARACTERS and characters * self._tries <= _WORK_IN_THREAD:
            return await asyncio.to_thread(jobs.judge, documents, self._config)
        return await self._confined(jobs.judge, documents)

    async def _confined(self, job: Callable[..., T], *arguments: Any) -> T:
        limits = self._config.limits
        if self._waiting >= _MOST_WAITING:
            raise HTTPException(503, "too many large jobs are waiting; try again soon", _RETRY)
        self._waiting += 1
        try:
            return await self._in_a_working_pool(job, arguments)
        except TimeoutError:
            raise HTTPException(
                413, f"this takes more than the limit of {limits.job_seconds:g} seconds"
            ) from None
        except (ProcessExpired, MemoryError):
            raise HTTPException(
                413, f"this takes more than the limit of {limits.job_megabytes} MB of memory"
            ) from None
        except TooLargeError as error:
            raise HTTPException(413, str(error)) from None
        finally:
            self._waiting -= 1

    async def _in_a_working_pool(self, job: Callable[..., T], arguments: tuple[Any, ...]) -> T:
        """Pebble gives up its whole pool when a worker dies while it is idle."""
        for _ in range(2):
            pool = self._pool
            with contextlib.suppress(BrokenProcessPool):
                result: T = await self._in_pool(pool, job, arguments)
                self.healthy = True
                return result
            if self._pool is pool:
                self._pool = self._new_pool()
                threading.Thread(target=_end, args=[pool], daemon=True).start()
        self.healthy = False
        raise HTTPException(503, "the workers that read files do not start", _RETRY)

    async def _in_pool(self, pool: Any, job: Callable[..., T], arguments: tuple[Any, ...]) -> Any:
        try:
            future = pool.schedule(job, arguments, timeout=self._config.limits.job_seconds)
        except RuntimeError:
            raise BrokenProcessPool from None
        waiting = asyncio.wrap_future(future)
        try:
            while not waiting.done():
                await asyncio.wait([waiting], timeout=1)
                if not waiting.done() and not pool.active:  # it would stay in the queue for ever
                    raise BrokenProcessPool
        finally:
            waiting.cancel()
        return waiting.result()

    def _new_pool(self) -> Any:
        return ProcessPool(
            max(1, min(4, (os.cpu_count() or 2) // 2)),
            initializer=jobs.start,
            initargs=[self._config],
            context=multiprocessing.get_context("spawn"),
        )


def _end(pool: Any) -> None:
    pool.stop()
    pool.join()
