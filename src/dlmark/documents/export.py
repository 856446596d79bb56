"""Results as CSV, in which a spreadsheet takes no cell for a formula."""

import codecs
import csv
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from dlmark.documents.base import Problem, Skipped
from dlmark.documents.columns import listed
from dlmark.documents.judging import Judged
from dlmark.errors import InputError

_FOUND = ("verdict", "watermarked", "partial", "p_value", "log10_p", "tokens", "key_id", "tag")
_FIRST = ("id", "source", "row", *_FOUND, "passages", "unread", "guessed_encoding", "problem")
# Spreadsheets refer to columns by their places, so new ones come last.
COLUMNS = (
    *_FIRST,
    "confirmed",
    "confirmed_passages",
    "caveat",
    "compromised_since",
    "keys_not_tried",
    "field",
    "places",
    "cells",
    "skipped",
    "left_out",
    "tag_note",
)
# A formula, also after spaces; or an id that would lose its zeros or digits, or become a date.
_NOT_KEPT_AS_TEXT = re.compile(
    r"\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|[\t\r\n]|(?![1-9]\d{0,10}$)\d[\d.,:/eE+-]+$"
)


def check_replaceable(path: Path, signature: bytes, kind: str) -> None:
    """A file that is not an earlier output may be an input, so it is kept."""
    if path.is_file():
        with path.open("rb") as existing:
            if (head := existing.read(500)) and signature not in head:
                raise InputError(
                    f"{path} exists and is not a dlmark {kind}, so it is not overwritten"
                )


@contextmanager
def csv_export(path: Path) -> Iterator[Callable[[Judged], None]]:
    check_replaceable(path, codecs.BOM_UTF8 + ",".join(_FIRST).encode(), "export")
    with path.open("w", encoding="utf-8-sig", errors="replace", newline="") as file:
        writer = csv.DictWriter(file, COLUMNS)
        file.write(",".join(COLUMNS) + "\r\n")
        yield lambda result: writer.writerow(
            {name: as_text(value) for name, value in _cells(result).items()}
        )


def _cells(result: Judged) -> dict[str, Any]:
    if isinstance(result, Problem):
        verdict = "skipped" if isinstance(result, Skipped) else "could not be read"
        return {"source": result.source, "verdict": verdict, "problem": result.reason}
    document, found = result
    where = document.whereabouts(found)
    return {
        "id": str(document.id),
        "source": document.source,
        "row": document.row,
        **{
            name: getattr(found, name)
            for name in (*_FOUND, "confirmed", "caveat", "compromised_since", "tag_note")
        },
        "confirmed_passages": sum(span.confirmed for span in found.spans or ()),
        "keys_not_tried": ", ".join(found.keys_not_tried),
        "passages": len(found.spans or ()),
        "unread": ", ".join(document.unread),
        "guessed_encoding": document.guessed_encoding,
        "field": document.field,
        "places": ", ".join(where.get("places", ())),
        "cells": listed(where.get("cells", {})),
        "skipped": ", ".join(document.skipped),
        "left_out": ", ".join(document.left_out),
    }


def as_text(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    # After a semicolon too, since Excel splits there in half the world, quoted or not.
    value = re.sub(r";(?=[\s\"]*[=+\-@])", ";'", value)
    return f"'{value}" if _NOT_KEPT_AS_TEXT.match(value) else value
