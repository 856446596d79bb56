"""A model's chat template: whether to use it, laying a chat out with it, and how a turn ends.

Many base models ship a template. So the model card's heading counts first, then the name, and then
the end tokens.
"""

import inspect
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from dlmark.core.hub import is_folder
from dlmark.errors import InputError, first_line

_CHAT = re.compile(r"(?<![a-z])(instruct|chat|sft)(?![a-z])", re.IGNORECASE)
_BASE = re.compile(r"(llada|dream|diffucoder|qwen).*[-_ ]base(?![a-z])", re.IGNORECASE)
_HEADING = re.compile(r"^# +(.+)", re.MULTILINE)
_CLOSING = re.compile(r"\s*(<[^<>\s]+>|\[[^\[\]\s]+\])")
_ANSWER = "dlmarksanswer"
_RENDERING = ("self", "messages", "conversations")


def titles_of(name: str) -> list[str]:
    """What the model is called, the surest first. Its card survives a renaming of its folder."""
    if not is_folder(name):
        return [name.rsplit("/", 1)[-1]]
    folder = Path(name)
    card = folder / "README.md"
    text = card.read_text("utf-8-sig", "replace") if card.is_file() else ""
    in_cache = [part for part in folder.parts if part.startswith("models--")]
    return [*_HEADING.findall(text)[:1], *in_cache, folder.name]


def titles_suggest_chat(titles: Iterable[str]) -> bool | None:
    for title in titles:
        if _CHAT.search(title) or _BASE.search(title):
            return bool(_CHAT.search(title))
    return None


def render_chat(
    tokenizer: Any,
    messages: Sequence[Mapping[str, Any]],
    variables: Mapping[str, Any],
    tools: Sequence[Mapping[str, Any]] = (),
    continues: bool = False,
) -> str:
    """Up to where the model writes: in a turn of its own or, if it `continues`, in the last one."""
    render = tokenizer.apply_chat_template
    for name in variables:  # `chat_template`, for one, would run a caller's own code
        if name in _RENDERING or name in inspect.signature(render).parameters:
            raise InputError(f"variables cannot set {name}")
    try:
        layout: str = render(
            list(messages),
            tools=list(tools) or None,
            add_generation_prompt=not continues,
            continue_final_message=continues,
            tokenize=False,
            **variables,
        )
    except (
        Exception
    ) as error:  # a template is a program, and fails as one on what it did not expect
        raise InputError(f"cannot lay out the chat: {first_line(error)}") from error
    return layout


def opening_of(
    tokenizer: Any,
    messages: Sequence[Mapping[str, Any]],
    variables: Mapping[str, Any],
    tools: Sequence[Mapping[str, Any]],
) -> str:
    """What the template writes of the next turn, such as <think>."""
    layout = render_chat(tokenizer, messages, variables, tools)
    before = tokenizer.apply_chat_template(
        list(messages), tools=list(tools) or None, tokenize=False, **variables
    )
    return layout[len(before) :] if layout.startswith(before) else ""


def closing_of(tokenizer: Any) -> str | None:
    """What the template puts after an answer, such as <|im_end|> or [/Answer]."""
    messages = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": _ANSWER}]
    try:
        layout = tokenizer.apply_chat_template(messages, tokenize=False)
    except Exception:  # there is none, or it is a program that refuses this chat
        return None
    found = _CLOSING.match(layout.partition(_ANSWER)[2])
    return found[1] if found else None
