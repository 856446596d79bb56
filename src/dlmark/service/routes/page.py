"""The web page."""

from fastapi import APIRouter, Response
from fastapi.responses import HTMLResponse

from dlmark.detection.result import BURIED
from dlmark.documents.pages import template
from dlmark.service.state import TheService

_POLICY = (
    "default-src 'self'; img-src data:; frame-ancestors 'none'; form-action 'none'; base-uri 'none'"
)
_SCRIPTS = ("service.js", "service.results.js", "service.checks.js", "service.session.js")

router = APIRouter(include_in_schema=False)


@router.get("/")
async def index(service: TheService) -> Response:
    config = service.config
    page = template("service.html").render(
        one_in=f"{round(1 / config.fpr):,}", limits=config.limits, buried=BURIED
    )
    return HTMLResponse(page, headers={"Content-Security-Policy": _POLICY})


@router.get("/page.js")
async def page_script() -> Response:
    return Response(
        "\n".join(template(name).render() for name in _SCRIPTS), media_type="text/javascript"
    )


@router.get("/writing.js")
async def writing_script() -> Response:
    return Response(template("writing.js").render(), media_type="text/javascript")


@router.get("/trace.js")
async def trace_script() -> Response:
    return Response(template("trace.js").render(), media_type="text/javascript")


@router.get("/page.css")
async def page_style() -> Response:
    return Response(template("service.css").render(), media_type="text/css")
