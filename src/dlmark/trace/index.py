"""An index of answer logs in SQLite. It mirrors them, so it can be deleted at any time."""

import hashlib
import json
import os
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO, Any, NamedTuple, TypeVar

import numpy as np

from dlmark.core.arrays import Ints
from dlmark.core.files import open_locked
from dlmark.errors import InputError, first_line
from dlmark.trace import logs
from dlmark.trace.anchors import anchors_of_answers
from dlmark.trace.fingerprints import UNIT_BYTES, Units, parts_of, unpacked
from dlmark.trace.secrets import Secret

T = TypeVar("T")

SUFFIX, IN_FOLDER = ".sqlite", "dlmark-trace.sqlite"
MOST_POSTINGS = 256  # that are read for one anchor, newest first
_APPLICATION, _VERSION = 0x646C6D6B, 1
_NUMBER_BITS = 32
_NUMBER = (1 << _NUMBER_BITS) - 1
_ANSWERS_AT_ONCE = 2000
_ANCHORS_AT_ONCE = 2**24  # each batch rewrites most of the table
_TAIL_BYTES = 4096
_SCHEMA = f"""
BEGIN;
PRAGMA application_id = {_APPLICATION};
PRAGMA user_version = {_VERSION};
CREATE TABLE sources (
    number INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT, stamp TEXT, read INTEGER, tail BLOB,
    counts TEXT
);
CREATE TABLE answers (
    number INTEGER PRIMARY KEY AUTOINCREMENT, source INTEGER, whole INTEGER, facts TEXT,
    secret TEXT, fingerprint BLOB
);
CREATE INDEX by_source ON answers (source);
CREATE INDEX by_whole ON answers (whole);
CREATE TABLE anchors (hash_and_answer INTEGER PRIMARY KEY);
COMMIT;
"""


class Record(NamedTuple):
    number: int
    facts: logs.Line  # the line, without its fingerprint
    secret: Secret | None
    units: Units | None


class Coverage(NamedTuple):
    answers: int
    whole_only: int  # of those, the ones that were logged without a fingerprint
    unreadable: int  # and the ones whose secret is not at hand, or that are damaged
    secrets: list[Secret]  # of the others


@dataclass
class _Source:
    """How far a log has been read. `tail` tells it from another file of that name."""

    number: int
    name: str
    stamp: str = ""  # of the file, when it was last read to its end
    read: int = 0
    tail: bytes = b""
    # Of answers, by the id of their secret, with "?" if it was not at hand; or "damaged" or "none".
    counts: dict[str, int] = field(default_factory=dict)


def index_path(log: Path) -> Path:
    return log / IN_FOLDER if log.is_dir() else Path(f"{log}{SUFFIX}")


