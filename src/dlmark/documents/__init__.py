"""Reading users' files. A file or row that cannot be read is yielded as a `Problem`, not raised."""

import sys
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import IO

from dlmark.documents.base import Document, Item, Options, Problem, Row
from dlmark.documents.fields import to_documents
from dlmark.documents.files import FileReader
from dlmark.documents.folders import files_under
from dlmark.documents.formats import FORMATS
from dlmark.errors import first_line

__all__ = [
    "FORMATS",
    "Document",
    "Options",
    "Problem",
    "Row",
    "documents_of",
    "read_documents",
    "read_items",
    "read_stream",
    "to_documents",
]


def read_documents(
    path: str | Path, *, field: str | None = None, format: str | None = None
) -> Iterator[Document | Problem]:
    return documents_of(path, Options(field, format=format))


def documents_of(
    path: str | Path, options: Options, leave_out: Collection[Path] = ()
) -> Iterator[Document | Problem]:
    """The documents of a file, of every file under a folder, or of standard input for "-"."""
    items = _items(path, options, {file.resolve() for file in leave_out})
    return (one for item in items for one in to_documents(item, options.field, options.id_field))


def read_items(path: str | Path, *, field: str, format: str | None = None) -> Iterator[Item]:
    """Like `read_documents`, but leaves the rows of tables whole."""
    return _items(path, Options(field, format=format))


def read_stream(
    stream: IO[bytes], name: str, *, field: str | None = None, format: str | None = None
) -> Iterator[Item]:
    return FileReader().read(stream, name, Options(field, format=format))


def _items(path: str | Path, options: Options, leave_out: Collection[Path] = ()) -> Iterator[Item]:
    if path == "-":
        yield from FileReader().read(sys.stdin.buffer, "-", options)
        return
    for file in files_under(Path(path)):
        if isinstance(file, Problem):
            yield file
            continue
        if leave_out and file.resolve() in leave_out and file != Path(path):
            continue
        try:
            with file.open("rb") as stream:
                yield from FileReader().read(stream, str(file), options)
        except OSError as error:
            yield Problem(str(file), first_line(error))
