"""Tracing texts and files to logged answers. That names customers, so it has its own role."""

from typing import Annotated, Any

from fastapi import APIRouter, Depends, HTTPException, Request
from pydantic import BaseModel, ConfigDict, Field

from dlmark.documents import Document, Problem
from dlmark.service.access import Caller
from dlmark.service.routes.detection import RAW_BODY, FileName, Reading, read_upload
from dlmark.service.schemas import Text, example
from dlmark.service.state import Service, TheCaller, TheJudge, TheService
from dlmark.service.tokens import Role
from dlmark.service.tracer import Tracer
from dlmark.trace.documents import Row
from dlmark.trace.tracing import MOST_CHARACTERS

router = APIRouter()


class TraceRequest(BaseModel):
    model_config = example(text="The text to trace.") | ConfigDict(extra="forbid")

    text: Text = Field(max_length=MOST_CHARACTERS)


async def _tracer(service: TheService, caller: TheCaller) -> Tracer:
    caller.require(Role.TRACE, "tracing")
    if service.tracer is None:
        raise HTTPException(404, "this server was started without --answer-log or --trace-log")
    return service.tracer


TheTracer = Annotated[Tracer, Depends(_tracer)]


@router.post("/v1/trace")
async def trace_text(
    body: TraceRequest, tracer: TheTracer, service: TheService, caller: TheCaller
) -> dict[str, Any]:
    """Find the logged answers that a text came from. Needs the role `trace`."""
    [row] = await _traced([Document(0, "text", body.text)], tracer, service, caller)
    return row


@router.post("/v1/trace/file", openapi_extra=RAW_BODY)
async def trace_file(
    request: Request,
    tracer: TheTracer,
    service: TheService,
    judge: TheJudge,
    caller: TheCaller,
    name: FileName,
    reading: Reading,
) -> dict[str, Any]:
    """Likewise for each text of the file that is the request's body."""
    _, file = await read_upload(request, service, judge, caller, name, reading)
    if all(isinstance(item, Problem) for item in file.documents):
        raise HTTPException(422, "{source}: {error}".format(**_shown(file.documents[0])))
    return {"results": await _traced(file.documents, tracer, service, caller)}


async def _traced(
    items: list[Document | Problem], tracer: Tracer, service: Service, caller: Caller
) -> list[Row]:
    documents = [item for item in items if isinstance(item, Document)]
    if sum(len(document.text) for document in documents) > MOST_CHARACTERS:
        raise HTTPException(413, f"at most {MOST_CHARACTERS:,} characters are traced at a time")
    with service.access.quota(caller, Role.TRACE).spending(caller.account, len(documents)):
        rows = iter(await tracer.trace(documents, service.held.keys))
    return [_shown(next(rows) if isinstance(item, Document) else item) for item in items]


def _shown(result: Any) -> Row:
    if isinstance(result, Problem):
        return {"source": result.source, "error": result.reason_without_flags}
    return dict(result)
