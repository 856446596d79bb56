"""Choosing the text of a row: a field, or the assistant's turns in a chat."""

import contextlib
import json
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from dlmark.detection.detector import check_size
from dlmark.documents import secret_files
from dlmark.documents.base import (
    Document,
    Extract,
    Item,
    Options,
    Problem,
    Row,
    counted,
    safe,
    same_name,
)
from dlmark.documents.columns import text_column
from dlmark.errors import InputError

_CHAT_FIELDS = ("messages", "conversations", "conversation")
_ASSISTANTS = ("assistant", "gpt", "model", "bot", "ai", "chatbot")


def text_fields(field: str) -> tuple[str, ...]:
    """Where the text may be. A chat stands in only for the usual fields, not for a chosen one."""
    return (field, *_CHAT_FIELDS) if field in (Options.field, "prompt") else (field,)


def columns_named(fields: Iterable[str], columns: Iterable[str]) -> list[str]:
    """The columns that hold any of these fields, whole or nested."""
    wanted = [part for field in fields for part in (field, field.partition(".")[0])]
    return [column for column in columns if any(same_name(column, name) for name in wanted)]


def missing_field(
    source: str,
    field: str,
    names: Iterable[str],
    sample: Sequence[dict[str, Any]] = (),
    flag: str = "--field",
) -> Problem:
    columns = tuple(safe(name) for name in names if name.strip())
    listed = ", ".join(name[:40] for name in columns[:12])
    reason = f"no field {field!r} among: {listed}; choose one with {flag}"
    if (likely := text_column(sample)) and len(columns) > 1:
        reason += f", such as {likely[:40].replace(';', ',')!r}"
    return Problem(source, reason, columns, tuple(sample))


def to_document(item: Item, field: str, id_field: str | None = None) -> Document | Problem:
    try:
        chosen = _from_row(item, field, id_field) if isinstance(item, Row) else item
        if isinstance(chosen, Document):
            check_size(chosen.text)
    except InputError as error:
        return Problem(item.source, str(error))
    return chosen


def _from_row(row: Row, field: str, id_field: str | None) -> Document | Problem:
    columns = row.columns or row.fields
    name = next(filter(row.has, text_fields(field)), None)
    if name is None:
        return missing_field(row.source, field, columns)
    if id_field is not None and not row.has(id_field):
        return missing_field(row.source, id_field, columns, flag="--id-field")
    found = _text_of(row.get(name), name)
    return without_secrets(
        Document(
            row.id_from(id_field or "id"),
            row.source,
            found.text,
            found.unread,
            row.guessed_encoding,
            row.number,
            name,
        )
    )


def without_secrets(document: Document) -> Document:
    text = secret_files.blanked(document.text)
    if text == document.text:
        return document
    return replace(document, text=text, unread=(*document.unread, secret_files.STARRED_OUT))


def _text_of(value: Any, name: str) -> Extract:
    if isinstance(value, str) and name.lower() in _CHAT_FIELDS:  # as a CSV or a sheet holds one
        with contextlib.suppress(ValueError, RecursionError):
            value = json.loads(value)
    if isinstance(value, str):
        return Extract(value)
    if isinstance(value, list) and value and all(isinstance(turn, dict) for turn in value):
        return _assistants_turns(value, name)
    if isinstance(value, dict):
        inner = ", ".join(f"{name}.{key[:40]}" for key in list(value)[:12])
        raise InputError(f"field {name!r} is an object, not text; it holds: {inner}")
    kind = "empty" if value is None or value == [] else f"{type(value).__name__}, not text"
    raise InputError(f"field {name!r} is {kind}")


def _assistants_turns(turns: list[dict[str, Any]], name: str) -> Extract:
    own = [
        turn for turn in turns if str(turn.get("role") or turn.get("from")).lower() in _ASSISTANTS
    ]
    if not own:
        raise InputError(f"field {name!r} is a list, but not a chat in which the assistant speaks")
    texts: list[str] = []
    others: Counter[str] = Counter()
    for turn in own:
        others["tool call"] += bool(turn.get("tool_calls"))
        for key in ("reasoning_content", "content", "value", "text", "parts"):
            content = turn.get(key)
            for part in content if isinstance(content, list) else [content]:
                text = part.get("text") or part.get("thinking") if isinstance(part, dict) else part
                if isinstance(text, str):
                    texts.append(text)
                elif part is not None:
                    others["non-text part"] += 1
    return Extract("\n\n".join(texts), counted(others))
