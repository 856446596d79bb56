"""Taking answers out of the logs, while servers go on writing to them, and out of the indexes."""

import gzip
import os
import re
import stat
from collections.abc import Callable, Collection
from contextlib import nullcontext
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import IO

from dlmark.core.files import lock, locked
from dlmark.errors import InputError, first_line
from dlmark.trace import logs
from dlmark.trace.index import IN_FOLDER, Index, index_path

_NEW_FILE = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | getattr(os, "O_NOFOLLOW", 0)
_FIELD = re.compile(rb'"(time|caller|user)": ?"([^"]*)"')


@dataclass(frozen=True)
class Selection:
    """The lines that meet all that is given."""

    before: datetime | None = None
    callers: Collection[str] = ()
    users: Collection[str] = ()  # their hashes

    def __contains__(self, raw: bytes) -> bool:
        line = logs.parsed(raw) or {  # a torn line may still name someone
            name.decode(): value.decode(errors="replace") for name, value in _FIELD.findall(raw)
        }
        return (
            (not self.callers or line.get("caller") in list(self.callers))
            and (not self.users or line.get("user") in list(self.users))
            and (self.before is None or _is_before(line.get("time", ""), self.before))
        )


def forget(log: Path, selection: Selection, index: Path | None = None, *, dry: bool = False) -> int:
    """Gives the number of lines."""
    files, count = logs.log_files(log), 0
    for file in files:
        with logs.opened(file) as stream:
            own = sum(raw in selection for raw in stream)
        count += _rewrite(file.resolve(), selection) if own and not dry else own
    around = [folder for folder in log.resolve().parents if (folder / IN_FOLDER).exists()]
    within = [path.parent for path in log.rglob(IN_FOLDER)] if log.is_dir() else []
    indexes = [Index(one, []) for one in {*files, *within, *around} if index_path(one).exists()]
    for one in () if dry else [*indexes, *([Index(log, [], index)] if index else [])]:
        one.run(one.prune)
    return count


def _rewrite(file: Path, selection: Selection) -> int:
    """Servers wait only while the lines that came meanwhile are copied."""
    unfinished = file.with_name(f".{file.name}.forgetting")
    try:
        with locked(file.parent), logs.opened(file) as old:
            status = os.fstat(old.fileno())
            with os.fdopen(os.open(unfinished, _NEW_FILE, 0o600), "wb") as raw:
                is_gzip = logs.is_compressed(old)
                with gzip.GzipFile("", "wb", fileobj=raw) if is_gzip else nullcontext(raw) as new:
                    count, rest = _copy(old, new.write, selection, b"")
                    lock(old.fileno())
                    more, rest = _copy(old, new.write, selection, rest)
                    if not (is_torn_out := bool(rest) and rest in selection):
                        new.write(rest)
                raw.flush()
                os.fsync(raw.fileno())
            if hasattr(os, "chown"):
                os.chown(unfinished, status.st_uid, status.st_gid)
            unfinished.chmod(stat.S_IMODE(status.st_mode))
            if not os.path.samestat(status, file.stat()):
                raise InputError(f"{file} was rotated meanwhile; run the command again")
            unfinished.replace(file)
    except OSError as error:
        raise InputError(f"cannot change {file}: {first_line(error)}") from None
    finally:
        unfinished.unlink(missing_ok=True)
    return count + more + is_torn_out


def _copy(
    old: IO[bytes], write: Callable[[bytes], object], selection: Selection, rest: bytes
) -> tuple[int, bytes]:
    """Gives how many lines it left out, and the start of one that has no end yet."""
    count = 0
    while (rest := rest + old.readline()).endswith(b"\n"):
        if rest in selection:
            count += 1
        else:
            write(rest)
        rest = b""
    return count, rest


def _is_before(time: str, limit: datetime) -> bool:
    try:
        when = datetime.fromisoformat(time)
    except ValueError:
        return False
    return when.replace(tzinfo=when.tzinfo or UTC) < limit
