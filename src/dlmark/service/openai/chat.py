"""/v1/chat/completions"""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, model_validator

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
from dlmark.service.openai.replies import Choices
from dlmark.service.openai.requests import Body
from dlmark.service.refusals import Refusal
from dlmark.service.schemas import Text, example
from dlmark.service.writing.messages import Brief, Call, Ending, Json


class Called(Body):
    labels: ClassVar = ("parsed_arguments",)

    name: Text
    arguments: Arguments = Field({})


class EarlierCall(Body):
    labels: ClassVar = ("index",)

    id: Text
    type: Literal["function"] = "function"
    function: Called


class Message(Body):
    labels: ClassVar = ("id", "parsed", "reasoning", "reasoning_content")

    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: Content = Field([])
    name: Text | None = None
    tool_calls: list[EarlierCall] = Field([])
    tool_call_id: Text | None = None
    prefix: bool = Field(False, description="In the last message, as continue_final_message.")

    @model_validator(mode="after")
    def _suits_its_role(self) -> Self:
        if (self.role == "tool") != (self.tool_call_id is not None):
            raise ValueError("the role tool goes with a tool_call_id, and no other role does")
        if self.role != "assistant" and (self.tool_calls or "content" not in self.model_fields_set):
            raise ValueError("only the assistant's message may have tool_calls, or lack content")
        return self

    def for_template(self) -> Json:
        calls = [
            earlier_call(one.id, one.function.name, one.function.arguments)
            for one in self.tool_calls
        ]
        more = {"name": self.name, "tool_calls": calls, "tool_call_id": self.tool_call_id}
        return turn(self.role, self.content, **more)


class Tool(Body):
    type: Literal["function"]
    function: Function


class Format(Body):
    type: Literal["json_object", "json_schema"]
    json_schema: Schema = Schema()

    @model_validator(mode="after")
    def _has_its_schema(self) -> Self:
        if (self.type == "json_schema") != ("content" in self.json_schema.model_fields_set):
            raise ValueError("the type json_schema goes with json_schema.schema")
        return self


class ChatRequest(Conversing):
    model_config = example(
        messages=[{"role": "user", "content": "Describe a harbour."}], max_tokens=64
    )
    asks_nothing: ClassVar = {"store": [False]}

    messages: list[Message] = Field(min_length=1, max_length=4096)
    max_tokens: int | None = Field(None, ge=1)
    max_completion_tokens: int | None = Field(None, ge=1)
    tools: list[Tool] = Field([], max_length=128)
    tool_choice: Annotated[Choice | Tool, choice_or(Tool)] = "auto"
    response_format: Format | None = None
    reasoning_effort: Effort | None = None
    add_generation_prompt: bool = Field(True, description="False is continue_final_message.")

    def brief(self) -> Brief:
        length = {"max_tokens": self.max_tokens}
        if (tokens := self.max_completion_tokens) is not None:
            if self.max_tokens not in (None, tokens):
                raise Refusal(422, "max_tokens differs from max_completion_tokens", "max_tokens")
            length = {"max_completion_tokens": tokens}
        choice = self.tool_choice
        form = self._form(
            [tool.function for tool in self.tools],
            [choice.function.name] if isinstance(choice, Tool) else choice,
            self.response_format.json_schema if self.response_format else None,
        )
        return self._chat_brief(
            [message.for_template() for message in self.messages],
            length,
            self.continue_final_message
            or self.messages[-1].prefix
            or not self.add_generation_prompt,
            form=form,
            effort=self.reasoning_effort,
            params={"prompt": "messages", "schema": "response_format"},
        )


class ChatReply(Choices):
    prefix, whole_object, chunk_object = "chatcmpl-", "chat.completion", "chat.completion.chunk"

    def message(self, ending: Ending) -> Json:
        message: Json = {"role": "assistant", "content": ending.text, "refusal": None}
        if ending.calls:
            message |= {"content": ending.text or None, "tool_calls": [*map(_call, ending.calls)]}
        return {"message": message}

    def delta(self, text: str, is_first: bool, ending: Ending | None = None) -> Json:
        delta: Json = {"role": "assistant"} if is_first else {}
        if is_first or text:
            delta["content"] = text
        if ending and ending.calls:
            delta["tool_calls"] = [{"index": n, **_call(one)} for n, one in enumerate(ending.calls)]
        return {"delta": delta}


def _call(call: Call) -> Json:
    function = {"name": call.name, "arguments": call.arguments}
    return {"id": call.id, "type": "function", "function": function}
