"""The routers, joined into one application."""

from fastapi import FastAPI
from fastapi.exceptions import RequestValidationError
from fastapi.middleware.cors import CORSMiddleware
from fastapi_offline import FastAPIOffline
from starlette.exceptions import HTTPException

from dlmark import __version__
from dlmark.service import refusals
from dlmark.service.middleware import Gate
from dlmark.service.openai.store import Store
from dlmark.service.routes import detection, generation, meta, openai, page, trace
from dlmark.service.state import Service


def create_app(service: Service) -> FastAPI:
    app: FastAPI = FastAPIOffline(
        title="dlmark",
        version=__version__,
        redoc_url=None,
        swagger_ui_parameters={"validatorUrl": None},
    )
    app.state.service = service
    if service.writer:
        app.state.responses = Store(service.writer.serving.store_megabytes)
    app.add_middleware(Gate, limits=service.config.limits, metrics=service.metrics)
    if origins := service.config.origins:  # outside the gate, so that a page can read its refusals
        app.add_middleware(
            CORSMiddleware,
            allow_origins=origins,
            allow_methods=["GET", "POST", "DELETE"],
            allow_headers=["*"],
            expose_headers=["Retry-After"],
        )
    app.add_exception_handler(RequestValidationError, refusals.on_invalid_request)
    app.add_exception_handler(HTTPException, refusals.on_refusal)
    app.add_exception_handler(Exception, refusals.on_fault)
    for part in (detection, trace, generation, openai, meta, page):
        app.include_router(part.router)
    return app
