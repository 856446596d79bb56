"""Detection under one set of keys. A rotation of keys puts a new `Judge` in this one's place."""

from typing import Any

from dlmark.documents import Document, Problem
from dlmark.documents.base import Skipped
from dlmark.documents.judging import Judged
from dlmark.receipts import Signer
from dlmark.service.access import Access, Caller
from dlmark.service.answers import Answers, Upload
from dlmark.service.config import Config
from dlmark.service.dispatch import Dispatcher
from dlmark.service.metrics import Metrics
from dlmark.service.tokens import Role


class Judge:
    def __init__(self, config: Config, signer: Signer, access: Access, metrics: Metrics) -> None:
        self.dispatcher = Dispatcher(config)
        self._answers, self._metrics = Answers(config, signer, access), metrics
        self._access = access

    def close(self) -> None:
        self.dispatcher.close()

    @property
    def healthy(self) -> bool:
        return self.dispatcher.healthy

    async def judge(
        self, caller: Caller, documents: list[Document | Problem], locate: bool
    ) -> list[Judged]:
        """By one rule, whoever asks. `locate` only insists on being shown the passages."""
        if locate and not caller.sees_passages:
            caller.require(Role.SCORES, "locate")
        texts = sum(isinstance(document, Document) for document in documents)
        with self._access.quota(caller).spending(caller.account, texts):
            return await self.dispatcher.judge(caller, documents)

    def answer(
        self, caller: Caller, result: Judged, upload: Upload | None = None
    ) -> dict[str, Any]:
        if isinstance(result, Problem):
            skipped = {"skipped": True} if isinstance(result, Skipped) else {}
            return {"source": result.source, "error": result.reason_without_flags, **skipped}
        self._metrics.texts.labels(str(result[1].watermarked).lower()).inc()
        return self._answers.of(caller, *result, upload)
