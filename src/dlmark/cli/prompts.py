"""Reading a file of prompts."""

import re
from dataclasses import dataclass
from typing import Any

from dlmark.documents import Document, Problem, Row, read_items
from dlmark.documents.fields import missing_field
from dlmark.documents.literals import parsed
from dlmark.errors import InputError


@dataclass(frozen=True)
class PromptRow:
    id: str | int  # the row's own, or else its number
    prompt: Any  # a string, or a list of chat messages
    tag: int | None = None


def read_prompts(path: str, field: str) -> list[PromptRow]:
    """One prompt for each row of a table or line of a text.

    Generation is slow, so a bad row stops the run before it starts.
    """
    prompts: list[PromptRow] = []
    for item in read_items(path, field=field):
        if isinstance(item, Problem):
            raise InputError(str(item))
        if isinstance(item, Document):
            lines = filter(None, map(str.strip, item.text.splitlines()))
            prompts += [PromptRow(*numbered) for numbered in enumerate(lines, len(prompts))]
            continue
        id_ = len(prompts) if item.id == item.source else item.id
        prompts.append(PromptRow(id_, _prompt(item, field), _tag(item)))
    if not prompts:
        raise InputError(f"{path} holds no prompts")
    return prompts


def _prompt(row: Row, field: str) -> Any:
    for name in (field, "messages"):
        prompt = row.get(name)
        if isinstance(prompt, str) and name == "messages":  # as a CSV or a sheet holds a chat
            prompt = parsed(prompt)
        if prompt.strip() if isinstance(prompt, str) else prompt not in (None, []):
            return prompt
    if row.has(field) or row.has("messages"):
        raise InputError(f"{row.source}: the prompt is empty; fill it in, or delete the row")
    raise InputError(str(missing_field(row.source, field, row.columns or row.fields)))


def _tag(row: Row) -> int | None:
    tag = row.get("tag")
    written = "" if tag is None else str(tag).strip()
    if written in ("", "nan"):  # pandas writes a column with gaps as floats
        return None
    if whole := re.fullmatch(r"([0-9]{1,9})(?:\.0*)?", written):
        return int(whole[1])
    raise InputError(f"{row.source}: the tag must be a whole number, or empty")
