"""The routes that OpenAI's clients call."""

import time
from collections.abc import AsyncIterator
from functools import partial
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse

from dlmark.service.access import Caller
from dlmark.service.openai.chat import ChatReply, ChatRequest
from dlmark.service.openai.completions import CompletionReply, CompletionRequest
from dlmark.service.openai.replies import Reply
from dlmark.service.openai.requests import Asking
from dlmark.service.openai.responses import ResponseReply, ResponseRequest
from dlmark.service.openai.store import Shelf
from dlmark.service.refusals import Refusal
from dlmark.service.routes.generation import about_mark, start_writing, writer_for
from dlmark.service.state import Service, TheCaller, TheService
from dlmark.service.streams import Stream, all_updates
from dlmark.service.writing.messages import Update

_STARTED = int(time.time())

router = APIRouter()


@router.post("/v1/chat/completions")
async def chat(
    body: ChatRequest, request: Request, service: TheService, caller: TheCaller
) -> Response:
    """Answer a chat with marked text. Needs a token."""
    return await _answer(ChatReply, body, request, service, caller)


@router.post("/v1/completions")
async def complete(
    body: CompletionRequest, request: Request, service: TheService, caller: TheCaller
) -> Response:
    """Continue a text with marked text. Needs a token."""
    return await _answer(CompletionReply, body, request, service, caller)


@router.post("/v1/responses")
async def respond(
    body: ResponseRequest, request: Request, service: TheService, caller: TheCaller
) -> Response:
    """Answer with marked text, as the Responses API does. Needs a token."""
    shelf = _shelf(request, service, caller)
    _served_name(service, caller, body.model)
    body = body.with_recalled(shelf, int(service.config.limits.body_megabytes * 2**20))
    return await _answer(ResponseReply, body, request, service, caller, shelf=shelf)


@router.get("/v1/responses/{response_id}")
async def show_response(
    response_id: str, request: Request, service: TheService, caller: TheCaller, stream: bool = False
) -> Response:
    """A stored response, for the token that asked for it."""
    response = _shelf(request, service, caller).response(response_id)
    if stream:
        raise Refusal(422, "stream: a stored response is given only whole", "stream")
    return Response(response, media_type="application/json")


@router.delete("/v1/responses/{response_id}")
async def delete_response(
    response_id: str, request: Request, service: TheService, caller: TheCaller
) -> dict[str, Any]:
    _shelf(request, service, caller).delete(response_id)
    return {"id": response_id, "object": "response", "deleted": True}


@router.get("/v1/models")
async def list_models(service: TheService, caller: TheCaller) -> dict[str, Any]:
    """The one model of this server. Needs a token."""
    return {"object": "list", "data": [_card(_served_name(service, caller, None))]}


@router.get("/v1/models/{model:path}")
async def show_model(model: str, service: TheService, caller: TheCaller) -> dict[str, Any]:
    return _card(_served_name(service, caller, model))


async def _answer(
    kind: type[Reply[Any]],
    body: Asking,
    request: Request,
    service: Service,
    caller: Caller,
    **for_reply: Any,
) -> Response:
    name, brief = _served_name(service, caller, body.model), body.brief()
    writing = await start_writing(service, caller, brief, kind.prefix)
    reply = kind(body, writing, name, partial(about_mark, caller=caller), **for_reply)
    if body.stream and not brief.form.may_be_missed:
        return Stream(writing, reply.events(writing.updates()), "text/event-stream")
    updates = await all_updates(writing, request)
    if body.stream:  # its status had to wait for the check
        return Stream(writing, reply.events(_again(updates)), "text/event-stream")
    endings = {update.index: update.ending for update in updates if update.ending}
    return JSONResponse(reply.whole([endings[index] for index in sorted(endings)]))


async def _again(updates: list[Update]) -> AsyncIterator[Update]:
    for update in updates:
        yield update


def _shelf(request: Request, service: Service, caller: Caller) -> Shelf:
    writer_for(service, caller)
    return Shelf(request.app.state.responses, caller.account)


def _served_name(service: Service, caller: Caller, asked: str | None) -> str:
    name = writer_for(service, caller).name
    if asked not in (None, name):
        raise Refusal(404, f"the only model here is {name!r}", "model", code="model_not_found")
    return name


def _card(name: str) -> dict[str, Any]:
    return {"id": name, "object": "model", "created": _STARTED, "owned_by": "dlmark"}
