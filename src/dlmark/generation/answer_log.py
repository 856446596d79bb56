"""A provider's record of its answers: one line of JSON for each, and never the text."""

import hashlib
import json
import logging
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

from dlmark.core.files import open_locked
from dlmark.decoding.serving import Treatment
from dlmark.errors import InputError, first_line
from dlmark.trace.fingerprints import fingerprint
from dlmark.trace.secrets import WritingSecret

Outcome = Literal["stop", "length", "tool_calls", "abandoned", "failed"]

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Entry:
    """What is known of an answer before it is written."""

    id: str  # of the request
    index: int  # among that request's answers
    caller: str | None
    treatment: Treatment
    user: str | None = field(default=None, repr=False)  # as OpenAI's clients name theirs
    prompt: Callable[[], str] = field(default=str, repr=False)  # all that the model was given


def user_of(request: Mapping[str, Any]) -> str | None:
    """OpenAI has an older and a newer name for it."""
    named = (request.get(name) for name in ("user", "safety_identifier"))
    return next((str(user) for user in named if user not in (None, "")), None)


class AnswerLog:
    """Each line is one append to a file that is opened anew, so threads and processes can share
    the file, and it can be moved away at any time."""

    def __init__(self, path: str | Path, secret: WritingSecret | None = None) -> None:
        self._path = Path(path).expanduser().absolute()
        self._secret = secret or WritingSecret([])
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
        words = fingerprint(text, entry.prompt(), self._secret.current(entry.treatment.key))
        facts = {"tokens": tokens, "detectable": detectable, "outcome": outcome, "sha256": sha256}
        self._write(entry, **facts, fingerprint=words)

    def _write(self, entry: Entry, **facts: object) -> None:
        """A line that the file does not take goes to the program's own log, and the answer is not
        held back."""
        plan, secret = entry.treatment.plan, self._secret.current(entry.treatment.key)
        line = json.dumps(
            {
                "time": datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
                "id": entry.id,
                "index": entry.index,
                "caller": entry.caller,
                "user": secret.user(entry.user) if entry.user else None,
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
        # Locked, or a line that another is writing could look torn, and `forget` could lose one.
        descriptor = open_locked(self._path, os.O_WRONLY | os.O_APPEND)
        with os.fdopen(descriptor, "ab") as file:
            file.write(b"\n" + content if self._ends_torn(os.fstat(descriptor)) else content)

    def _ends_torn(self, opened: os.stat_result) -> bool:
        """Whether a kill or a full disk has left the last line without its end."""
        if not opened.st_size:  # also a pipe or a terminal
            return False
        with suppress(OSError), self._path.open("rb") as file:  # it may be for writing only
            file.seek(-1, os.SEEK_END)
            return os.path.samestat(opened, os.fstat(file.fileno())) and file.read(1) != b"\n"
        return False
