"""Laying prompts out on a canvas."""

import re
from collections.abc import Sequence
from typing import Any

import torch

from dlmark.errors import InputError
from dlmark.generation.sampler import Canvas
from dlmark.generation.settings import Sampling
from dlmark.models.base import Model

_GAP = re.compile(r"\[gap(?::([0-9]{1,6}))?\]")
_DEFAULT_GAP = 8
_MOST_CHARACTERS_PER_TOKEN = 64  # to refuse a huge prompt without tokenising it


def lay_out(
    model: Model,
    prompt: Any,
    number: int,
    settings: Sampling,
    system: str | None,
    chat: bool | None,
    infill: bool,
) -> list[int]:
    if not (isinstance(prompt, str) or (_is_chat(prompt) and not infill)):
        raise InputError(
            f"prompt {number} is neither a string nor a list of messages with role and content"
        )
    room = model.context_length - (0 if infill else settings.length)
    if len(str(prompt)) <= _MOST_CHARACTERS_PER_TOKEN * model.context_length:
        ids = (
            _with_gaps(model, prompt, number) if infill else model.prompt_ids(prompt, system, chat)
        )
        if len(ids) <= room:
            return ids
    raise InputError(
        f"prompt {number} does not fit: the model takes {model.context_length:,} tokens, "
        f"which leaves {max(room, 0):,} for the prompt; shorten the prompt or the output"
    )


def _is_chat(prompt: Any) -> bool:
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
        raise InputError(f"{model.name!r} writes left to right and cannot fill gaps")
    first, *rest = _GAP.split(text)
    ids = model.encode(first.rstrip(" "))  # the first token of a gap brings its own space
    for index, (size, after) in enumerate(zip(rest[::2], rest[1::2], strict=True), 1):
        ids += [model.mask_id] * int(size or _DEFAULT_GAP)
        ids += model.encode(after.rstrip(" ") if 2 * index < len(rest) else after)
    if model.mask_id not in ids:
        raise InputError(f"prompt {number} has no gap to fill; write [gap:N] for N tokens")
    return [*model.frame[0], *ids, *model.frame[1]]


def canvas_for(model: Model, rows: list[list[int]], length: int | None) -> Canvas:
    """Room for `length` tokens after each row, or, without one, the rows' own masks."""
    width = max(map(len, rows))
    padded = [[model.pad_id] * (width - len(row)) + row for row in rows]
    ids = torch.tensor(padded, dtype=torch.long, device=model.device)
    padding = ids.new_tensor([width - len(row) for row in rows])
    attention = torch.arange(width, device=model.device) >= padding[:, None]
    if length is not None:
        return Canvas.after(ids, attention, model.mask_id, length)
    gaps = [(row == model.mask_id).nonzero()[:, 0] for row in ids]
    slots = torch.nn.utils.rnn.pad_sequence(gaps, batch_first=True, padding_value=-1)
    return Canvas(ids, None if attention.all() else attention, slots, appends=False)
