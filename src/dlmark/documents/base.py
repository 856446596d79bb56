"""What a reader yields, and the limits that all readers share."""

import codecs
import contextlib
import re
from collections import Counter
from dataclasses import dataclass
from dataclasses import field as default
from typing import IO, Any

from dlmark.documents import secret_files
from dlmark.errors import InputError, TooLargeError

MOST_BYTES = 64 * 2**20  # of a file that is read whole, or of one row
MOST_MEGABYTES = MOST_BYTES // 2**20
PROSE_CHARACTERS = 200  # a cell of this length may be a text to judge, wherever it stands
SAMPLE_ROWS = 50  # that tell what the columns of a table hold

_ADVICE_WITH_A_FLAG = re.compile(r"; [^;]* --[a-z][^;]*$")
_SURROGATE = re.compile("[\ud800-\udfff]")


@dataclass(frozen=True)
class Options:
    """How to read. What is None is told from the file."""

    field: str = "text"
    id_field: str | None = None
    format: str | None = None
    encoding: str | None = None

    def __post_init__(self) -> None:
        try:
            if self.encoding is not None:
                b"\0\0\0\0".decode(self.encoding, "replace")
        except (LookupError, ValueError):
            raise InputError(
                f"{self.encoding!r} is not a text encoding such as utf-8, utf-16 or cp1252"
            ) from None


class Gap(str):
    """An entry of `unread` that may be the text itself, as a logo is not. It names the remedy."""


@dataclass(frozen=True)
class Extract:
    """The text of a file, and what else a reader of it would see."""

    text: str
    unread: tuple[str, ...] = ()
    guessed_encoding: str | None = None  # None where there was nothing to guess
    bulky: int = 0  # pictures, scripts and embedded files that are large enough to be the text
    inner: tuple[tuple[str, bytes], ...] = ()  # named files that are shown as a part of it


@dataclass(frozen=True)
class Document:
    id: str | int  # the row's own id, or else its source
    source: str  # the file, any part inside it after a slash, and any row after a colon
    text: str
    unread: tuple[str, ...] = ()
    guessed_encoding: str | None = None
    row: int | None = None
    field: str | None = None

    @property
    def title(self) -> str:
        return self.source if self.id == self.source else f"{self.source} (id {self.id})"

    @property
    def gaps(self) -> tuple[str, ...]:
        return tuple(entry for entry in self.unread if isinstance(entry, Gap))

    @property
    def caveats(self) -> dict[str, Any]:
        """What a result must say beside its verdict."""
        caveats = {"unread": list(map(str, self.unread)), "guessed_encoding": self.guessed_encoding}
        return {name: value for name, value in caveats.items() if value}


@dataclass(frozen=True)
class Row:
    """A record of a table, before a field is chosen."""

    source: str
    fields: dict[str, Any]
    number: int | None = None  # as a spreadsheet or an editor shows it
    columns: tuple[str, ...] = ()  # all of the table's, if `fields` has only some
    guessed_encoding: str | None = None
    raw: bytes | None = default(default=None, repr=False)  # as written, in UTF-8
    heading: bytes = default(default=b"", repr=False)  # what stands above the first row
    unread: tuple[str, ...] = ()

    def get(self, name: str) -> Any:
        """The field of that name, or None."""
        try:
            return look_up(self.fields, name)
        except KeyError:
            return None

    def has(self, name: str) -> bool:
        try:
            look_up(self.fields, name)
        except KeyError:
            return False
        return True

    @property
    def id(self) -> str | int:
        return self.id_from("id")

    def id_from(self, name: str) -> str | int:
        own = self.get(name)
        if isinstance(own, float) and own.is_integer():  # as pandas writes a column with gaps
            return int(own)
        if type(own) is int:
            return own
        if own is None or own != own or isinstance(own, list | dict):
            return self.source
        return safe(own.hex() if isinstance(own, bytes) else str(own)).strip() or self.source


@dataclass(frozen=True)
class Problem:
    """A file or row that could not be read."""

    source: str
    reason: str  # any advice that names a flag comes last, after a semicolon
    columns: tuple[str, ...] = ()  # to choose from, if the field was not found
    # The cells of this row or, beside `columns`, of the table's first rows.
    sample: tuple[dict[str, Any], ...] = default(default=(), repr=False, compare=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "source", safe(self.source))
        object.__setattr__(self, "reason", safe(self.reason))

    @property
    def reason_without_flags(self) -> str:
        return _ADVICE_WITH_A_FLAG.sub("", self.reason)

    def to_dict(self) -> dict[str, str]:
        return {"source": self.source, "reason": self.reason}

    def __str__(self) -> str:
        return f"{self.source}: {self.reason}"


class Skipped(Problem):
    """A file that is no document: binary data, another format, or a secret."""


class NoDocumentError(InputError):
    """Why a file is `Skipped`."""


Item = Document | Row | Problem


def safe(name: str) -> str:
    """A name from a file or an argument, without secrets and with a UTF-8 form."""
    return _SURROGATE.sub(lambda match: ascii(match[0])[1:-1], secret_files.blanked(name))


def same_name(column: str, name: str) -> bool:
    return column.casefold().split() == name.casefold().split()


def look_up(value: Any, name: str) -> Any:
    """The field of that name, ignoring case and spacing. Dots lead into objects and lists."""
    if isinstance(value, dict):
        if name in value:
            return value[name]
        for key, inner in value.items():
            if same_name(key, name):
                return inner
    elif isinstance(value, list) and re.fullmatch("-?[0-9]{1,9}", name):
        with contextlib.suppress(IndexError):
            return value[int(name)]
    outer, dot, rest = name.partition(".")
    if not dot:
        raise KeyError(name)
    return look_up(look_up(value, outer), rest)


def counted(things: Counter[str]) -> tuple[str, ...]:
    """Such as ("2 pictures", "1 embedded file")."""
    return tuple(f"{count:,} {name}{'s' * (count > 1)}" for name, count in things.items() if count)


def read_whole(stream: IO[bytes]) -> bytes:
    data = stream.read(MOST_BYTES + 1)
    if len(data) > MOST_BYTES:
        raise TooLargeError(f"the file is larger than the limit of {MOST_MEGABYTES} MB")
    return data


def decode(data: bytes) -> str:
    return plain_text(data, None).text


def plain_text(data: bytes, encoding: str | None) -> Extract:
    if encoding is not None:
        return Extract(data.decode(encoding, errors="replace").removeprefix("\ufeff"))
    import chardet

    # Among DOS and Mac code pages, a short text in cp1252 is often taken for one of those.
    eras = chardet.EncodingEra.MODERN_WEB | chardet.EncodingEra.LEGACY_ISO
    guess = chardet.detect(data, encoding_era=eras, max_bytes=max(len(data), 1))["encoding"]
    if guess is None:
        raise NoDocumentError("this is binary data, not text or another format that dlmark reads")
    name = codecs.lookup(guess).name
    is_sure = name.startswith(("utf", "ascii"))
    return Extract(data.decode(name, errors="replace"), (), None if is_sure else name)
