"""Judging texts and files."""

import asyncio
import hashlib
from typing import Annotated, Any

from fastapi import APIRouter, Depends, HTTPException, Query, Request
from fastapi.responses import JSONResponse
from pydantic import StringConstraints

from dlmark.documents import Document, Options, Problem
from dlmark.documents.base import safe
from dlmark.documents.judging import Judged
from dlmark.documents.summary import Summary, sentences
from dlmark.errors import InputError
from dlmark.service.access import Caller
from dlmark.service.answers import Upload
from dlmark.service.jobs import Contents
from dlmark.service.judge import Judge
from dlmark.service.schemas import BatchRequest, DetectRequest, Result, Results
from dlmark.service.state import Service, TheCaller, TheJudge, TheService

RAW_BODY = {
    "requestBody": {
        "required": True,
        "content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}},
    }
}
_Name = Annotated[str, StringConstraints(max_length=2000)]
FileName = Annotated[
    str, Query(max_length=255, description="Its suffix gives the format.", examples=["a.txt"])
]

router = APIRouter()


async def _reading(
    field: Annotated[_Name | None, Query(description="The one column, such as meta.body.")] = None,
    id_field: Annotated[_Name | None, Query(description="The column that names a row.")] = None,
    encoding: Annotated[_Name | None, Query(description="Told from the file if not given.")] = None,
) -> Options:
    try:
        return Options(field, id_field, encoding=encoding)
    except InputError as error:
        raise HTTPException(422, str(error)) from None


Reading = Annotated[Options, Depends(_reading)]


@router.post("/v1/detect", response_model=Result, response_model_exclude_unset=True)
async def detect_text(body: DetectRequest, judge: TheJudge, caller: TheCaller) -> Any:
    """Judge one text."""
    [result] = await judge.judge(caller, [Document(0, "text", body.text)], body.locate)
    if isinstance(result, Problem):
        raise HTTPException(413, result.reason)
    return judge.answer(caller, result)


@router.post("/v1/detect/batch", response_model=Results, response_model_exclude_unset=True)
async def detect_batch(body: BatchRequest, judge: TheJudge, caller: TheCaller) -> Any:
    """Judge many texts. Each counts against the rate limit."""
    documents: list[Document | Problem] = [
        Document(index, f"text {index}", text) for index, text in enumerate(body.texts)
    ]
    results = await judge.judge(caller, documents, body.locate)
    return {"results": [judge.answer(caller, result) for result in results]}


@router.post(
    "/v1/detect/file",
    response_model=Results,
    response_model_exclude_unset=True,
    openapi_extra=RAW_BODY,
)
async def detect_file(
    request: Request,
    service: TheService,
    judge: TheJudge,
    caller: TheCaller,
    name: FileName,
    reading: Reading,
    locate: bool = False,
    cells: Annotated[bool, Query(description="Give each row's short cells, to name it.")] = False,
) -> Any:
    """Judge the file that is the request's body. Each cell of prose counts as a text."""
    data, file = await read_upload(request, service, judge, caller, name, reading, cells)
    problems = [item for item in file.documents if isinstance(item, Problem)]
    if len(problems) == len(file.documents):
        detail = f"{problems[0].source}: {problems[0].reason_without_flags}"
        return JSONResponse({"detail": detail, **file.table}, 422)
    upload = Upload(safe(name), hashlib.sha256(data).hexdigest(), reading.encoding)
    results = await judge.judge(caller, file.documents, locate)
    return {
        "results": [
            {**labels, **judge.answer(caller, result, upload)}
            for labels, result in zip(file.labels, results, strict=True)
        ],
        "summary": await asyncio.to_thread(_summary, results, service.config.fpr),
        **file.table,
    }


async def read_upload(
    request: Request,
    service: Service,
    judge: Judge,
    caller: Caller,
    name: str,
    reading: Options,
    cells: bool = False,
) -> tuple[bytes, Contents]:
    # A form parser would spool the upload to disk.
    if request.headers.get("content-type", "").startswith("multipart/"):
        raise HTTPException(415, "send the file as the body itself, as curl --data-binary does")
    if not (data := await request.body()):
        raise HTTPException(422, "the file is empty")
    with service.access.quota(caller).uploading(caller.account):
        return data, await judge.dispatcher.read(caller, data, name, reading, cells)


def _summary(results: list[Judged], fpr: float) -> dict[str, Any]:
    summary = Summary(fpr)
    for result in results:
        summary.add(result)
    counts = summary.to_dict()
    return {**counts, "in_words": sentences(counts)}