class Index:
    def __init__(self, log: Path, secrets: Sequence[Secret], path: Path | None = None) -> None:
        self.log, self.path = log, path or index_path(log)
        self._secrets = {secret.id: secret for secret in secrets}
        self._database: sqlite3.Connection
        self._waiting: list[Ints] = []  # anchors, until there are enough to sort

    def run(self, work: Callable[[], T]) -> T:
        """All else is called within this. If the file is damaged, it is made anew."""
        try:
            with self._in_turn():
                try:
                    with self._connected():
                        return work()
                except sqlite3.DatabaseError as error:
                    if isinstance(error, sqlite3.OperationalError):  # such as a full disk
                        raise
                self._discard()
                with self._connected():
                    return work()
        except (OSError, sqlite3.Error) as error:
            raise InputError(
                f"cannot keep the index {self.path}: {first_line(error)}; name another with --index"
            ) from None

    def update(self, advance: Callable[[float], None] = lambda _: None) -> None:
        """Read what is new, and drop what is gone. `advance` is told the share done."""
        files = self._follow(logs.log_files(self.log))
        total, done = sum(path.stat().st_size for path, _ in files) or 1, 0
        for path, source in files:
            stamp = _stamp(path)
            with logs.opened(path) as stream:
                stream.seek(source.read)
                while lines := _whole_lines(stream):
                    self._add(source, lines)
                    if sum(map(len, self._waiting)) >= _ANCHORS_AT_ONCE:
                        self._commit()
                    advance((done + os.lseek(stream.fileno(), 0, os.SEEK_CUR)) / total)
                    if len(lines) < _ANSWERS_AT_ONCE:  # a torn line may have been passed
                        break
            source.stamp, done = stamp, done + int(stamp.partition(" ")[0])
            self._save(source)
        self._commit()

    def prune(self) -> None:
        """Drop what the logs no longer hold. This needs no secret."""
        self._follow(logs.log_files(self.log))
        self._commit()

    def coverage(self) -> Coverage:
        counts = [pair for source in self._sources() for pair in source.counts.items()]
        total = sum(count for _, count in counts)
        older = sum(count for name, count in counts if name == "none")
        readable = [(name, count) for name, count in counts if name in self._secrets]
        secrets = [self._secrets[name] for name in dict(readable)]
        return Coverage(total, older, total - older - sum(count for _, count in readable), secrets)

    def postings(self, anchor: int) -> list[int]:
        """The numbers of the answers that have it."""
        least = anchor << _NUMBER_BITS
        [found] = self._database.execute(
            f"SELECT json_group_array(hash_and_answer & {_NUMBER}) FROM (SELECT hash_and_answer "
            "FROM anchors WHERE hash_and_answer BETWEEN ? AND ? ORDER BY 1 DESC LIMIT ?)",
            (least, least | _NUMBER, MOST_POSTINGS),
        ).fetchone()
        return [] if found == "[]" else list(json.loads(found))

    def records(self, numbers: Iterable[int]) -> list[Record]:
        among = "number IN (SELECT value FROM json_each(?))"
        return self._records(among, json.dumps(list(numbers)))

    def with_whole_hash(self, sha256: str) -> list[Record]:
        records = self._records(f"whole = ? LIMIT {MOST_POSTINGS}", _whole(sha256))
        return [record for record in records if record.facts["sha256"] == sha256]

    def _records(self, condition: str, value: Any) -> list[Record]:
        query = f"SELECT number, facts, secret, fingerprint FROM answers WHERE {condition}"
        records = []
        for number, facts, secret_id, locked in self._database.execute(query, [value]):
            secret = self._secrets.get(secret_id)
            plain = secret.unlock(locked) if secret else None
            units = unpacked(plain) if plain else None
            records.append(Record(number, json.loads(facts), secret, units))
        return records

    @contextmanager
    def _in_turn(self) -> Iterator[None]:
        logs.check(self.log)  # before anything is made beside it
        with os.fdopen(open_locked(self.path, os.O_RDWR), "rb") as file:
            if hasattr(os, "fchown") and not os.fstat(file.fileno()).st_size:
                with suppress(OSError):  # or a service could not use what root has built
                    os.fchown(file.fileno(), self.log.stat().st_uid, -1)
            yield

    @contextmanager
    def _connected(self) -> Iterator[None]:
        if self._header() not in (None, (_APPLICATION, _VERSION)):
            self._discard()
        with closing(sqlite3.connect(self.path)) as self._database:
            self._waiting = []
            self._database.executescript("PRAGMA secure_delete = ON; PRAGMA cache_size = -65536")
            if not self._database.execute("SELECT 1 FROM sqlite_schema").fetchone():
                self._database.executescript(_SCHEMA)
            yield

    def _header(self) -> tuple[int, int] | None:
        """The application and the version that SQLite's header names. None for an empty file."""
        with self.path.open("rb") as file:
            head = file.read(72)
        return (int.from_bytes(head[68:72]), int.from_bytes(head[60:64])) if head else None

    def _discard(self) -> None:
        """A file that the user named may be something else altogether."""
        header = self._header()
        if self.path != index_path(self.log) and header and header[0] != _APPLICATION:
            raise InputError(f"{self.path} is not an index of dlmark's, so it is not overwritten")
        Path(f"{self.path}-journal").unlink(missing_ok=True)
        os.truncate(self.path, 0)

    def _sources(self) -> list[_Source]:
        rows = self._database.execute("SELECT * FROM sources")
        return [replace(_Source(*row[:-1]), counts=json.loads(row[-1])) for row in rows]

    def _save(self, source: _Source) -> None:
        row = *list(vars(source).values())[:-1], json.dumps(source.counts)
        self._database.execute("REPLACE INTO sources VALUES (?, ?, ?, ?, ?, ?)", row)

    def _follow(self, files: list[Path]) -> list[tuple[Path, _Source]]:
        """The files that have changed, each with what is known of it, under any earlier name."""
        known, changed, following = self._sources(), [], []
        # A secret that has turned up opens lines that were passed over.
        stale = [one for one in known if any(f"?{id_}" in one.counts for id_ in self._secrets)]
        free = {one.name + one.stamp: one for one in known if one not in stale}
        for path in files:
            if not free.pop(self._name(path) + _stamp(path), None):
                changed.append(path)
        for path in changed:
            size = f"{self._name(path)}{path.stat().st_size} "
            stale += [free.pop(name) for name in list(free) if name.startswith(size)]  # edited
            with logs.opened(path) as stream:
                mine = (name for name, one in free.items() if _goes_on(stream, one))
                earlier = next(mine, None)
            source = free.pop(earlier) if earlier else self._new_source()
            source.name, source.stamp = self._name(path), ""
            self._save(source)
            following.append((path, source))
        self._drop([*stale, *free.values()])
        return following

    def _name(self, path: Path) -> str:
        return ascii(str(path.relative_to(self.log)))

    def _new_source(self) -> _Source:
        return _Source(
            self._database.execute("INSERT INTO sources DEFAULT VALUES").lastrowid or 0, ""
        )

    def _drop(self, sources: list[_Source]) -> None:
        gone, run = [json.dumps([source.number for source in sources])], self._database.execute
        among = "IN (SELECT value FROM json_each(?))"
        if any(source.counts for source in sources):
            theirs = f"SELECT number FROM answers WHERE source {among}"
            run(f"DELETE FROM anchors WHERE hash_and_answer & {_NUMBER} IN ({theirs})", gone)
            run(f"DELETE FROM answers WHERE source {among}", gone)
        if sources:
            run(f"DELETE FROM sources WHERE number {among}", gone)

    def _add(self, source: _Source, raws: list[bytes]) -> None:
        last = self._database.execute("SELECT seq FROM sqlite_sequence WHERE name = 'answers'")
        first, plains = (last.fetchone() or [0])[0] + 1, []
        rows: list[tuple[Any, ...]] = []
        for raw in raws:
            line = logs.parsed(raw)
            if line is None or (whole := _whole(line.get("sha256"))) is None:
                continue  # torn, or the start of a stream
            secret_id, locked = parts_of(line.pop("fingerprint", None)) or (None, b"")
            secret = self._secrets.get(secret_id or "")
            plain = secret.unlock(locked) if secret else None
            if secret:
                kind = "damaged" if plain is None else secret.id
            else:
                kind = "none" if secret_id is None else f"?{secret_id}"
            source.counts[kind] = source.counts.get(kind, 0) + 1
            own = secret and secret.id
            rows.append((first + len(rows), source.number, whole, json.dumps(line), own, locked))
            plains.append(plain or b"")
        self._database.executemany("INSERT INTO answers VALUES (?, ?, ?, ?, ?, ?)", rows)
        owners = np.arange(len(rows)).repeat([len(plain) // UNIT_BYTES for plain in plains])
        hashes, places = anchors_of_answers(unpacked(b"".join(plains)), owners)
        self._waiting.append(hashes.astype(np.int64) << _NUMBER_BITS | places + first)
        source.read += sum(map(len, raws))
        source.tail = _tail(raws[-1])
        self._save(source)

    def _commit(self) -> None:
        if self._waiting:
            entries, self._waiting = np.concatenate(self._waiting), []
            entries.sort()
            for some in np.array_split(entries, len(entries) // 100_000 + 1):
                self._database.execute(
                    "INSERT OR IGNORE INTO anchors SELECT value FROM json_each(?)",
                    [json.dumps(some.tolist())],
                )
        self._database.commit()


def _stamp(path: Path) -> str:
    status = path.stat()
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ino}"


def _tail(last_line: bytes) -> bytes:
    """How many bytes of it are checked, and their hash."""
    checked = last_line[-_TAIL_BYTES:]
    return len(checked).to_bytes(2) + hashlib.sha256(checked).digest()


def _goes_on(stream: IO[bytes], source: _Source) -> bool:
    """Whether this file begins with what was read of that source."""
    if not source.read:
        return False
    size = int.from_bytes(source.tail[:2])
    stream.seek(source.read - size)
    return _tail(stream.read(size)) == source.tail


def _whole_lines(stream: IO[bytes]) -> list[bytes]:
    """A last line without its end may still be being written."""
    lines: list[bytes] = []
    while len(lines) < _ANSWERS_AT_ONCE and (line := stream.readline()):
        if not line.endswith(b"\n"):
            return [*lines, line] if logs.parsed(line) else lines
        lines.append(line)
    return lines


def _whole(sha256: object) -> int | None:
    with suppress(ValueError):
        if isinstance(sha256, str) and len(sha256) == 64:
            return int(sha256[:15], 16)
    return None
