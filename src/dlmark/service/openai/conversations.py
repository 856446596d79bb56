"""What chats and responses share: messages, tools, and the format of an answer."""

import json
from contextlib import suppress
from typing import Annotated, Any, ClassVar, Literal, get_args

from pydantic import AfterValidator, BeforeValidator, Field, JsonValue, field_validator

from dlmark.service.openai.requests import Asking, Body
from dlmark.service.refusals import Refusal
from dlmark.service.schemas import Text
from dlmark.service.writing.messages import Brief, Form, Json


def _writable(value: Json) -> Json:
    try:
        json.dumps(value, ensure_ascii=False, allow_nan=False).encode()
    except ValueError:
        raise ValueError("it holds half a character, or a number that is not finite") from None
    return value


def _as_object(text: Any) -> Any:
    """Clients send a model's calls back as they were, also those that were cut off or wrong."""
    if not isinstance(text, str):
        return text
    with suppress(ValueError, RecursionError):
        if isinstance(value := json.loads(text.strip() or "{}"), dict):
            return _writable(value)
    return {"malformed_arguments": text}  # templates take only objects


def _as_parts(value: Any) -> Any:
    return [{"type": "text", "text": value}] if isinstance(value, str) else value


class Part(Body):
    labels: ClassVar = ("id", "index", "parsed")

    type: Literal["text", "input_text", "output_text"]
    text: Text


Object = Annotated[dict[str, JsonValue], AfterValidator(_writable)]
Arguments = Annotated[Object, BeforeValidator(_as_object, json_schema_input_type=str)]
Content = Annotated[list[Part], BeforeValidator(_as_parts, json_schema_input_type=str | list[Part])]
Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9_.:-]{1,128}$")]
Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]
Choice = Literal["none", "auto", "required"]


def choice_or(named: type[Body]) -> BeforeValidator:
    """So that an error names the field, and not a member of its union."""

    def read(value: Any) -> Any:
        if isinstance(value, dict):
            return named.model_validate(value)
        if value not in get_args(Choice):
            raise ValueError("it must be none, auto, required or a function")
        return value

    return BeforeValidator(read)


def turn(role: str, content: list[Part], **more: Any) -> Json:
    """As chat templates take it."""
    text = "\n".join(part.text for part in content)
    given = {name: value for name, value in more.items() if value}
    return {"role": "system" if role == "developer" else role, "content": text, **given}


def earlier_call(id_: str, name: str, arguments: Json) -> Json:
    return {"id": id_, "type": "function", "function": {"name": name, "arguments": arguments}}


class Function(Body):
    name: Name
    description: Text = ""
    parameters: Object = Field({"type": "object", "properties": {}})
    strict: bool = False

    def for_template(self) -> Json:
        shown = self.model_dump(include={"name", "description", "parameters"})
        return {"type": "function", "function": shown}


class Schema(Body):
    name: Text = ""
    strict: bool = Field(default=False, description="Every answer is checked, whatever this says.")
    description: Text = ""
    content: Object = Field(default={"type": "object"}, alias="schema")


class Conversing(Asking):
    parallel_tool_calls: bool = True
    chat_template_kwargs: Object = Field({}, description="Variables for the template.")
    continue_final_message: bool = Field(False, description="Go on with the assistant's turn.")

    @field_validator("chat_template_kwargs")
    @classmethod
    def _plain_values(cls, variables: Json) -> Json:
        if any(isinstance(value, list | dict) for value in variables.values()):
            raise ValueError("a value must be a text, a number, true, false or null")
        return variables

    def _form(
        self, functions: list[Function], choice: Choice | list[str], schema: Schema | None
    ) -> Form:
        """A `choice` that is a list names the function to call."""
        names = [function.name for function in functions]
        if len(set(names)) < len(names):
            raise Refusal(422, "tools has two functions of one name", "tools")
        must_call = names if choice == "required" else choice if isinstance(choice, list) else []
        if choice not in ("none", "auto") and not set(must_call) & set(names):
            raise Refusal(422, "tool_choice asks for a function that tools lacks", "tool_choice")
        offered = [] if choice == "none" else functions
        return Form(
            tools=[function.for_template() for function in offered],
            must_call=must_call,
            one_call=isinstance(choice, list) or not self.parallel_tool_calls,
            strict={one.name: one.parameters for one in offered if one.strict},
            schema=schema.content if schema else None,
            purpose=schema.description if schema else "",
        )

    def _chat_brief(
        self, turns: list[Json], length: dict[str, int | None], continues: bool, **more: Any
    ) -> Brief:
        if continues and (turns[-1]["role"] != "assistant" or "tool_calls" in turns[-1]):
            param = "continue_final_message"
            raise Refusal(422, f"{param} needs the assistant's text as the last message", param)
        params = {"variables": "chat_template_kwargs", **more.pop("params")}
        variables = self.chat_template_kwargs
        return self._brief(
            [turns], length, variables=variables, continues=continues, params=params, **more
        )
