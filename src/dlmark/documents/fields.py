"""Choosing the text of a row: a field, or the assistant's turns in a chat."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from dlmark.detection.detector import check_size
from dlmark.documents import chats, secret_files
from dlmark.documents.base import (
    PROSE_CHARACTERS,
    Document,
    Extract,
    Item,
    Options,
    Problem,
    Row,
    safe,
    same_name,
)
from dlmark.documents.columns import text_column
from dlmark.errors import InputError

_USERS_TURN = "a turn that is not the assistant's"


def text_fields(field: str) -> tuple[str, ...]:
    """Where the text may be. A chat stands in only for the usual fields, not for a chosen one."""
    return (field, *chats.FIELDS) if field in (Options.field, "prompt") else (field,)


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
    reason = f"no field {field[:40]!r} among: {listed}; choose one with {flag}"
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
    found: Extract | None
    if field == Options.field != name and (chat := _any_chat(row.fields)):
        name, found = chat
    else:
        found = None if name is None else _text_of(row.get(name), name)
    if found is None:
        return missing_field(row.source, field, columns, [row.fields])
    if id_field is not None and not row.has(id_field):
        return missing_field(row.source, id_field, columns, flag="--id-field")
    return without_secrets(
        Document(
            row.id_from(id_field or "id"),
            row.source,
            found.text,
            found.unread + row.unread,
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


def _any_chat(fields: dict[str, Any]) -> tuple[str | None, Extract] | None:
    """In fields of any name, after the first of those. The row may also be a single turn."""
    if chats.is_turn(fields):
        return None, chats.assistants_text(fields) or Extract("", (_USERS_TURN,))
    cells = {
        name: chats.parsed(one) if isinstance(one, str) else one for name, one in fields.items()
    }
    has_prose = any(isinstance(one, str) and len(one) >= PROSE_CHARACTERS for one in cells.values())
    # A bot's comment under a post does not make the post a chat.
    if (has_prose and not chats.is_dialogue(cells)) or not (found := chats.assistants_text(cells)):
        return None
    return next((name for name, cell in cells.items() if chats.is_chat({name: cell})), None), found


def _text_of(value: Any, name: str) -> Extract:
    shown = name[:40]
    if isinstance(value, str):
        cell, value = value, chats.parsed(value)
        if value is cell and name.lower() in chats.FIELDS and chats.is_written_out(cell):
            raise InputError(f"field {shown!r} is a chat that is cut off, damaged or too long")
        if not (chats.is_dialogue if name == Options.field else chats.is_chat)(value):
            return Extract(cell)
    if found := chats.assistants_text(value):
        return found
    if chats.is_chat(value) or (isinstance(value, list) and value and isinstance(value[0], dict)):
        raise InputError(f"field {shown!r} is a list, but not a chat in which the assistant speaks")
    if isinstance(value, dict):
        inner = ", ".join(f"{shown}.{key[:40]}" for key in list(value)[:12])
        raise InputError(f"field {shown!r} is an object, not text; it holds: {inner}")
    kind = "empty" if value is None or value == [] else f"{type(value).__name__}, not text"
    raise InputError(f"field {shown!r} is {kind}")
