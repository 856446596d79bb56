"""What a reader yields, and the limits that all readers share."""

import codecs
import contextlib
import re
from collections import Counter
from dataclasses import dataclass
from dataclasses import field as default
from itertools import islice, pairwise
from typing import IO, Any

from dlmark.detection.result import Detection
from dlmark.documents import secret_files
from dlmark.errors import InputError, TooLargeError

MOST_BYTES = 64 * 2**20  # of a file that is read whole, or of one row
MOST_MEGABYTES = MOST_BYTES // 2**20
TEXT = "text"  # the usual field
SAMPLE_ROWS = 50  # that tell what the columns of a table hold

_ADVICE_WITH_A_FLAG = re.compile(r"; [^;]* --[a-z][^;]*$")
_MOST_PLACES = 20
_LEAST_CONFIDENCE = 0.1  # chardet gives Russian 0.4 or more if it is right, and 0.01 in DOS's page
_SURROGATE = re.compile("[\ud800-\udfff]")


@dataclass(frozen=True)
class Options:
    """How to read. What is None is told from the file."""

    field: str | None = None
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
    """An entry of `unread` that may be text, as a logo is not. It names the remedy.

    A document with one is never called clean.
    """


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
    skipped: tuple[str, ...] = ()  # on purpose, which `unread` is not
    left_out: tuple[str, ...] = ()  # the row's fields of prose that no document has
    places: tuple[tuple[int, str], ...] = ()  # where each piece begins, and its path in the record
    cells: dict[str, str] = default(default_factory=dict, repr=False)  # the row's other short ones

    @property
    def title(self) -> str:
        title = self.source if self.id == self.source else f"{self.source} (id {self.id})"
        return title if self.field in (None, TEXT) else f"{title}, in {self.field}"

    @property
    def gaps(self) -> tuple[str, ...]:
        return tuple(entry for entry in self.unread if isinstance(entry, Gap))

    @property
    def caveats(self) -> dict[str, Any]:
        """What a result must say beside its verdict."""
        caveats = {
            "unread": list(map(str, self.unread)),
            "guessed_encoding": self.guessed_encoding,
            "skipped": list(self.skipped),
            "left_out": list(self.left_out),
        }
        return {name: value for name, value in caveats.items() if value}

    def whereabouts(self, found: Detection) -> dict[str, Any]:
        """Of a finding in a row: the paths of what is marked, and the cells that tell whose."""
        spans = [(span.start, span.end) for span in found.spans or ()] or [(0, len(self.text))]
        paths = (
            path
            for (start, path), (end, _) in pairwise([*self.places, (len(self.text), "")])
            if path != self.field and any(_is_mostly_shared((start, end), span) for span in spans)
        )
        facts = {
            "places": [safe(path) for path in islice(paths, _MOST_PLACES)],
            "cells": {safe(name): safe(cell) for name, cell in self.cells.items()},
        }
        return {name: value for name, value in facts.items() if value} if found.watermarked else {}


def _is_mostly_shared(one: tuple[int, int], other: tuple[int, int]) -> bool:
    """The edge of a passage may reach a little into the next piece."""
    shared = min(one[1], other[1]) - max(one[0], other[0])
    return 2 * shared >= min(one[1] - one[0], other[1] - other[0])


@dataclass(frozen=True)
class Row:
    """A record of a table, before a field is chosen."""

    source: str
    fields: dict[str, Any]
    number: int | None = None  # as a spreadsheet or an editor shows it
    columns: tuple[str, ...] = ()  # all of the table's, if `fields` has only some
    guessed_encoding: str | None = None
    raw: bytes | None = default(default=None, repr=False)  # as written, in UTF-8
    heading: bytes = default(default=b"", repr=False)  # the lines before it that are no rows
    unread: tuple[str, ...] = ()
    is_above_header: bool = False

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
    """Passed over on purpose, which is no failure: a secret, or a row with nothing to judge."""


class Binary(Problem):
    """A file that holds no text, such as a picture."""


class SecretError(InputError):
    """Why a file is `Skipped`."""


class BinaryError(InputError):
    """Why a file is `Binary`."""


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
    guess = chardet.detect(data, encoding_era=eras, max_bytes=max(len(data), 1))
    if guess["encoding"] is None:
        raise BinaryError("this is binary data, not text or another format that dlmark reads")
    name = codecs.lookup(guess["encoding"]).name
    if not name.startswith(("utf", "ascii")) and _is_damaged_utf8(data):
        name = "utf-8-sig"
    guessed = None if name.startswith(("utf", "ascii")) else name
    try:
        text = data.decode(name)
    except UnicodeError:
        gap = Gap(f"bytes that are not {name.removesuffix('-sig')} (save it again as UTF-8)")
        return Extract(data.decode(name, errors="replace"), (gap,), guessed)
    # Under a wrong guess, a text that is mostly ASCII still keeps most of its words.
    if guessed and guess["confidence"] < _LEAST_CONFIDENCE and 5 * _beyond_ascii(text) > len(text):
        return Extract(text, (Gap("text in an unknown encoding (save it again as UTF-8)"),), name)
    return Extract(text, (), guessed)


def _beyond_ascii(text: str) -> int:
    return len(text) - len(text.encode("ascii", "ignore"))


def _is_damaged_utf8(data: bytes) -> bool:
    """One stray byte makes chardet rule out UTF-8, which other encodings seldom spell by chance."""
    text = data.decode(errors="replace")
    return 0 < 3 * text.count("\ufffd") <= _beyond_ascii(text)
