"""Reading the rows of one shard."""

import io
from collections.abc import Iterator
from typing import IO

from dlmark.documents import Options, Problem, json_rows
from dlmark.documents.base import Item
from dlmark.documents.columnar import Table
from dlmark.documents.files import FileReader, opened
from dlmark.errors import InputError, first_line
from dlmark.scan.plan import Cut, Shard

_STRIPE_BYTES = 2**20


def items_of(shard: Shard, options: Options) -> Iterator[Item]:
    """Damage is yielded as a problem, after the rows before it."""
    is_empty = shard.parts == 1
    for item in _items(shard, options):
        is_empty = False
        yield item
    if is_empty:
        yield Problem(shard.name, "the file has no rows")


def _items(shard: Shard, options: Options) -> Iterator[Item]:
    with shard.path.open("rb") as stream:
        if shard.cut is Cut.NONE:
            if shard.part == 0:
                yield from FileReader().read(stream, shard.name, options)
            return
        try:
            if shard.cut is Cut.ROWS:
                table = Table(stream, shard.name, "parquet", options)
                table.check_growth(table.columns)
                for first, _, batch in table.stretch(table.columns, shard.start, shard.stop):
                    yield from table.rows(batch, first + 1)
            else:
                for number, line in _lines(shard, stream, options):
                    if row := json_rows.line_row(line, shard.name, number):
                        yield row
        except Exception as error:  # each library fails on a damaged file in ways of its own
            if getattr(error, "errno", None):  # the system's fault, so a rerun may do
                raise
            cause = error if isinstance(error, InputError) else first_line(error)
            yield Problem(
                shard.name,
                f"part {shard.part + 1} of {shard.parts} cannot be read to its end: {cause}",
            )


def count_lines(shard: Shard) -> int:
    with shard.path.open("rb") as stream:
        return sum(1 for _ in _lines_in_range(shard, stream))


def _lines(shard: Shard, stream: IO[bytes], options: Options) -> Iterator[tuple[int, bytes | None]]:
    if shard.cut is Cut.BYTES:
        yield from enumerate(_lines_in_range(shard, stream), shard.lines_before + 1)
        return
    offset = 0
    unpacked = opened(stream, shard.name, options).stream
    for number, (size, line) in enumerate(json_rows.lines_of(unpacked), 1):
        if offset // _STRIPE_BYTES % shard.parts == shard.part:
            yield number, line
        offset += size


def _lines_in_range(shard: Shard, stream: IO[bytes]) -> Iterator[bytes | None]:
    """From one byte earlier, where the end of the line before may be."""
    offset = stream.seek(max(0, shard.start - 1), io.SEEK_SET)
    for size, line in json_rows.lines_of(stream):
        if offset >= shard.stop:
            return
        if offset >= shard.start:
            yield line
        offset += size
