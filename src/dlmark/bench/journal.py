"""A JSON Lines file that only grows, and that survives being killed in the middle of a line."""

import json
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from filelock import FileLock

Record = dict[str, Any]


def extend_to(path: Path, count: int, make: Callable[[int], Iterable[Record]]) -> list[Record]:
    """The first `count` records. `make(done)` is asked for those that are not there yet."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{path}.lock"):  # another run may be making the same records
        if (done := len(read(path))) < count:
            _append(path, make(done))
        return read(path)[:count]


def read(path: Path) -> list[Record]:
    lines = path.read_bytes().split(b"\n") if path.exists() else []
    return [json.loads(line) for line in lines[:-1]]


def append(path: Path, records: Iterable[Record]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{path}.lock"):
        _append(path, records)


def _append(path: Path, records: Iterable[Record]) -> None:
    with path.open("ab") as file:
        file.truncate(path.read_bytes().rfind(b"\n") + 1)
        for record in records:
            file.write(json.dumps(record).encode() + b"\n")
            file.flush()
