"""How a model calls tools: in its chat template's own way, or else in one that it is told."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from transformers.utils.chat_parsing import ResponseParser, parse_response
from transformers.utils.chat_parsing.response_templates import load_response_template

from dlmark.errors import InputError
from dlmark.models.base import Model
from dlmark.models.chat import render_chat

Json = dict[str, Any]

# A model that gets this far is making up its tool's answer.
RESULT_OPENERS = ("<tool_response>", "<|tool_response>")


def _response_template(thought: tuple[str, str], **calls: Any) -> Json:
    fields = {
        "reasoning_content": {"open": thought[0], "close": thought[1]},
        "tool_calls": {"repeats": True, **calls},
        "content": {},
    }
    return {"start_anchor_pattern": "(?!)", "fields": fields}  # our prefix is one turn already


_NAMED = {"function": {"name": "{name}", "arguments": "{content}"}}
_IN_JSON = _response_template(  # as Qwen2.5 and Qwen3 write them
    ("<think>", "</think>"),
    open="<tool_call>",
    close="</tool_call>",
    content="json",
    transform={"function": "{content}"},
)
_IN_TAGS = _response_template(  # Nemotron 3 and Qwen3.5
    ("<think>", "</think>"),
    open_pattern=r"<tool_call>\s*<function=(?P<name>[^<>\s]+)>",
    close="</tool_call>",
    content="xml-inline",
    content_args={"tag_pattern": r"<parameter=(?P<key>[^<>\n]+)>\n?(?P<value>.*?)\n?</parameter>"},
    transform=_NAMED,
)
_IN_BRACES = _response_template(  # Gemma 4 and DiffusionGemma
    ("<|channel>", "<channel|>"),
    open_pattern=r"<\|tool_call>call:(?P<name>[\w.:-]+)",
    close="<tool_call|>",
    content="json",
    content_args={"unquoted_keys": True, "string_delims": [['<|"|>', '<|"|>']]},
    transform=_NAMED,
)
_HOW_TO_CALL = (
    "You can call these functions:\n{tools}\n\nTo call one, write\n<tool_call>\n"
    '{{"name": "NAME", "arguments": {{"PARAMETER": VALUE}}}}\n</tool_call>\n'
    "and end your turn. Its result will follow in <tool_response>."
)

_TRIAL = {"name": "dlmarksfunction", "arguments": {"text": "a b", "count": 2}}
_TRIAL_TOOL = {
    "name": _TRIAL["name"],
    "description": "dlmarksdescription",
    "parameters": {
        "type": "object",
        "properties": {"text": {"type": "string"}, "count": {"type": "integer"}},
    },
}
_TRIAL_CHAT: list[Json] = [
    {"role": "user", "content": "dlmarksquestion"},
    {
        "role": "assistant",
        "content": "",
        "tool_calls": [{"id": "abcdefghi", "type": "function", "function": _TRIAL}],
    },
    {"role": "tool", "tool_call_id": "abcdefghi", "content": "dlmarksresult"},
]


@dataclass(frozen=True)
class CallFormat:
    response_template: Json  # as transformers' parser takes it
    opener: str  # what a call has before the function's name
    is_native: bool  # the chat template shows tools, calls and results

    @classmethod
    def of(cls, model: Model) -> "CallFormat":
        """The first format that reads back a call as the model's template lays it out."""
        own = getattr(model.tokenizer, "response_template", None)
        for template in filter(None, [own, _IN_JSON, _IN_TAGS, _IN_BRACES] if model.chats else []):
            if opener := _opener_if_read_back(model, template):
                return cls(template, opener, is_native=True)
        return cls(_IN_JSON, '<tool_call>\n{"name": "', is_native=False)

    def for_template(
        self, messages: Sequence[Json], tools: Sequence[Json]
    ) -> tuple[list[Json], Sequence[Json]]:
        """A template that knows no tools would drop them, so it gets them as text."""
        if self.is_native:
            return list(messages), tools
        plain = _in_plain_turns(messages)
        if tools:
            listed = "\n".join(json.dumps(tool["function"], ensure_ascii=False) for tool in tools)
            plain = with_instruction(plain, _HOW_TO_CALL.format(tools=listed))
        return plain, ()

    def parser(self, prefix: str, tools: Sequence[Json]) -> Any:
        """`prefix` is what the prompt holds of the turn."""
        return ResponseParser(self.response_template, prefix, tools=list(tools))

    def reads(self, special_token: str) -> bool:
        known = repr([self.response_template, RESULT_OPENERS]).replace("\\", "")
        return special_token in known

    def opens_thoughts(self, special_token: str) -> bool:
        fields = self.response_template["fields"]
        thoughts = fields.get("reasoning_content") or fields.get("thinking") or {}
        return self.is_native and special_token in thoughts.get("open", "")


def with_instruction(messages: Sequence[Json], instruction: str) -> list[Json]:
    """Many templates take only one system message."""
    first, *rest = messages
    if first["role"] != "system":
        return [{"role": "system", "content": instruction}, *messages]
    return [{**first, "content": f"{first['content']}\n\n{instruction}"}, *rest]


def _opener_if_read_back(model: Model, template: Mapping[str, Any]) -> str | None:
    tools = [{"type": "function", "function": _TRIAL_TOOL}]
    try:
        layout = render_chat(model.tokenizer, _TRIAL_CHAT, model.template_variables, tools)
        turn, result, _ = layout.partition("dlmarksquestion")[2].partition("dlmarksresult")
        [call] = parse_response(turn, template, prefix="", tools=tools)["tool_calls"]
        start = load_response_template(template).fields["tool_calls"].open_re.search(turn).start()
        if call["function"] == _TRIAL and result and "dlmarksdescription" in layout:
            return turn[start : turn.index("dlmarksfunction", start)].lstrip()
    except (InputError, ValueError, LookupError, TypeError, AttributeError):
        pass  # it is another format
    return None


def _in_plain_turns(messages: Sequence[Json]) -> list[Json]:
    turns: list[Json] = []
    for before, message in zip([None, *messages], messages, strict=False):
        if message["role"] == "tool":
            result = f"<tool_response>\n{message['content']}\n</tool_response>"
            if before and before["role"] == "tool":
                result = f"{turns.pop()['content']}\n{result}"
            turns.append({"role": "user", "content": result})
        elif calls := message.get("tool_calls"):
            written = (json.dumps(call["function"], ensure_ascii=False) for call in calls)
            parts = [message["content"], *(f"<tool_call>\n{one}\n</tool_call>" for one in written)]
            turns.append({"role": "assistant", "content": "\n".join(filter(None, parts))})
        else:
            turns.append(message)
    return turns
