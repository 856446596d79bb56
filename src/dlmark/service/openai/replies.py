"""What all answers share, whole or as server-sent events."""

import json
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable
from typing import TYPE_CHECKING, ClassVar, Generic, TypeVar

from dlmark.service.openai.requests import Asking
from dlmark.service.refusals import Refusal, in_openais_shape
from dlmark.service.writing.messages import Ending, Json, Update

if TYPE_CHECKING:
    from dlmark.service.writing.outputs import Writing

Asked = TypeVar("Asked", bound=Asking)


class Reply(ABC, Generic[Asked]):
    prefix: ClassVar[str]  # of its id

    def __init__(
        self, body: Asked, writing: "Writing", model: str, about: Callable[[Ending], Json]
    ) -> None:
        self._body, self._about, self._read = body, about, writing.prompt_tokens
        self._head, self._created = {"id": writing.id, "model": model}, int(time.time())

    @abstractmethod
    def whole(self, endings: list[Ending]) -> Json: ...

    @abstractmethod
    def events(self, updates: AsyncIterator[Update]) -> AsyncIterator[str]: ...


class Choices(Reply[Asking]):
    whole_object: ClassVar[str]
    chunk_object: ClassVar[str]

    @abstractmethod
    def message(self, ending: Ending) -> Json: ...

    @abstractmethod
    def delta(self, text: str, is_first: bool, ending: Ending | None = None) -> Json: ...

    def whole(self, endings: list[Ending]) -> Json:
        choices = [
            self._choice(index, self.message(ending), ending)
            for index, ending in enumerate(endings)
        ]
        usage = self._usage(sum(ending.tokens for ending in endings))
        head = {**self._head, "created": self._created, "object": self.whole_object}
        return {**head, "choices": choices, "usage": usage}

    async def events(self, updates: AsyncIterator[Update]) -> AsyncIterator[str]:
        head: Json = {**self._head, "created": self._created, "object": self.chunk_object}
        if with_usage := self._body.stream_options.include_usage:
            head["usage"] = None
        begun, tokens = set(), 0
        try:
            async for update in updates:
                index, ending = update.index, update.ending
                has_news = update.delta or update.draft is not None or (ending and ending.calls)
                if has_news or index not in begun:
                    content = self.delta(update.delta, index not in begun, ending)
                    draft = {} if update.draft is None else {"draft": update.draft}
                    yield event({**head, "choices": [self._choice(index, content | draft)]})
                    begun.add(index)
                if ending:  # in a chunk of its own, since some clients read no text from it
                    tokens += ending.tokens
                    choice = self._choice(index, self.delta("", False), ending)
                    yield event({**head, "choices": [choice]})
            if with_usage:
                yield event({**head, "choices": [], "usage": self._usage(tokens)})
        except Refusal as refusal:
            yield event(in_openais_shape(refusal))
        yield "data: [DONE]\n\n"

    def _choice(self, index: int, content: Json, ending: Ending | None = None) -> Json:
        choice = {"index": index, **content, "logprobs": None, "finish_reason": None}
        if ending:
            choice |= {"finish_reason": ending.reason, "watermark": self._about(ending)}
        return choice

    def _usage(self, written: int) -> Json:
        read = self._read
        return {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}


def event(value: Json) -> str:
    return f"data: {json.dumps(value)}\n\n"
