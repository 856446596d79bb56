"""A provider's record of its answers: one line of JSON for each, and never the text."""

import hashlib
import json
import logging
import os
import sys
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from dlmark.decoding.serving import Treatment
from dlmark.errors import InputError, first_line

if sys.platform != "win32":
    import fcntl

Outcome = Literal["stop", "length", "tool_calls", "abandoned", "failed"]

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Entry:
    """What is known of an answer before it is written."""

    id: str  # of the request
    index: int  # among that request's answers
    caller: str | None
    treatment: Treatment


class AnswerLog:
    """Each line is one append to a file that is opened anew, so threads and processes can share
    the file, and it can be moved away at any time."""

    def __init__(self, path: str | Path) -> None:
        self._path = Path(path).expanduser().absolute()
        try:
            self._append(b"")
        except OSError as error:
            raise InputError(f"cannot write the answer log {path}: {first_line(error)}") from None

    def begin(self, entry: Entry) -> None:
        """Before a stream's first text, so that a kill cannot leave the answer without a line."""
        self._write(entry, tokens=0, detectable=False, outcome="started", sha256=None)

    def record(
        self, entry: Entry, text: str, tokens: int, detectable: bool, outcome: Outcome
    ) -> None:
        sha256 = hashlib.sha256(text.encode()).hexdigest()
        self._write(entry, tokens=tokens, detectable=detectable, outcome=outcome, sha256=sha256)

    def _write(self, entry: Entry, **facts: object) -> None:
        """A line that the file does not take goes to the program's own log, and the answer is not
        held back."""
        plan = entry.treatment.plan
        line = json.dumps(
            {
                "time": datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
                "id": entry.id,
                "index": entry.index,
                "caller": entry.caller,
                **entry.treatment.to_dict(),
                "tag": plan.tag if plan else None,
                **facts,
            }
        )
        try:
            self._append(f"{line}\n".encode())
        except OSError as error:
            _log.error("the answer log lacks this line (%s): %s", first_line(error), line)

    def _append(self, content: bytes) -> None:
        descriptor = os.open(self._path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        with os.fdopen(descriptor, "ab") as file:
            if sys.platform != "win32":  # or a line that another is writing could look torn
                with suppress(OSError):  # not every file system has locks
                    fcntl.flock(descriptor, fcntl.LOCK_EX)
            file.write(b"\n" + content if self._ends_torn(os.fstat(descriptor)) else content)

    def _ends_torn(self, opened: os.stat_result) -> bool:
        """Whether a kill or a full disk has left the last line without its end."""
        if not opened.st_size:  # also a pipe or a terminal
            return False
        with suppress(OSError), self._path.open("rb") as file:  # it may be for writing only
            file.seek(-1, os.SEEK_END)
            return os.path.samestat(opened, os.fstat(file.fileno())) and file.read(1) != b"\n"
        return False
