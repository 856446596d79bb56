"""About the service and the caller."""

from fastapi import APIRouter, Response
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from dlmark import __version__
from dlmark.service.schemas import Session
from dlmark.service.state import TheCaller, TheService
from dlmark.service.tokens import Role

router = APIRouter()


@router.get("/v1/session")
async def session(service: TheService, caller: TheCaller) -> Session:
    """Who the caller is, and what they may do."""
    return Session(
        signed_in=caller.token is not None,
        name=caller.token.name if caller.token else None,
        roles=[role for role in Role if caller.may(role)],
        sees_passages=caller.sees_passages,
        sees_scores=caller.sees_scores,
        can_generate=caller.may(Role.GENERATE) and service.writer is not None,
        can_trace=caller.may(Role.TRACE) and service.tracer is not None,
        limit=str(service.access.quota(caller)),
    )


@router.get("/v1/public-key", response_class=Response)
async def public_key(service: TheService) -> Response:
    """The key that verifies new receipts, in PEM form."""
    return Response(service.signer.public_pem, media_type="application/x-pem-file")


@router.get("/v1/public-keys", response_class=Response)
async def public_keys(service: TheService) -> Response:
    """That key and all before it, as one PEM file."""
    return Response(service.signer.all_public_pem, media_type="application/x-pem-file")


@router.get("/health")
async def health(service: TheService) -> Response:
    """503 if it should get no requests. `degraded` if it runs on earlier files or cannot mark."""
    failing = service.problems
    problems = [*failing, *service.shortcomings]
    status = "failing" if failing else "degraded" if problems else "ok"
    answer = {"status": status, "version": __version__, "problems": problems}
    return JSONResponse({**answer, "keys": service.held.to_dict()}, 503 if failing else 200)


@router.get("/metrics", response_class=Response)
async def prometheus(service: TheService, caller: TheCaller) -> Response:
    """For Prometheus. Needs a token."""
    caller.require(Role.METRICS, "/metrics")
    return Response(generate_latest(service.metrics.registry), media_type=CONTENT_TYPE_LATEST)
