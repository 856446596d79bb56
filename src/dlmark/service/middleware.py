"""What every request passes through: limits on its body and on refusals, and the metrics."""

import asyncio
import time
from collections import Counter

from fastapi import HTTPException
from limits import RateLimitItemPerMinute, storage, strategies
from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from dlmark.service.config import Limits
from dlmark.service.metrics import Metrics
from dlmark.service.refusals import response_to
from dlmark.service.tokens import digest

_HEADERS = [(b"cache-control", b"no-store"), (b"x-content-type-options", b"nosniff")]
_CLOSE = {"Connection": "close"}
_SILENT_SECONDS = 10
_SMALL_BYTES = 2**16  # always let in, so that large uploads cannot shut out a pasted text
# A refusal spends no quota, but takes the event loop's time. So a caller who collects many gets
# each further one late, which slows a client that retries at once.
_REFUSALS, _BYTES_A_REFUSAL = RateLimitItemPerMinute(100), 2**14
_SECONDS_LATE = 1


class Gate:
    def __init__(self, app: ASGIApp, limits: Limits, metrics: Metrics) -> None:
        self._app, self._metrics, self._seconds = app, metrics, limits.upload_seconds
        self._most_bytes = int(limits.body_megabytes * 2**20)
        self._room = max(self._most_bytes, int(limits.uploads_megabytes * 2**20))
        self._share = max(self._most_bytes, self._room // 2)  # of one caller
        self._held: Counter[str] = Counter()
        self._refusals = strategies.FixedWindowRateLimiter(storage.MemoryStorage())
        self._refusal = f"the body is larger than the limit of {self._most_bytes:,} bytes"

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        started, status, received, is_whole = time.perf_counter(), 500, 0, False
        headers = Headers(scope=scope)
        sender = digest(headers.get("authorization") or str((scope.get("client") or [""])[0]))

        async def counted_receive() -> Message:  # a chunked body does not state its size
            nonlocal received, is_whole
            if is_whole:  # a route that streams its answer waits here for the caller to leave
                return await receive()
            message = await self._in_time(receive, started)
            is_whole = not message.get("more_body")
            received += (size := len(message.get("body", b"")))
            self._room -= size
            self._held[sender] += size
            if received > self._most_bytes:
                raise HTTPException(413, self._refusal)
            if (self._room < 0 or self._held[sender] > self._share) and received > _SMALL_BYTES:
                retry = {"Retry-After": "5", **_CLOSE}
                raise HTTPException(503, "too many uploads are under way; try again soon", retry)
            return message

        async def noted_send(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                if status in (400, 422, 429) and self._is_one_too_many(sender, received):
                    await asyncio.sleep(_SECONDS_LATE)
                message["headers"] = [*message.get("headers", ()), *_HEADERS]
            await send(message)

        is_too_large = int(headers.get("content-length", 0)) > self._most_bytes
        app = self._app
        if is_too_large:
            app = response_to(HTTPException(413, self._refusal), scope["path"])
        try:
            await app(scope, counted_receive, noted_send)
        except ClientDisconnect:  # nobody is left to answer, and it is no fault of ours
            status = 499
        finally:
            self._room += received
            self._held -= Counter({sender: received})  # which drops a sender with none
            # The route's pattern and never the path, which a caller chooses.
            route = getattr(scope.get("route"), "path", "other")
            self._metrics.requests.labels(route, status).inc()
            self._metrics.seconds.labels(route).observe(time.perf_counter() - started)

    def _is_one_too_many(self, sender: str, size: int) -> bool:
        """A large body counts as several, but no single one is enough."""
        cost = min(1 + size // _BYTES_A_REFUSAL, _REFUSALS.amount // 5)
        return not self._refusals.hit(_REFUSALS, sender, cost=cost)

    async def _in_time(self, receive: Receive, started: float) -> Message:
        left = started + self._seconds - time.perf_counter()
        try:
            async with asyncio.timeout(min(left, _SILENT_SECONDS)):
                return await receive()
        except TimeoutError:
            cause = (
                f"took more than the limit of {self._seconds:g} seconds"
                if left < _SILENT_SECONDS
                else f"stalled for {_SILENT_SECONDS} seconds"
            )
            raise HTTPException(408, f"the upload {cause}", _CLOSE) from None
