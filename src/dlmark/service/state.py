"""The parts of a running service, and how a route asks for them."""

from collections import Counter
from collections.abc import AsyncIterator
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

from fastapi import Depends, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from dlmark.receipts import Signer
from dlmark.service.access import Access, Caller
from dlmark.service.config import Config
from dlmark.service.judge import Judge
from dlmark.service.keys import NOTHING_MARKS, HeldKeys
from dlmark.service.metrics import Metrics
from dlmark.service.tokens import Token
from dlmark.service.tracer import Tracer

if TYPE_CHECKING:
    from dlmark.service.writing.writer import Writer


class Service:
    def __init__(self, config: Config, held: HeldKeys, tokens: list[Token], signer: Signer) -> None:
        self.config, self.held, self.signer = config, held, signer
        self.access, self.metrics = Access(tokens, config.limits), Metrics()
        self.judge = Judge(config, signer, self.access, self.metrics)
        self.judge_users: Counter[Judge] = Counter()
        self.retired: list[Judge] = []  # of earlier keys, until their last requests end
        self.writer: Writer | None = None
        self.tracer: Tracer | None = None
        self.draining = False
        self.stale: list[str] = []  # what could not be read again
        self.metrics.stale.set_function(lambda: bool(self.stale))
        self._show_keys()

    def rotate(self, held: HeldKeys) -> None:
        """Slow. If it raises, nothing has changed."""
        marking = self.writer.marking_for(held) if self.writer else None
        self._judge_with(replace(self.config, keys=held.keys), self.signer)
        if self.writer:  # last, so that no text is marked before it can be detected
            self.writer.marking = marking
        self.held = held
        self._show_keys()

    def sign_with(self, signer: Signer) -> None:
        self._judge_with(self.config, signer)

    @property
    def shortcomings(self) -> list[str]:
        """What is amiss, though it should still get requests."""
        halted = [NOTHING_MARKS] if self.writer and not self.writer.marking else []
        return [*halted, *(f"the {what} could not all be read again" for what in self.stale)]

    @property
    def problems(self) -> list[str]:
        """Why it should get no requests."""
        problems = [
            "it is shutting down" if self.draining else None,
            None if self.judge.healthy else "the detection workers have stopped",
            self.writer and self.writer.engine.problem,
        ]
        return [problem for problem in problems if problem]

    def close(self) -> None:
        if self.writer:
            self.writer.close()
        if self.tracer:
            self.tracer.close()
        for judge in (*self.retired, self.judge):
            judge.close()

    def _judge_with(self, config: Config, signer: Signer) -> None:
        judge = Judge(config, signer, self.access, self.metrics)
        earlier, self.judge, self.config, self.signer = self.judge, judge, config, signer
        self.retired.append(earlier)

    def _show_keys(self) -> None:
        ids = self.held.to_dict()
        self.metrics.keys.info({"marking": ids["marking"] or "", "tried": ",".join(ids["tried"])})
        self.metrics.keys_not_tried.set(len(ids["not_tried"]))


# These are coroutines because FastAPI would send a plain function to a thread.
async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


TheService = Annotated[Service, Depends(_service)]
_Credentials = Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]


async def _caller(request: Request, service: TheService, credentials: _Credentials) -> Caller:
    return service.access.identify(
        credentials.credentials if credentials else None,
        request.client.host if request.client else "",
    )


async def _judge(service: TheService) -> AsyncIterator[Judge]:
    judge = service.judge
    service.judge_users[judge] += 1
    try:
        yield judge
    finally:
        service.judge_users[judge] -= 1


TheCaller = Annotated[Caller, Depends(_caller)]
TheJudge = Annotated[Judge, Depends(_judge)]
