"""/v1/completions"""

from typing import Annotated, Any, ClassVar

from pydantic import BeforeValidator, Field, StrictInt

from dlmark.service.openai.replies import Choices
from dlmark.service.openai.requests import Asking, as_list
from dlmark.service.schemas import Text, example
from dlmark.service.writing.messages import Brief, Ending, Json

_MOST_PROMPTS = 1024


def _is_ids(value: Any) -> bool:
    return isinstance(value, list) and set(map(type, value)) == {int}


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
        Field(min_length=1, max_length=_MOST_PROMPTS),
        BeforeValidator(
            _as_prompts, json_schema_input_type=str | list[str] | list[int] | list[list[int]]
        ),
    ]

    @staticmethod
    def _to_count(body: Any) -> Any:
        """Token ids are quick to check, so a list of them counts as one value."""
        if not (isinstance(body, dict) and isinstance(body.get("prompt"), list)):
            return body
        prompts = _as_prompts(body["prompt"])
        if len(prompts) > _MOST_PROMPTS:
            return body
        return {**body, "prompt": [None if _is_ids(one) else one for one in prompts]}

    def brief(self) -> Brief:
        length = {"max_tokens": self.max_tokens}
        return self._brief(self.prompt, length, chat=False, params={"prompt": "prompt"})


class CompletionReply(Choices):
    prefix, whole_object, chunk_object = "cmpl-", "text_completion", "text_completion"

    def message(self, ending: Ending) -> Json:
        return {"text": ending.text}

    def delta(self, text: str, is_first: bool, ending: Ending | None = None) -> Json:
        return {"text": text}
