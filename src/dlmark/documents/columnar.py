"""The rows of Parquet and Arrow files."""

import io
import math
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import IO, Any

import pyarrow
import pyarrow.ipc
import pyarrow.parquet

from dlmark.documents.base import (
    MOST_BYTES,
    MOST_MEGABYTES,
    SAMPLE_ROWS,
    TEXT,
    Options,
    Problem,
    Row,
    read_whole,
)
from dlmark.documents.confined import confined
from dlmark.documents.fields import columns_named, is_required, missing_field, text_fields
from dlmark.errors import TooLargeError, first_line

MOST_GROWTH = 200  # times its own size that a file may unpack to, beyond MOST_BYTES
_TRIED_FIRST_BYTES = 16 * 2**20
_MOST_BATCH_ROWS = 512
_WORDS_OR_WHOLE = re.compile("string|^(?:dictionary<values=)?u?int")
_GROWS_TOO_MUCH = (
    f"it unpacks to more than the limit of {MOST_MEGABYTES} MB and {MOST_GROWTH} times its size"
)


class Table:
    """A file of either kind. `missing` is the problem, if it lacks the text's column."""

    def __init__(self, stream: IO[bytes], name: str, format: str, options: Options) -> None:
        self._stream = stream if stream.seekable() else io.BytesIO(read_whole(stream))
        self._name, self._format = name, format
        self.size = self._stream.seek(0, io.SEEK_END)
        self._stream.seek(0)
        self.parquet: Any = None
        if format == "parquet":
            self.parquet = pyarrow.parquet.ParquetFile(
                self._stream, buffer_size=2**20, pre_buffer=False
            )
        self.is_arrow_file = self.parquet is None and self._stream.read(6) == b"ARROW1"
        self.schema = self.parquet.schema_arrow if self.parquet else self._arrow().schema
        self._names = tuple(self.schema.names)
        self._texts = columns_named(text_fields(options.field), self._names)
        named = [*self._texts, *columns_named([options.id_field or "id", "tag"], self._names)]
        self.columns = [
            one.name
            for one in self.schema
            if one.name in named or _WORDS_OR_WHOLE.search(str(one.type))
        ]
        is_missing = not (self._texts if is_required(options.field) else self.columns)
        self.missing = (
            missing_field(name, options.field or TEXT, self._names) if is_missing else None
        )

    def check_growth(self, columns: list[str] | None) -> None:
        """A small file is unpacked once on trial, to be refused before any row is judged."""
        if self.size <= _TRIED_FIRST_BYTES:
            self._stream.seek(0)
            confined(_unpack, self._stream.read(), self._format, columns)

    def stretch(
        self, columns: list[str] | None, start: int = 0, stop: float = math.inf
    ) -> Iterator[tuple[int, int, Any]]:
        """These rows in batches, each after the index of its first row and that of its group."""
        row = 0
        for group, (count, batches) in enumerate(self._groups(columns)):
            if row + count <= start:
                row += count
                continue
            for batch in batches:
                first, last = max(row, start), int(min(row + len(batch), stop))
                if first < last:
                    yield first, group, batch[first - row : last - row]
                row += len(batch)
                if row >= stop:
                    return

    def rows(self, batch: Any, first: int) -> Iterator[Row | Problem]:
        """Cell by cell, so that a bad one costs only its row."""
        columns = {name: batch.column(name) for name in self.columns}
        for index in range(len(batch)):
            source = f"{self._name}:{first + index}"
            try:
                fields = {name: self._value(name, cells[index]) for name, cells in columns.items()}
            except UnicodeError:
                yield Problem(source, "a cell is not valid UTF-8")
            except (ValueError, OverflowError, pyarrow.ArrowException) as error:
                yield Problem(source, f"a cell cannot be read: {first_line(error)}")
            else:
                yield Row(source, fields, first + index, self._names)

    def _value(self, name: str, cell: Any) -> Any:
        try:
            return cell.as_py()
        except (ValueError, OverflowError, pyarrow.ArrowException):
            if self._texts and name not in self._texts:  # what is not judged may hold anything
                return None
            raise

    def all_rows(self) -> Iterator[Row | Problem]:
        if not self.missing:
            yield from self._rows_up_to(math.inf)
            return
        rows = self._rows_up_to(SAMPLE_ROWS) if self.columns else ()
        yield replace(self.missing, sample=tuple(r.fields for r in rows if isinstance(r, Row)))

    def _rows_up_to(self, stop: float) -> Iterator[Row | Problem]:
        self.check_growth(self.columns)
        for first, _, batch in self.stretch(self.columns, 0, stop):
            yield from self.rows(batch, first + 1)

    def _groups(self, columns: list[str] | None) -> Iterator[tuple[int, Iterator[Any]]]:
        """The number of rows in each, and its batches, which are read only if asked for."""
        if self.parquet is not None:
            for index in range(self.parquet.num_row_groups):
                yield self.parquet.metadata.row_group(index).num_rows, self._group(index, columns)
            return
        batches = reader = self._arrow()
        if self.is_arrow_file:
            batches = map(reader.get_batch, range(reader.num_record_batches))
        for batch in batches:
            yield len(batch), iter([batch.select(columns) if columns else batch])

    def _group(self, index: int, columns: list[str] | None) -> Iterator[Any]:
        rows = self._safe_batch_rows(index, columns)
        yield from self.parquet.iter_batches(rows, [index], columns, use_threads=False)

    def _arrow(self) -> Any:
        self._stream.seek(0)
        return (pyarrow.ipc.open_file if self.is_arrow_file else pyarrow.ipc.open_stream)(
            self._stream
        )

    def _safe_batch_rows(self, index: int, columns: list[str] | None) -> int:
        """Each row can repeat the longest value, and that can be as long as its column."""
        group = self.parquet.metadata.row_group(index)
        chunks = [group.column(number) for number in range(group.num_columns)]
        if columns:
            chunks = [
                chunk
                for chunk in chunks
                if any(f"{chunk.path_in_schema}.".startswith(f"{name}.") for name in columns)
            ]
        stored = sum(chunk.total_compressed_size for chunk in chunks)
        unpacked = sum(chunk.total_uncompressed_size for chunk in chunks)
        allowed = MOST_BYTES + MOST_GROWTH * min(stored, self.size)
        if unpacked > allowed:
            raise TooLargeError(_GROWS_TOO_MUCH)
        return int(min(_MOST_BATCH_ROWS, allowed // max(unpacked, 1)))


def _unpack(data: bytes, format: str, columns: list[str] | None) -> None:
    left = MOST_BYTES + MOST_GROWTH * len(data)
    for _, _, batch in Table(io.BytesIO(data), "", format, Options()).stretch(columns):
        for cells in batch.columns:
            left -= _size(cells) + len(cells)
        if left < 0:
            raise TooLargeError(_GROWS_TOO_MUCH)


def _size(cells: Any) -> int:
    """Once read. A dictionary or a view stores a repeated value only once."""
    if pyarrow.types.is_string_view(cells.type):
        return int(cells.cast(pyarrow.large_string()).nbytes)
    if pyarrow.types.is_dictionary(cells.type):
        uses = cells.indices.drop_null().value_counts().to_pylist()
        return sum(use["counts"] * cells.dictionary.slice(use["values"], 1).nbytes for use in uses)
    return int(cells.nbytes)
