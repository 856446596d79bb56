"""Answering with outputs that are still being written, for a caller who may hang up."""

import asyncio
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING

from fastapi import Request
from fastapi.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from dlmark.service.refusals import Refusal
from dlmark.service.writing.messages import Update

if TYPE_CHECKING:
    from dlmark.service.writing.outputs import Writing


class Stream(StreamingResponse):
    def __init__(self, writing: "Writing", lines: AsyncIterator[str], media_type: str) -> None:
        # Without this header, nginx holds a stream back.
        super().__init__(lines, media_type=media_type, headers={"X-Accel-Buffering": "no"})
        self._writing = writing

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await super().__call__(scope, receive, send)
        finally:
            self._writing.abandon()


async def all_updates(writing: "Writing", request: Request) -> list[Update]:
    async def collect() -> list[Update]:
        return [update async for update in writing.updates()]

    # The body has been read, so the next message says that the caller has left.
    collecting, leaving = asyncio.create_task(collect()), asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait([collecting, leaving], return_when=asyncio.FIRST_COMPLETED)
        if not collecting.done():
            raise Refusal(499, "the caller has left")
        return collecting.result()
    finally:
        collecting.cancel()
        leaving.cancel()
        writing.abandon()
