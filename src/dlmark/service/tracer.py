"""Tracing for the service, in a process of its own: building an index can take minutes."""

import asyncio
import logging
from collections.abc import Sequence
from pathlib import Path

from dlmark.core.processes import Workers
from dlmark.documents import Document, Problem
from dlmark.errors import DlmarkError
from dlmark.key import Key
from dlmark.service.refusals import Refusal
from dlmark.trace.documents import Row, rows_of
from dlmark.trace.index import Index
from dlmark.trace.secrets import known_secrets

_RETRY_SECONDS = 30

_log = logging.getLogger(__name__)


class Tracer:
    def __init__(
        self, log: Path, index: Path | None, key_paths: list[Path], seconds: float
    ) -> None:
        self._log, self._index, self._key_paths, self._seconds = log, index, key_paths, seconds
        self._worker = Workers()

    def close(self) -> None:
        self._worker.close()

    async def trace(self, documents: Sequence[Document], keys: list[Key]) -> list[Row | Problem]:
        secrets = await asyncio.to_thread(known_secrets, self._key_paths, keys)
        job = self._worker.submit(rows_of, documents, Index(self._log, secrets, self._index))
        try:  # a job that has begun goes on, so a later request finds the index built
            return await asyncio.wait_for(asyncio.wrap_future(job), self._seconds)
        except TimeoutError:
            cause = "the logs are still being indexed or searched; try again soon"
            raise Refusal(503, cause, retry_after=_RETRY_SECONDS) from None
        except DlmarkError as error:
            _log.error("%s", error)
            raise Refusal(503, "the answer logs cannot be searched; the log says why") from None
