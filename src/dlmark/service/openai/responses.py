"""/v1/responses"""

import json
from collections.abc import AsyncIterator, Iterator
from itertools import count
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, WrapValidator, model_validator

from dlmark.service.openai.conversations import (
    Arguments,
    Choice,
    Content,
    Conversing,
    Effort,
    Function,
    Schema,
    choice_or,
    earlier_call,
    turn,
)
from dlmark.service.openai.replies import Reply, event
from dlmark.service.openai.requests import Body
from dlmark.service.openai.store import Shelf
from dlmark.service.refusals import Refusal, in_openais_shape
from dlmark.service.schemas import Text, example
from dlmark.service.writing.messages import Brief, Call, Ending, Json, Update

_MOST_ITEMS = 4096


class _Item(Body):
    labels: ClassVar = ("id", "status", "phase", "parsed_arguments")


class MessageItem(_Item):
    type: Literal["message"] = "message"
    role: Literal["system", "developer", "user", "assistant"]
    content: Content


class CallItem(_Item):
    type: Literal["function_call"]
    call_id: Text
    name: Text
    arguments: Arguments


class ResultItem(_Item):
    type: Literal["function_call_output"]
    call_id: Text
    name: Text | None = None
    output: Content


class Reference(Body):
    type: Literal["item_reference"]
    id: Text


def _as_item(value: Any) -> Any:
    """So that an error names the field, and not a member of the union."""
    match value.get("type") if isinstance(value, dict) else None:
        case "function_call":
            return CallItem.model_validate(value)
        case "function_call_output":
            return ResultItem.model_validate(value)
        case "item_reference":
            return Reference.model_validate(value)
        case "reasoning":  # another model's, from earlier in the conversation
            return None
    return MessageItem.model_validate(value)


def _as_items(value: Any) -> Any:
    return [{"role": "user", "content": value}] if isinstance(value, str) else value


Item = Annotated[
    MessageItem | CallItem | ResultItem | Reference | None,
    WrapValidator(lambda value, _: _as_item(value)),
]


class FunctionTool(Function):
    type: Literal["function"]

    @model_validator(mode="before")
    @classmethod
    def _is_a_function(cls, fields: Any) -> Any:
        if isinstance(fields, dict) and fields.get("type") != "function":
            raise ValueError("this server has no tools of its own; the type must be function")
        return fields


class TextFormat(Schema):
    type: Literal["text", "json_object", "json_schema"] = "text"

    @model_validator(mode="after")
    def _has_its_schema(self) -> Self:
        if (self.type == "json_schema") != ("content" in self.model_fields_set):
            raise ValueError("the type json_schema goes with a schema")
        return self


class TextOptions(Body):
    format: TextFormat = TextFormat()


class Reasoning(Body):
    labels: ClassVar = ("summary", "generate_summary")  # there is nothing to sum up
    asks_nothing: ClassVar = {"context": ["auto"], "mode": ["standard"]}

    effort: Effort | None = None


class ResponseRequest(Conversing):
    model_config = example(input="Describe a harbour.", max_output_tokens=64)

    input: Annotated[
        list[Item],
        Field(min_length=1, max_length=_MOST_ITEMS),
        BeforeValidator(_as_items, json_schema_input_type=str | list[Item]),
    ]
    instructions: Text | None = None
    max_output_tokens: int | None = Field(None, ge=1)
    n: Literal[1] = 1
    tools: list[FunctionTool] = Field([], max_length=128)
    tool_choice: Annotated[Choice | FunctionTool, choice_or(FunctionTool)] = "auto"
    text: TextOptions = TextOptions()
    reasoning: Reasoning = Reasoning()
    store: bool = True
    previous_response_id: Text | None = None

    def with_recalled(self, shelf: Shelf, most_bytes: int) -> Self:
        """With the items that it refers to, if it could have held them itself."""
        earlier = self.previous_response_id
        parts: list[Item | bytes] = (
            [shelf.items(earlier, "previous_response_id")] if earlier else []
        )
        parts += (
            shelf.items(one.id, "input") if isinstance(one, Reference) else one
            for one in self.input
        )
        size = sum(len(part) for part in parts if isinstance(part, bytes))
        items: list[Any] = []
        for part in parts if size <= most_bytes else ():
            items += json.loads(part) if isinstance(part, bytes) else [part]
        if size > most_bytes or len(items) > _MOST_ITEMS:
            limits = f"{_MOST_ITEMS:,} items or {most_bytes:,} bytes"
            refusal = f"input, with all that it refers to, has more than {limits}"
            raise Refusal(422, refusal, "input", code="context_length_exceeded")
        items = [_as_item(item) if isinstance(item, dict) else item for item in items if item]
        return self.model_copy(update={"input": items})

    def brief(self) -> Brief:
        choice, asked = self.tool_choice, self.text.format
        form = self._form(
            list(self.tools),
            [choice.name] if isinstance(choice, FunctionTool) else choice,
            None if asked.type == "text" else asked,
        )
        return self._chat_brief(
            self._turns(),
            {"max_output_tokens": self.max_output_tokens},
            self.continue_final_message,
            form=form,
            effort=self.reasoning.effort,
            params={"prompt": "input", "schema": "text.format"},
        )

    def _turns(self) -> list[Json]:
        turns: list[Json] = []
        for item in self.input:
            if isinstance(item, MessageItem):
                turns.append(turn(item.role, item.content))
            elif isinstance(item, ResultItem):
                turns.append(turn("tool", item.output, tool_call_id=item.call_id, name=item.name))
            elif isinstance(item, CallItem):
                if not turns or turns[-1]["role"] != "assistant":
                    turns.append(turn("assistant", []))
                call = earlier_call(item.call_id, item.name, item.arguments)
                turns[-1].setdefault("tool_calls", []).append(call)
        if not turns:
            raise Refusal(422, "input has no message", "input")
        if self.instructions and turns[0]["role"] == "system":
            turns[0]["content"] = f"{self.instructions}\n\n{turns[0]['content']}"
        elif self.instructions:
            turns.insert(0, {"role": "system", "content": self.instructions})
        return turns


