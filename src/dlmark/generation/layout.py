"""Laying prompts out on a canvas."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from dlmark.decoding.settings import Sampling
from dlmark.errors import InputError
from dlmark.generation.settings import Prompting
from dlmark.models.base import Model

_GAP = re.compile(r"\[\s*gap\s*(?:[:=]?\s*([0-9]{1,6})\s*)?\]", re.IGNORECASE)
_MISTYPED_GAP = re.compile(r"\[\s*gap\s*[:=\d][^\]\n]{0,20}\]?", re.IGNORECASE)
_DEFAULT_GAP = 8
_MOST_CHARACTERS_PER_TOKEN = 64  # to refuse a huge prompt without tokenising it


def lay_out(
    model: Model,
    prompt: Any,
    number: int,
    settings: Sampling,
    prompting: Prompting,
    variables: Mapping[str, Any] | None = None,
    *,
    tools: Sequence[Mapping[str, Any]] = (),
    continues: bool = False,
) -> list[int]:
    """The last three are for the chat template."""
    system, chat, infill = prompting.system, prompting.chat, prompting.infill
    if infill and (system is not None or chat):
        raise InputError("gaps are filled in a plain text, without a system message or a chat")
    if not (isinstance(prompt, str) or (is_chat(prompt) and not infill)):
        raise InputError(
            f"prompt {number} is neither a string nor a list of messages with role and content"
        )
    room = model.context_length - (0 if infill else settings.length)
    size = sum(len(str(part)) for part in (prompt, tools, variables))
    if size <= _MOST_CHARACTERS_PER_TOKEN * model.context_length:
        ids = (
            _with_gaps(model, prompt, number)
            if infill
            else model.prompt_ids(prompt, system, chat, variables, tools=tools, continues=continues)
        )
        if len(ids) <= room:
            return ids
    raise InputError(
        f"prompt {number} does not fit: the model takes {model.context_length:,} tokens, "
        f"which leaves {max(room, 0):,} for the prompt; shorten the prompt or the output"
    )


def is_chat(prompt: Any) -> bool:
    return (
        isinstance(prompt, Sequence)
        and bool(prompt)
        and all(
            isinstance(turn, dict)
            and isinstance(turn.get("role"), str)
            and isinstance(turn.get("content"), str)
            for turn in prompt
        )
    )


def _with_gaps(model: Model, text: str, number: int) -> list[int]:
    if not model.fills_gaps:
        raise InputError(
            f"{model.name!r} writes left to right, by tokens or by blocks, and cannot fill gaps"
        )
    first, *rest = _GAP.split(text)
    if mistyped := next(filter(None, map(_MISTYPED_GAP.search, [first, *rest[1::2]])), None):
        raise InputError(f"prompt {number} has {mistyped[0]!r}; write [gap:N] for N tokens")
    ids = model.encode(first.rstrip(" "))  # the first token of a gap brings its own space
    for index, (size, after) in enumerate(zip(rest[::2], rest[1::2], strict=True), 1):
        ids += [model.mask_id] * int(size or _DEFAULT_GAP)
        ids += model.encode(after.rstrip(" ") if 2 * index < len(rest) else after)
    if model.mask_id not in ids:
        raise InputError(f"prompt {number} has no gap to fill; write [gap:N] for N tokens")
    return [*model.frame[0], *ids, *model.frame[1]]
