"""Reading the rows of one shard, and writing back those that are kept."""

import io
import json
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from itertools import accumulate
from pathlib import Path
from typing import IO, Any

import pyarrow
import pyarrow.parquet

from dlmark.detection.detector import batched
from dlmark.documents import Problem, Row, format_of
from dlmark.documents.base import MOST_BYTES
from dlmark.documents.tables import json_row, parquet_columns
from dlmark.errors import InputError
from dlmark.scan.plan import Shard

_STRIPE_BYTES = 2**20

Batch = list[Row | Problem]


class JsonLines:
    """`batches` yields rows; `keep` copies some of the last batch, byte for byte, to `clean`."""

    def __init__(self, shard: Shard, _field: str, clean: Path | None, files: ExitStack) -> None:
        self._shard, self._files = shard, files
        self._compression = format_of(shard.name)[1]
        self._clean: Any = clean and files.enter_context(
            pyarrow.output_stream(clean, self._compression)
        )
        self._lines: list[bytes] = []

    def batches(self) -> Iterator[Batch]:
        for batch in batched(self._own_lines(), lambda item: len(item[1])):
            self._lines = [line for _, line in batch]
            yield [
                json_row(line, source)
                if line
                else Problem(source, f"the line is longer than {MOST_BYTES // 2**20} MB")
                for source, line in batch
            ]
        if self._damage is not None:
            raise self._damage

    def keep(self, wanted: Sequence[bool]) -> None:
        if self._clean is not None:
            self._clean.write(
                b"".join(line for line, kept in zip(self._lines, wanted, strict=True) if kept)
            )

    def _own_lines(self) -> Iterator[tuple[str, bytes]]:
        """(source, line), empty if overlong. Damage waits until the rows before it are out."""
        shard, offset = self._shard, 0
        self._damage: OSError | None = None
        try:
            stream = self._open()
            for number, line in enumerate(iter(lambda: stream.readline(MOST_BYTES), b""), 1):
                # Only a plain file tells its length, so a compressed one is dealt out in stripes.
                owner = (
                    offset // _STRIPE_BYTES % shard.parts
                    if self._compression
                    else offset * shard.parts // shard.size
                )
                offset += len(line)
                is_overlong = len(line) == MOST_BYTES
                while is_overlong and line and not line.endswith(b"\n"):
                    offset += len(line := stream.readline(MOST_BYTES))
                if owner == shard.part and (is_overlong or not line.isspace()):
                    yield f"{shard.name}:{number}", b"" if is_overlong else line
                elif owner > shard.part and not self._compression:
                    return
        except OSError as error:
            self._damage = error

    def _open(self) -> IO[bytes]:
        raw = (
            pyarrow.input_stream(self._shard.path, self._compression)
            if self._compression
            else self._shard.path.open("rb", buffering=0)
        )
        stream = self._files.enter_context(io.BufferedReader(raw, 2**16))
        if not json.detect_encoding(stream.peek(4)[:4]).startswith("utf-8"):
            raise InputError("the file is UTF-16 or UTF-32; save it as UTF-8")
        return stream


class Parquet:
    """Like `JsonLines`. The clean file has every column of the original."""

    def __init__(self, shard: Shard, field: str, clean: Path | None, files: ExitStack) -> None:
        self._shard = shard
        self._file = files.enter_context(
            pyarrow.parquet.ParquetFile(shard.path, buffer_size=2**20, pre_buffer=False)
        )
        self._columns = parquet_columns(self._file, field)
        self._clean: Any = clean and files.enter_context(
            pyarrow.parquet.ParquetWriter(clean, self._file.schema_arrow)
        )
        self._batch: Any = None

    def batches(self) -> Iterator[Batch]:
        shard, layout = self._shard, self._file.metadata
        # By rows and not by row groups, because a large file may have only one of those.
        first, last = (
            layout.num_rows * part // shard.parts for part in (shard.part, shard.part + 1)
        )
        ends = list(
            accumulate(layout.row_group(group).num_rows for group in range(layout.num_row_groups))
        )
        groups = range(bisect_right(ends, first), len(ends))
        row = ends[groups.start - 1] if groups.start else 0
        columns = None if self._clean else self._columns
        for whole in (
            self._file.iter_batches(512, list(groups), columns, use_threads=False)
            if first < last
            else ()
        ):
            start = max(row, first)
            self._batch = whole[start - row : last - row]
            records = self._batch.select(self._columns).to_pylist()
            yield [
                Row(f"{shard.name}:{number}", record)
                for number, record in enumerate(records, start + 1)
            ]
            if (row := row + len(whole)) >= last:
                return

    def keep(self, wanted: Sequence[bool]) -> None:
        if self._clean is not None and any(wanted):
            self._clean.write_batch(self._batch.filter(pyarrow.array(wanted)))
