"""Writing marked text, in dlmark's own format."""

import json
import secrets
from collections.abc import AsyncIterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from fastapi import APIRouter, Response
from fastapi.responses import StreamingResponse
from pydantic import ConfigDict, Field

from dlmark.errors import InputError
from dlmark.service.access import Caller
from dlmark.service.refusals import Refusal
from dlmark.service.schemas import Bounded, Text, Watermarking, example
from dlmark.service.state import Service, TheCaller, TheService
from dlmark.service.streams import Stream
from dlmark.service.tokens import Role, Token
from dlmark.service.writing.messages import Brief, Ending, Origin

if TYPE_CHECKING:
    from dlmark.service.writing.outputs import Writing
    from dlmark.service.writing.writer import Writer

router = APIRouter()


class GenerateRequest(Bounded):
    model_config = example(prompt="Describe a harbour.", length=64) | ConfigDict(extra="forbid")

    prompt: Text = Field(max_length=100_000)
    length: int = Field(128, ge=1)
    tag: int | None = None
    watermarking: Watermarking = True


@router.post("/v1/generate", response_class=StreamingResponse)
async def generate_text(body: GenerateRequest, service: TheService, caller: TheCaller) -> Response:
    """Write marked text, as JSON Lines: each `draft`, then the `text`. Needs a token."""
    brief = Brief([body.prompt], {"length": body.length}, streams=True, drafts=True)
    brief = replace(brief, tag=body.tag, watermarking=body.watermarking)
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
    writer, token = writer_for(service, caller), caller.require(Role.GENERATE, "generating")
    tag = _tag_for(token, brief.tag, writer.marking.key.engine.tags if writer.marking else 0)
    try:
        terms = token.terms.asking(brief.watermarking, Role.UNMARKED in token.roles)
    except InputError as error:
        raise Refusal(403, f"{error}, which this token lacks", "watermarking") from None
    origin = Origin(
        prefix + secrets.token_hex(12), token.label, caller.account, service.config.keys
    )
    quota = service.access.quota(caller, Role.GENERATE)
    with quota.spending(caller.account, len(brief.prompts) * brief.n):
        return await writer.start(replace(brief, tag=tag, terms=terms, origin=origin))


def _tag_for(token: Token, asked: int | None, count: int) -> int | None:
    """Only tags that the file gives to its name, so that no later name inherits its texts."""
    if token.tag is not None or asked is None:
        return token.tag
    if asked in token.tags:
        return asked
    if asked not in range(count):
        raise Refusal(422, f"tag {asked} is none of the {count:,} that the key has", "tag")
    advice = "the operator names those that it may in the token file, as in tags=0-99"
    raise Refusal(403, f"tag {asked} is not for this token to ask for; {advice}", "tag")


def about_mark(ending: Ending, caller: Caller) -> dict[str, Any]:
    about = {**ending.treatment, "detectable": ending.detectable, "exact": ending.exact}
    scores = {"p_value": ending.p_value, "pushed": ending.pushed}
    return about | scores if caller.sees_scores else about
