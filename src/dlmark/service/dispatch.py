"""Where detection runs, so that neither a large job nor a busy caller holds up the others."""

import asyncio
import logging
import os
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, TypeVar

from dlmark.core.processes import LimitError, WorkerError, Workers
from dlmark.documents import Document, Options, Problem
from dlmark.documents.judging import Judged
from dlmark.errors import TooLargeError
from dlmark.service import jobs
from dlmark.service.access import Caller
from dlmark.service.batcher import Batcher
from dlmark.service.config import Config
from dlmark.service.refusals import Refusal
from dlmark.service.shares import Shares

T = TypeVar("T")

_log = logging.getLogger(__name__)
# Work is characters times tries. The first is a few milliseconds, too little to hold up a batch.
_WORK_IN_BATCH, _WORK_IN_THREAD = 100_000, 20_000_000
_SMALL_CHARACTERS = 20_000
_MOST_OF_A_CALLER, _MOST_OF_ALL = 16, 64  # large jobs
_RETRY_SECONDS = 5


class Dispatcher:
    def __init__(self, config: Config) -> None:
        self._config, limits = config, config.limits
        self._tries = sum(key.engine.tries for key in config.tried)
        self._tags = sum(key.engine.tags for key in config.tried)
        self.healthy = True  # False while no worker starts
        count = max(1, min(4, (os.cpu_count() or 2) // 2))
        self._workers = Workers(
            count + 1,  # so one is always left for a second caller
            seconds=limits.job_seconds,
            megabytes=limits.job_megabytes,
            start=partial(jobs.start, config),
        )
        self._in_workers, self._in_threads = Shares(count), Shares(1)
        self._large_jobs: Counter[str] = Counter()
        self._small_jobs = ThreadPoolExecutor(1)  # their own, so that no larger job is ahead
        self._batchers = {
            tags: Batcher(partial(jobs.judge, tags=tags, config=config), self._small_jobs)
            for tags in (False, True)
        }
        jobs.warm_up(config)

    def close(self) -> None:
        self._small_jobs.shutdown()
        self._workers.close()

    async def read(
        self, caller: Caller, data: bytes, name: str, options: Options, cells: bool
    ) -> jobs.Contents:
        return await self._confined(caller.account, jobs.read, data, name, options, cells)

    async def judge(self, caller: Caller, documents: list[Document | Problem]) -> list[Judged]:
        """Reading a tag tries every one, so it is done only for a caller who is shown it."""
        # Even an empty text takes some time.
        characters = sum(200 + len(item.text) for item in documents if isinstance(item, Document))
        tags = caller.sees_scores
        work = characters * (self._tries + tags * self._tags)
        if work <= _WORK_IN_BATCH:
            return await self._batchers[tags].judge(documents)
        if characters <= _SMALL_CHARACTERS and work <= _WORK_IN_THREAD:
            async with self._in_threads.of(caller.account):
                return await asyncio.to_thread(jobs.judge, documents, tags, self._config)
        return await self._confined(caller.account, jobs.judge, documents, tags)

    async def _confined(self, account: str, job: Callable[..., T], *arguments: Any) -> T:
        if self._large_jobs[account] >= _MOST_OF_A_CALLER:
            raise _try_again(429, "too many of your large jobs are waiting")
        if self._large_jobs.total() >= _MOST_OF_ALL:
            raise _try_again(503, "too many large jobs are waiting")
        self._large_jobs[account] += 1
        try:
            async with self._in_workers.of(account):
                result = await asyncio.wrap_future(self._workers.submit(job, *arguments))
        except LimitError as error:
            raise Refusal(413, f"this {error}") from None
        except TooLargeError as error:
            raise Refusal(413, str(error)) from None
        except WorkerError as error:
            _log.error("%s", error)
            self.healthy = False
            raise _try_again(503, "the workers that read files do not start") from None
        finally:
            self._large_jobs -= Counter([account])  # which drops an account with none
        self.healthy = True
        return result


def _try_again(status: int, cause: str) -> Refusal:
    return Refusal(status, f"{cause}; try again soon", retry_after=_RETRY_SECONDS)
