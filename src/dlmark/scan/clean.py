"""Copying a shard without its marked documents, its unreadable rows and our own secrets."""

import codecs
import json
import shutil
from array import array
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import Any

import pyarrow
import pyarrow.ipc
import pyarrow.parquet

from dlmark.documents import Document, Options, Row, secret_files
from dlmark.documents.base import Item
from dlmark.documents.columnar import Table
from dlmark.documents.files import opened
from dlmark.documents.formats import PROSE
from dlmark.scan.plan import Cut, Shard

_KEEPS_LINES = ("jsonl", "json", "csv", "tsv", "unquoted-tsv")
_WRITERS_NAME_OF_CODEC = {"UNCOMPRESSED": "NONE", "LZ4_RAW": "LZ4"}


def holds_secret(item: Item) -> bool:
    """In any field, since a row is copied whole."""
    if isinstance(item, Document):
        return secret_files.STARRED_OUT in item.skipped
    return isinstance(item, Row) and _has_secret(item.fields)


def _has_secret(value: Any) -> bool:
    waiting = [value]
    while waiting:
        if isinstance(value := waiting.pop(), str):
            if secret_files.blanked(value) != value:
                return True
        elif isinstance(value, dict):
            if secret_files.is_key_record(value):
                return True
            waiting += value.values()
        elif isinstance(value, list):
            waiting += value
    return False


class Copy:
    """`add` takes each item, and `finish` gives the suffix to add to the file's name.

    A table keeps its format. Anything else is copied as it is if nothing in it has to go, and is
    otherwise written as JSON Lines.
    """

    def __init__(self, shard: Shard, options: Options, path: Path) -> None:
        self._shard, self._options, self._path = shard, options, path
        self._stream: Any = None
        self._numbers = array("q")
        self._kept, self._is_list = 0, False
        self._format: str | None = None
        self._heading, self._dropped = b"", 0

    def add(self, item: Item, stays: bool) -> None:
        if isinstance(item, Row):
            self._heading += item.heading
        if stays:
            self._keep(item)
        else:
            self._dropped += 1

    def _keep(self, item: Item) -> None:
        if self._format is None:
            self._begin(item)
        self._kept += 1
        if self._format in ("parquet", "arrow") and isinstance(item, Row):
            self._numbers.append((item.number or 0) - 1)
        elif self._format in _KEEPS_LINES and isinstance(item, Row):
            comma = b",\n" if self._is_list and self._kept > 1 else b""
            self._stream.write(
                self._heading + (item.raw or comma + json.dumps(item.fields).encode())
            )
            self._heading = b""
        elif self._format not in PROSE:
            own = item.fields if isinstance(item, Row) else {"text": getattr(item, "text", None)}
            record = json.dumps({"source": item.source, **own}, default=str)
            self._stream.write(record.encode() + b"\n")

    def finish(self) -> str | None:
        """None if nothing is left."""
        if self._stream is not None:
            self._stream.write(b"\n]\n" * self._is_list)
            self._stream.close()
        if self._format is None:
            return None
        if self._format in ("parquet", "arrow"):
            self._write_columns()
        elif self._format not in _KEEPS_LINES:
            if self._dropped:
                return ".jsonl"
            shutil.copyfile(self._shard.path, self._path)
        return ""

    def _begin(self, first: Item) -> None:
        with self._shard.path.open("rb") as stream:
            file = opened(stream, self._shard.name, self._options)
        self._format, self._compression = file.format, file.compression
        if file.format in _KEEPS_LINES and isinstance(first, Row):
            self._stream = pyarrow.output_stream(self._path, file.compression)
            self._is_list = first.raw is None
            # The copy is UTF-8, which Excel knows only by its mark.
            had_mark = file.head.startswith((codecs.BOM_UTF8, b"\xff\xfe", b"\xfe\xff"))
            marked = file.format not in ("jsonl", "json") and (
                had_mark or first.guessed_encoding or self._options.encoding
            )
            self._stream.write(codecs.BOM_UTF8 * bool(marked))
            self._stream.write(b"[\n" * self._is_list)
        elif file.format not in (*PROSE, "parquet", "arrow"):
            self._stream = pyarrow.output_stream(self._path, None)

    def _write_columns(self) -> None:
        """With every column, and with the original's codecs and row groups."""
        shard = self._shard
        with (
            shard.path.open("rb") as stream,
            pyarrow.output_stream(self._path, self._compression) as sink,
        ):
            file = opened(stream, shard.name, self._options)
            table = Table(file.stream, shard.name, file.format, self._options)
            table.check_growth(None)
            with _writer(table, sink) as writer:
                for _, slices in groupby(self._kept_slices(table), key=lambda pair: pair[0]):
                    group = pyarrow.Table.from_batches([rows for _, rows in slices])
                    if table.parquet:
                        writer.write_table(group, row_group_size=len(group))
                    else:
                        writer.write_table(group)

    def _kept_slices(self, table: Table) -> Iterator[tuple[int, Any]]:
        """(row group, rows). By slices, because `filter` does not take every type of column."""
        wanted = set(self._numbers)
        start = self._shard.start if self._shard.cut is Cut.ROWS else 0
        for first, group, batch in table.stretch(None, start, self._numbers[-1] + 1):
            stays = [first + index in wanted for index in range(len(batch))]
            for is_kept, run in groupby(range(len(batch)), key=stays.__getitem__):
                if is_kept:
                    indices = list(run)
                    yield group, batch.slice(indices[0], len(indices))


def _writer(table: Table, sink: Any) -> Any:
    if table.parquet is None:
        new = pyarrow.ipc.new_file if table.is_arrow_file else pyarrow.ipc.new_stream
        return new(sink, table.schema)
    group = table.parquet.metadata.row_group(0)
    chunks = map(group.column, range(group.num_columns))
    codec_of = {
        chunk.path_in_schema: _WRITERS_NAME_OF_CODEC.get(chunk.compression, chunk.compression)
        for chunk in chunks
    }
    # One name where it can be, as the writer may name the parts of a nested column otherwise.
    shared = set(codec_of.values())
    compression = shared.pop() if len(shared) == 1 else codec_of
    return pyarrow.parquet.ParquetWriter(sink, table.schema, compression=compression)
