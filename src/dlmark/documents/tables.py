"""The rows of CSV, TSV and workbooks, numbered as a spreadsheet shows them."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice, zip_longest
from typing import Any, TypeGuard
from zipfile import ZipFile, is_zipfile

from dlmark.documents.base import (
    MOST_BYTES,
    SAMPLE_ROWS,
    TEXT,
    Options,
    Problem,
    Row,
    counted,
    plain_text,
    read_whole,
)
from dlmark.documents.columns import name_column
from dlmark.documents.fields import is_required, missing_field
from dlmark.documents.headers import Header, has_prose, header_of, lettered
from dlmark.errors import InputError

_DELIMITERS = ",;\t|"
_EXCELS_HINT = re.compile(r'"?sep=(.)"?[\r\n]\n?', re.IGNORECASE)  # a line that it does not show
_BESIDE_CELLS = {
    "picture": "^(?:xl/media|Pictures)/.",
    "drawing": r"^xl/drawings/drawing\d+\.xml",
    "comment list": r"^xl/comments.*\.xml",
    "comment thread list": r"^xl/threadedComments/.*\.xml",
}
_IN_ODS = {
    "note": rb"<office:annotation[ >]",
    "drawing": rb"<draw:(?:text-box|custom-shape|rect|ellipse|caption|object)[ >]",
}
# The head of an Obj record of [MS-XLS], with its type. Form controls are left out.
_XLS_OBJECT = re.compile(rb"\x5d\0..\x15\0\x12\0([\x02-\x06\x08\x19\x1e])\0", re.DOTALL)
_XLS_KINDS = {b"\x08": "picture", b"\x19": "note"}

Record = tuple[list[str], list[str]]  # the cells, and the lines that they came from


def delimited_rows(
    data: bytes, name: str, format: str, options: Options
) -> Iterator[Row | Problem]:
    csv.field_size_limit(max(csv.field_size_limit(), MOST_BYTES))
    file = plain_text(data, options.encoding)
    hint = _EXCELS_HINT.match(file.text)
    lines = io.StringIO(file.text[hint.end() if hint else 0 :], newline="").readlines()
    delimiters = hint[1] if hint else "\t" if format == "unquoted-tsv" else _DELIMITERS
    delimiter, header = _dialect(lines, delimiters, options)
    if not any(header.names):
        return
    is_unquoted = format == "unquoted-tsv" or (
        delimiter == "\t" and options.format != "csv" and _has_no_quoting(lines, len(header.names))
    )
    records = _unquoted(lines) if is_unquoted else _quoted(lines, delimiter)
    if missing := _missing(name, options.field, header, (cells for cells, _ in records)):
        yield missing
        return
    heading = ""
    for number, (cells, own) in enumerate(records, 1):
        source, raw = f"{name}:{number}", "".join(own)
        if not (row := _row(source, number, header, cells, options.field)):
            heading += raw * (number <= header.body)
        elif len(own) > 1 and not _is_valid(own, delimiter):
            reason = f"a stray quote mark joins this row to the next {len(own) - 1:,} line(s)"
            yield Problem(source, reason, sample=(row.fields,))
        elif number > header.body and _spills_over(cells, raw, header):
            reason = f"more cells than the header has; quote text that holds {delimiter!r}"
            yield Problem(source, reason, sample=(row.fields,))
        else:
            yield replace(
                row,
                guessed_encoding=file.guessed_encoding,
                raw=raw.encode(),
                heading=heading.encode(),
                unread=file.unread
                if "\ufffd" in raw or (file.guessed_encoding and not raw.isascii())
                else (),
            )
            heading = ""


def _dialect(lines: list[str], delimiters: str, options: Options) -> tuple[str, Header]:
    """The delimiter under which the header names the field, or else most rows match the header."""

    def tried(delimiter: str) -> tuple[tuple[bool, int, int], str, Header]:
        top = [cells for cells, _ in islice(_quoted(lines, delimiter), SAMPLE_ROWS)]
        header = header_of(top, options)
        width = len(header.names)
        matching = sum(len(cells) == width > 1 for cells in top)
        names_it = header.text is not None and not header.names[header.text].endswith("\t")
        return (names_it, matching, width), delimiter, header

    return max(map(tried, delimiters), key=lambda attempt: attempt[0])[1:]


def _spills_over(cells: list[str], line: str, header: Header) -> bool:
    """If the text is quoted, it is whole, and the cells past the header are notes."""
    if not "".join(cells[len(header.names) :]).strip():
        return False
    text = max(cells, key=len) if header.text is None else cells[header.text]
    return not text or '"{}"'.format(text.replace('"', '""')) not in line


def _quoted(lines: list[str], delimiter: str) -> Iterator[Record]:
    """Forgiving, as a spreadsheet is, so that the rows are the ones that it shows."""
    reader, done = csv.reader(lines, delimiter=delimiter, skipinitialspace=True), 0
    for cells in reader:
        yield cells, lines[done : reader.line_num]
        done = reader.line_num


def _unquoted(lines: list[str]) -> Iterator[Record]:
    return ((line.rstrip("\r\n").split("\t"), [line]) for line in lines)


def _is_valid(lines: list[str], delimiter: str) -> bool:
    try:
        list(csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True))
    except csv.Error:
        return False
    return True


def _has_no_quoting(lines: list[str], width: int) -> bool:
    """A spreadsheet quotes the cells of a TSV, and other programs do not. Tell which this is."""
    doubtful = None
    for number, (cells, own) in enumerate(_quoted(lines, "\t"), 1):
        each_is_a_row = all(
            line.count("\t") == width - 1 and not line.startswith(("\t", '"\n', '"\r'))
            for line in own
            if line.strip()
        )
        if each_is_a_row and (not _is_valid(own, "\t") or 0 < len(cells) < width):
            return True
        if each_is_a_row and width > 1 and sum(bool(line.strip()) for line in own) > 1:
            doubtful = doubtful or number
    if doubtful:
        raise InputError(
            f"the quote marks in row {doubtful} may enclose one cell or belong to the text of "
            "several rows, so save the table as CSV or XLSX; or say which, with --format csv or "
            "--format unquoted-tsv"
        )
    return False


def _row(
    source: str, number: int, header: Header, cells: list[str], field: str | None
) -> Row | None:
    """None for a title, an empty row or the header. Prose above the header is judged too."""
    if not "".join(cells).strip() or (number == header.body and header.cells):
        return None
    if number <= header.body:
        fields = {field or TEXT: "\n".join(filter(None, cells))}
        return Row(source, fields, number, is_above_header=True) if has_prose(cells) else None
    if len(cells) > 1 and cells == header.cells:
        return None
    return Row(source, _fields(header, cells), number)


def _fields(header: Header, cells: list[str]) -> dict[str, Any]:
    named = enumerate(zip_longest(header.names, cells, fillvalue=""))
    return {name or lettered(n): cell for n, (name, cell) in named if name or cell.strip()}


def _missing(
    name: str, field: str | None, header: Header, rows: Iterable[list[str]]
) -> Problem | None:
    if header.text is not None or not (field and is_required(field)):
        return None
    body = islice(filter(any, islice(rows, header.body, None)), SAMPLE_ROWS)
    return missing_field(name, field, header.names, [_fields(header, cells) for cells in body])


def sheet_rows(data: bytes, name: str, options: Options) -> list[Row | Problem]:
    """Of every sheet of a workbook. Each is named, if there are several."""
    from python_calamine import CalamineWorkbook, PasswordError

    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(data))
    except PasswordError:
        raise InputError("the workbook needs a password") from None
    sheets = {
        title: [list(map(_cell, row)) for row in rows]
        for title in book.sheet_names
        if (rows := book.get_sheet_by_name(title).to_python(skip_empty_area=False))
    }
    each = [
        list(_sheet(rows, f"{name}/{title}" if len(sheets) > 1 else name, options))
        for title, rows in sheets.items()
    ]
    if options.id_field is not None:
        _share_names([[row for row in own if _is_in_body(row)] for own in each], options.id_field)
    found = list(chain(*each))
    if sum(len(cell) for rows in sheets.values() for row in rows for cell in row) > 2 * MOST_BYTES:
        raise InputError(f"it unpacks to more than the limit of {2 * MOST_BYTES // 2**20} MB")
    if found and (unread := _beside_cells(data)):
        found.append(Problem(name, f"only cells were read, and not: {', '.join(unread)}"))
    return found


def _sheet(rows: list[list[str]], name: str, options: Options) -> Iterator[Row | Problem]:
    header = header_of(rows[:SAMPLE_ROWS], options)
    if missing := _missing(name, options.field, header, rows):
        yield missing
        return
    for number, cells in enumerate(rows, 1):
        if row := _row(f"{name}:{number}", number, header, cells, options.field):
            yield row


def _is_in_body(item: Row | Problem) -> TypeGuard[Row]:
    return isinstance(item, Row) and not item.is_above_header


def _share_names(sheets: list[list[Row]], id_field: str) -> None:
    """If one sheet has the chosen column of names, each of the others uses its own."""
    lacking = [rows for rows in sheets if rows and not rows[0].has(id_field)]
    for rows in lacking if len(lacking) < sum(map(bool, sheets)) else ():
        own = name_column([row.fields for row in rows[:SAMPLE_ROWS]])
        for row in rows:
            row.fields[id_field] = row.fields[own] if own else None


def _cell(value: Any) -> str:
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _beside_cells(data: bytes) -> tuple[str, ...]:
    if not is_zipfile(io.BytesIO(data)):
        return counted(Counter(_XLS_KINDS.get(n, "drawing") for n in _XLS_OBJECT.findall(data)))
    with ZipFile(io.BytesIO(data)) as archive:
        names = archive.namelist()
        content = read_whole(archive.open("content.xml")) if "content.xml" in names else b""
    things = Counter(
        kind
        for kind, pattern in _BESIDE_CELLS.items()
        for name in names
        if re.search(pattern, name)
    )
    things.update({kind: len(re.findall(pattern, content)) for kind, pattern in _IN_ODS.items()})
    return counted(things)
