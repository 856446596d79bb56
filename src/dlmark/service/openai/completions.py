"""/v1/completions"""

from typing import Annotated, Any, ClassVar

from pydantic import BeforeValidator, Field, StrictInt

from dlmark.service.openai.replies import Choices
from dlmark.service.openai.requests import Asking, as_list
from dlmark.service.schemas import Text, example
from dlmark.service.writing.messages import Brief, Ending, Json


def _as_prompts(value: Any) -> Any:
    is_ids = isinstance(value, list) and value and isinstance(value[0], int)
    return [value] if is_ids else as_list(value)


class CompletionRequest(Asking):
    model_config = example(prompt="The harbour was", max_tokens=64)
    asks_nothing: ClassVar = {
        "tool_choice": ["none"],
        "parallel_tool_calls": [False],
        "reasoning_effort": ["none"],
        "store": [False],
    }

    max_tokens: int | None = Field(None, ge=1)
    prompt: Annotated[
        list[Text | Annotated[list[StrictInt], Field(min_length=1)]],
        Field(min_length=1, max_length=1024),
        BeforeValidator(
            _as_prompts, json_schema_input_type=str | list[str] | list[int] | list[list[int]]
        ),
    ]

    def brief(self) -> Brief:
        length = {"max_tokens": self.max_tokens}
        return self._brief(self.prompt, length, chat=False, params={"prompt": "prompt"})


class CompletionReply(Choices):
    prefix, whole_object, chunk_object = "cmpl-", "text_completion", "text_completion"

    def message(self, ending: Ending) -> Json:
        return {"text": ending.text}

    def delta(self, text: str, is_first: bool, ending: Ending | None = None) -> Json:
        return {"text": text}
