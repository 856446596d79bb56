"""Errors as callers see them: with `detail` on our own routes, and else in OpenAI's shape."""

from collections.abc import Mapping
from typing import Any

from fastapi import HTTPException, Request, Response
from fastapi.responses import JSONResponse

from dlmark.errors import without_secrets

_OWN_ROUTES = ("/v1/detect", "/v1/trace", "/v1/generate", "/v1/session", "/v1/public-key")
_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
_CODES = {401: "invalid_api_key", 429: "rate_limit_exceeded"}


class Refusal(HTTPException):
    """It may name the parameter at fault, and a code for programs."""

    def __init__(
        self,
        status: int,
        message: str,
        param: str | None = None,
        *,
        code: str | None = None,
        retry_after: int | None = None,
    ) -> None:
        headers = None if retry_after is None else {"Retry-After": str(retry_after)}
        super().__init__(status, without_secrets(message), headers)
        self.param, self.code = param, code


def in_openais_shape(error: Any) -> dict[str, Any]:
    status = 400 if error.status_code == 422 else error.status_code
    kind = "server_error" if status >= 500 else _TYPES.get(status, "invalid_request_error")
    return {
        "error": {
            "message": error.detail,
            "type": kind,
            "param": getattr(error, "param", None),
            "code": getattr(error, "code", None) or _CODES.get(status),
        }
    }


def response_to(error: Any, path: str) -> Response:
    """`error` is an HTTPException."""
    status, headers = error.status_code, error.headers
    if not path.startswith("/v1/") or path.startswith(_OWN_ROUTES):
        return JSONResponse({"detail": error.detail}, status, headers)
    return JSONResponse(in_openais_shape(error), 400 if status == 422 else status, headers)


async def on_refusal(request: Request, error: Any) -> Response:
    return response_to(error, request.scope["path"])


async def on_fault(request: Request, _error: Exception) -> Response:
    return await on_refusal(request, Refusal(500, "the server failed; its log says why"))


async def on_invalid_request(request: Request, error: Any) -> Response:
    """FastAPI's own answer would quote the submitted text."""
    return await on_refusal(request, _explain(error.errors()[0]))


def _explain(fault: Mapping[str, Any]) -> Refusal:
    if isinstance(fault.get("input"), bytes):
        return Refusal(415, "send JSON, with the header Content-Type: application/json")
    place = [ascii(part).strip("'")[:40] for part in fault["loc"]]
    param = None if fault["type"] == "json_invalid" else ".".join(place[1:]) or None
    if fault["type"] == "extra_forbidden":
        message = f"{'.'.join(place)}: this server does not support it; leave it out"
        return Refusal(422, message, param, code="unsupported_parameter")
    return Refusal(422, f"{'.'.join(place)}: {fault['msg'].removeprefix('Value error, ')}", param)
