"""Writing marked text, in dlmark's own format."""

import json
import secrets
from collections.abc import AsyncIterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from fastapi import APIRouter, Response
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, ConfigDict, Field

from dlmark.service.access import Caller
from dlmark.service.refusals import Refusal
from dlmark.service.schemas import Text
from dlmark.service.state import Service, TheCaller, TheService
from dlmark.service.streams import Stream
from dlmark.service.tokens import Role
from dlmark.service.writing.messages import Brief, Ending, Origin

if TYPE_CHECKING:
    from dlmark.service.writing.outputs import Writing
    from dlmark.service.writing.writer import Writer

router = APIRouter()


class GenerateRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    prompt: Text = Field(max_length=100_000)
    length: int = Field(128, ge=1)
    tag: int | None = None


@router.post("/v1/generate", response_class=StreamingResponse)
async def generate_text(body: GenerateRequest, service: TheService, caller: TheCaller) -> Response:
    """Write marked text, as JSON Lines: each `draft`, then the `text`. Needs a token."""
    brief = Brief([body.prompt], {"length": body.length}, tag=body.tag, drafts=True)
    writing = await start_writing(service, caller, brief, "gen-")

    async def lines() -> AsyncIterator[str]:
        try:
            async for update in writing.updates():
                yield json.dumps({"draft": update.draft}) + "\n"
                if ending := update.ending:
                    yield json.dumps({"text": ending.text, **about_mark(ending, caller)}) + "\n"
        except Refusal as refusal:
            yield json.dumps({"error": refusal.detail}) + "\n"

    return Stream(writing, lines(), "application/x-ndjson")


def writer_for(service: Service, caller: Caller) -> "Writer":
    caller.require(Role.GENERATE, "generating")
    if service.writer is None:
        raise Refusal(404, "this server was started without --model", code="model_not_found")
    return service.writer


async def start_writing(service: Service, caller: Caller, brief: Brief, prefix: str) -> "Writing":
    """`prefix` begins the request's id."""
    writer, tag = writer_for(service, caller), service.access.tag_for(caller, brief.tag)
    token = caller.require(Role.GENERATE, "generating")
    name = token.name or token.digest[:12]
    origin = Origin(prefix + secrets.token_hex(12), name, caller.account, service.config.keys)
    quota = service.access.quota(caller, Role.GENERATE)
    with quota.spending(caller.account, len(brief.prompts) * brief.n):
        return await writer.start(replace(brief, tag=tag, origin=origin))


def about_mark(ending: Ending, caller: Caller) -> dict[str, Any]:
    about = {"key_id": ending.key_id, "detectable": ending.detectable, "exact": ending.exact}
    scores = {"p_value": ending.p_value, "pushed": ending.pushed}
    return about | scores if caller.sees_scores else about
