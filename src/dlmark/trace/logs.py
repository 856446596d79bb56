"""Finding and reading answer logs, also rotated and compressed ones."""

import gzip
import json
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, cast

from dlmark.errors import InputError, first_line

Line = dict[str, Any]

_GZIP = b"\x1f\x8b"
_HEAD_BYTES = 2**16
_OURS = re.compile(rb'(?m)^(?:\xef\xbb\xbf)?\s*\{(?=.*"time":)(?=.*"caller":).*"outcome":')


def check(log: Path) -> None:
    if not log.is_dir():
        with opened(log) as stream:
            head = stream.read(_HEAD_BYTES)
        if head.strip() and not _is_log(head):
            raise InputError(f"{log} is not an answer log of dlmark's")


def log_files(log: Path) -> list[Path]:
    """The file, or every log under the folder. Other files may lie among them."""
    if not log.is_dir():
        check(log)
        return [log]
    files = []
    for path in sorted(_files_under(log)):
        try:
            with opened(path) as stream:
                files += [path] if _is_log(stream.read(_HEAD_BYTES)) else []
        except InputError:
            if path.exists():  # or else it was rotated away just now
                raise
    return files


def _files_under(folder: Path) -> Iterator[Path]:
    try:
        paths = [path for path in folder.iterdir() if not path.name.startswith(".")]
    except OSError as error:
        raise InputError(f"cannot read the answer logs in {folder}: {first_line(error)}") from None
    for path in paths:
        if path.is_file():
            yield path
        elif path.is_dir() and not path.is_symlink():
            yield from _files_under(path)


def _is_log(head: bytes) -> bool:
    return bool(_OURS.search(head)) and not head.startswith(b"SQLite")


def is_compressed(stream: IO[bytes]) -> bool:
    return isinstance(stream, gzip.GzipFile)


@contextmanager
def opened(path: Path) -> Iterator[IO[bytes]]:
    try:
        if path.exists() and not path.is_file():  # a pipe would wait for ever
            raise InputError(f"the answer log {path} is not a plain file")
        with path.open("rb") as file:
            is_gzip = file.peek(2).startswith(_GZIP)
            yield cast(IO[bytes], gzip.GzipFile(fileobj=file)) if is_gzip else file
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"cannot read the answer log {path}: {first_line(error)}") from None


def parsed(raw: bytes) -> Line | None:
    """None for a line that is torn, or none of ours."""
    try:
        line = json.loads(raw)
    except (ValueError, RecursionError):
        return None
    is_ours = isinstance(line, dict) and all(isinstance(line.get(x), str) for x in ("id", "time"))
    return line if is_ours else None