class ResponseReply(Reply[ResponseRequest]):
    prefix = "resp_"

    def __init__(self, *arguments: Any, shelf: Shelf) -> None:
        super().__init__(*arguments)
        self._shelf, self._stores = shelf, self._body.store and shelf.store.most > 0

    def whole(self, endings: list[Ending]) -> Json:
        [ending] = endings
        is_cut = ending.reason == "length"
        status = "incomplete" if is_cut else "completed"
        output = [self._call_item(*numbered) for numbered in enumerate(ending.calls)]
        if ending.text or not output:
            output.insert(0, self._message(status, [_part(ending.text)]))
        usage = {
            "input_tokens": self._read,
            "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
            "output_tokens": ending.tokens,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": self._read + ending.tokens,
        }
        response = self._response(status) | {
            "incomplete_details": {"reason": "max_output_tokens"} if is_cut else None,
            "output": output,
            "usage": usage,
            "watermark": self._about(ending),
        }
        if self._stores:
            self._shelf.keep(response, self._body.model_dump(include={"input"})["input"])
        return response

    async def events(self, updates: AsyncIterator[Update]) -> AsyncIterator[str]:
        numbers = count()
        async for kind, fields in self._happenings(updates):
            name = kind if kind == "error" else f"response.{kind}"
            data = event({**fields, "type": name, "sequence_number": next(numbers)})
            yield f"event: {name}\n{data}"

    async def _happenings(self, updates: AsyncIterator[Update]) -> AsyncIterator[tuple[str, Json]]:
        for kind in ("created", "in_progress"):
            yield kind, {"response": self._response("in_progress")}
        message, is_open = self._message("in_progress", []), False
        place = {"item_id": message["id"], "output_index": 0, "content_index": 0}
        try:
            async for update in updates:
                ending, draft = update.ending, update.draft
                if not is_open and (update.delta or (ending and not ending.calls)):
                    yield "output_item.added", {"output_index": 0, "item": message}
                    yield "content_part.added", {**place, "part": _part("")}
                    is_open = True
                if update.delta:
                    yield "output_text.delta", {**place, "delta": update.delta, "logprobs": []}
                if draft is not None:
                    yield "draft", {"draft": draft}
                for happening in _closing(self.whole([ending]), place) if ending else ():
                    yield happening
        except Refusal as refusal:
            error = in_openais_shape(refusal)["error"]
            yield "error", {**error, "error": error}  # clients look in either place
            failed = {"error": {"code": "server_error", "message": error["message"]}}
            yield "failed", {"response": self._response("failed") | failed}

    def _response(self, status: str) -> Json:
        body = self._body
        repeated = {"instructions", "max_output_tokens", "temperature", "top_p"}
        asked = body.text.format.model_dump(by_alias=True, exclude_unset=True)
        choice: Any = body.tool_choice
        if isinstance(choice, FunctionTool):
            choice = {"type": "function", "name": choice.name}
        return {
            **self._head,
            **body.model_dump(include={*repeated, "tools", "parallel_tool_calls"}),
            "tool_choice": choice,
            "text": {"format": {"type": "text", **asked}},  # LangChain parses a stream by it
            "object": "response",
            "created_at": self._created,
            "status": status,
            "store": self._stores,
            "previous_response_id": body.previous_response_id,
            "error": None,
            "incomplete_details": None,
            "output": [],
            "usage": None,
        }

    def _message(self, status: str, content: list[Json]) -> Json:
        head = {"id": self._head["id"].replace(self.prefix, "msg_"), "type": "message"}
        return {**head, "role": "assistant", "status": status, "content": content}

    def _call_item(self, number: int, call: Call) -> Json:
        id_ = f"{self._head['id'].replace(self.prefix, 'fc_')}_{number}"
        head = {"id": id_, "type": "function_call", "status": "completed"}
        return {**head, "call_id": call.id, "name": call.name, "arguments": call.arguments}


def _closing(response: Json, place: Json) -> Iterator[tuple[str, Json]]:
    """The events after the last delta of text."""
    for index, item in enumerate(response["output"]):
        if item["type"] == "message":
            [part] = item["content"]
            yield "output_text.done", {**place, "text": part["text"], "logprobs": []}
            yield "content_part.done", {**place, "part": part}
        else:
            own, arguments = {"item_id": item["id"], "output_index": index}, item["arguments"]
            begun = {**item, "arguments": "", "status": "in_progress"}
            yield "output_item.added", {"output_index": index, "item": begun}
            yield "function_call_arguments.delta", {**own, "delta": arguments}
            done = {**own, "name": item["name"], "arguments": arguments}
            yield "function_call_arguments.done", done
        yield "output_item.done", {"output_index": index, "item": item}
    yield response["status"], {"response": response}


def _part(text: str) -> Json:
    return {"type": "output_text", "text": text, "annotations": [], "logprobs": []}
