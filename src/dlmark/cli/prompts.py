"""Reading a file of prompts."""

from typing import Any

from dlmark.documents import Document, Problem, read_items
from dlmark.documents.base import to_document
from dlmark.errors import InputError


def read_prompts(path: str, field: str) -> list[tuple[str | int, Any]]:
    """(id, prompt) for each row of a table or line of a text. A row without an id gets its number.

    Generation is slow, so a bad row stops the run before it starts.
    """
    prompts: list[tuple[str | int, Any]] = []
    for item in read_items(path, field=field):
        if isinstance(item, Problem):
            raise InputError(str(item))
        if isinstance(item, Document):
            lines = filter(None, map(str.strip, item.text.splitlines()))
            prompts += enumerate(lines, len(prompts))
            continue
        prompt = item.get(field)
        if prompt is None and (prompt := item.get("messages")) is None:
            raise InputError(str(to_document(item, field)))  # the field is missing, or empty
        prompts.append((len(prompts) if item.id == item.source else item.id, prompt))
    if not prompts:
        raise InputError(f"{path} holds no prompts")
    return prompts
