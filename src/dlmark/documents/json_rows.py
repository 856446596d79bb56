"""JSON Lines and JSON, for every command."""

import codecs
import io
import json
import re
from collections.abc import Iterator
from typing import IO, Any

from dlmark.documents import secret_files, streams
from dlmark.documents.base import (
    MOST_BYTES,
    MOST_MEGABYTES,
    Options,
    Problem,
    Row,
    Skipped,
    plain_text,
    read_whole,
)
from dlmark.errors import InputError

_LIST_OF_OBJECTS = re.compile(r"\s*\[\s*\{")
_ONE_LINE_OBJECT = re.compile(r"\s*\{[^\r\n]*(?:\}[ \t]*[\r\n]|\Z)")
_SAVE_AS_UTF8 = "is not UTF-8, which JSON requires; save it as UTF-8, or give --encoding"


def encoding_of(head: bytes, options: Options) -> str:
    name = codecs.lookup(options.encoding or json.detect_encoding(head[:4])).name
    return "utf-8" if name == "utf-8-sig" else name


def is_lines(head: bytes, format: str, options: Options) -> bool:
    """Whether a file has a record a line. Each form is often saved under the other's suffix."""
    start = head.decode(encoding_of(head, options), errors="replace").removeprefix("\ufeff")
    if format == "jsonl":
        return not _LIST_OF_OBJECTS.match(start)
    return bool(_ONE_LINE_OBJECT.match(start))


def lines_of(stream: IO[bytes], encoding: str = "utf-8") -> Iterator[tuple[int, bytes | None]]:
    """Each line's size, and the line with its own end, in UTF-8, or None if it is overlong."""
    # Latin-1 maps bytes to characters one to one, so a line of UTF-8 comes out as it went in.
    read_as, write_as = ("latin-1", "latin-1") if encoding == "utf-8" else (encoding, "utf-8")
    lines = io.TextIOWrapper(stream, read_as, errors="replace", newline="")
    try:
        while line := lines.readline(MOST_BYTES):
            if (size := len(line)) < MOST_BYTES:
                yield size, line.encode(write_as)
                continue
            while line and not line.endswith(("\n", "\r")):
                size += len(line := lines.readline(MOST_BYTES))
            yield size, None
    finally:
        if not lines.closed:
            lines.detach()  # or it would close a stream that is not its own


def line_row(line: bytes | None, name: str, number: int) -> Row | Problem | None:
    """None for a blank line."""
    source = f"{name}:{number}"
    if line is None:
        return Problem(source, f"the line is longer than {MOST_MEGABYTES} MB")
    if not (content := line.removeprefix(codecs.BOM_UTF8)) or content.isspace():
        return None
    try:
        return _record(json.loads(content.decode("utf-8", "surrogatepass")), name, number, line)
    except UnicodeError:
        return Problem(source, f"the line {_SAVE_AS_UTF8}")
    except json.JSONDecodeError as error:
        return Problem(source, f"not valid JSON: {error.msg} (column {error.colno})")
    except (ValueError, RecursionError):
        return Problem(source, "the JSON is nested too deeply, or holds too long a number")


def line_rows(stream: IO[bytes], name: str, encoding: str) -> Iterator[Row | Problem]:
    for number, (_, line) in enumerate(lines_of(stream, encoding), 1):
        if row := line_row(line, name, number):
            yield row


def records(stream: IO[bytes], name: str, encoding: str) -> Iterator[Row | Problem]:
    """A list of records, or one record."""
    data = read_whole(stream)
    try:
        value = json.loads(data.decode(encoding).removeprefix("\ufeff"))
    except UnicodeError:
        raise InputError(f"the file {_SAVE_AS_UTF8}") from None
    except json.JSONDecodeError as error:
        if error.msg != "Extra data":
            raise InputError(f"not valid JSON: {error.msg} (line {error.lineno})") from None
        yield from line_rows(io.BytesIO(data), name, encoding)
        return
    is_many = isinstance(value, list) and not streams.is_stream(value)
    for number, record in enumerate(value if is_many else [value], 1):
        yield _record(record, name, number)


def stream_row(data: bytes, name: str, options: Options) -> Row:
    """A saved stream. A line that is no event, as the last may be, is judged as it stands."""
    file = plain_text(data, options.encoding)
    events, others = streams.events_in(re.split("[\r\n]+", file.text))
    fields = streams.joined(events) | ({"other lines": "\n".join(others)} if others else {})
    return Row(name, fields, guessed_encoding=file.guessed_encoding, unread=file.unread)


def _record(value: Any, name: str, number: int, raw: bytes | None = None) -> Row | Problem:
    source = f"{name}:{number}"
    if isinstance(value, list) and any(isinstance(one, list | dict) for one in value):
        value = {"messages": value}
    if not isinstance(value, dict):
        return Problem(source, "not a JSON object")
    if secret_files.is_key_record(value):
        return Skipped(source, secret_files.refusal("a dlmark key"))
    return Row(source, value, number, raw=raw)
