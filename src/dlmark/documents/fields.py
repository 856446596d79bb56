"""From a row to its documents: the chosen field, or else every field that holds prose."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Any

from dlmark.detection.detector import check_size
from dlmark.documents import records, secret_files
from dlmark.documents.base import (
    TEXT,
    Document,
    Gap,
    Item,
    Problem,
    Row,
    Skipped,
    counted,
    safe,
    same_name,
)
from dlmark.documents.columns import short_cells, text_column
from dlmark.documents.records import Wording
from dlmark.errors import InputError

_INPUT = "what a user, the system or a tool put in"
_LONG = 200  # characters, which is more than a checksum has
_BETWEEN = "\n\n"

Fields = dict[str, Wording]


def text_fields(field: str | None) -> tuple[str, ...]:
    """The names to look for. In a file of prompts, a chat may stand in."""
    return (field, "messages") if field == "prompt" else (field or TEXT,)


def is_required(field: str | None) -> bool:
    """A table without the usual field is read as if none had been chosen."""
    return field not in (None, TEXT)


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


def to_documents(
    item: Item, field: str | None = None, id_field: str | None = None
) -> list[Document | Problem]:
    """One at least."""
    try:
        found = _from_row(item, field, id_field) if isinstance(item, Row) else [item]
        for one in found:
            if isinstance(one, Document):
                check_size(one.text)
    except InputError as error:
        return [Problem(item.source, str(error))]
    return found


def without_secrets(document: Document) -> Document:
    text = secret_files.blanked(document.text)
    if text == document.text:
        return document
    return replace(document, text=text, skipped=(*document.skipped, secret_files.STARRED_OUT))


def _from_row(row: Row, field: str | None, id_field: str | None) -> list[Document | Problem]:
    columns = row.columns or row.fields
    if field and is_required(field) and not row.has(field):
        return [missing_field(row.source, field, columns, [row.fields])]
    if id_field is not None and not row.has(id_field) and not row.is_above_header:
        return [missing_field(row.source, id_field, columns, flag="--id-field")]
    fields = records.wording_by_field(row.fields)
    if field and row.has(field):
        groups, judged = [{field: _chosen(row, field)}], columns_named([field], fields)
    else:
        groups = _groups(row, fields)
        judged = [name for group in groups for name in group]
    if not groups:
        is_input = records.speaker_of(row.fields) == "input" or any(
            one.has_turns for one in fields.values()
        )
        reason = f"it holds only {_INPUT}" if is_input else "it holds no prose"
        return [Skipped(row.source, f"{reason}; choose a field with --field to judge it anyway")]
    left_out = tuple(
        safe(name[:100])
        for name, one in fields.items()
        if name not in judged and (one.is_prose or one.has_input)
    )
    return [_document(row, id_field or "id", group, left_out) for group in groups]


def _chosen(row: Row, name: str) -> Wording:
    value, shown = row.get(name), name[:40]
    found = records.wording_of(value, name)
    if isinstance(value, str) or found.places:
        return found
    if found.has_turns:
        raise InputError(f"field {shown!r} is a chat that holds only {_INPUT}")
    if isinstance(value, dict):
        inner = ", ".join(f"{shown}.{key[:40]}" for key in list(value)[:12])
        raise InputError(f"field {shown!r} is an object without prose; it holds: {inner}")
    kind = "empty" if value is None or value == [] else f"{type(value).__name__}, not text"
    raise InputError(f"field {shown!r} is {kind}")


def _groups(row: Row, fields: Fields) -> list[Fields]:
    """The fields of each document. Those that are too short alone are judged together."""
    speaker = records.speaker_of(row.fields)
    usual = next((name for name in row.fields if same_name(name, TEXT)), "")
    has_text = isinstance(row.fields.get(usual), str) and bool(usual) and speaker != "input"
    if has_text and fields[usual].is_prose and not speaker:
        fields = {name: one for name, one in fields.items() if name == usual or one.has_turns}
    alone = [name for name, one in fields.items() if one.is_prose or (has_text and name == usual)]
    groups = [{name: fields[name]} for name in alone]
    rest = {name: one for name, one in fields.items() if one.places and name not in alone}
    together = Wording({text: "" for one in rest.values() for text in one.places})
    if rest and (together.is_prose or not groups):
        groups.append(rest)
    if groups or speaker:
        return groups
    # A field that is called like an input is known to be one only beside an answer.
    inputs = [name for name, one in fields.items() if one.has_input and not one.has_turns]
    # What is long and has no words may be a text in disguise, which judging will undo or name.
    long = [name for name in fields if _is_long(row.fields[name]) and not fields[name].has_turns]
    return [{name: _chosen(row, name)} for name in inputs or long or [usual] * bool(usual)]


def _is_long(value: Any) -> bool:
    return isinstance(value, str) and len(value) > _LONG


def _document(row: Row, id_field: str, group: Fields, left_out: tuple[str, ...]) -> Document:
    places = {text: place for one in group.values() for text, place in one.places.items()}
    starts = accumulate((len(text) + len(_BETWEEN) for text in places), initial=0)
    gaps = [
        Gap(f"the chat in {safe(name[:40])!r} (cut off, damaged or too long; export it again)")
        for name, one in group.items()
        if one.is_cut_off
    ]
    media = counted(Counter({"non-text part": sum(one.media for one in group.values())}))
    return without_secrets(
        Document(
            row.id_from(id_field),
            row.source,
            _BETWEEN.join(places),
            (*gaps, *media, *row.unread),
            row.guessed_encoding,
            row.number,
            safe(next(iter(group))) if len(group) == 1 else None,
            skipped=(_INPUT,) * any(one.has_input for one in group.values()),
            left_out=left_out,
            places=tuple(zip(starts, places.values(), strict=False)),
            cells={name: cell for name, cell in short_cells(row.fields) if name not in group},
        )
    )
