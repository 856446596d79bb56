"""From a file's bytes to its documents or rows, through any archives that they lie in."""

import io
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import IO, Any
from zipfile import ZipFile

from dlmark.documents import formats, json_rows, secret_files, tables
from dlmark.documents.base import (
    Binary,
    BinaryError,
    Document,
    Extract,
    Gap,
    Item,
    Options,
    Problem,
    SecretError,
    Skipped,
    plain_text,
    read_whole,
    safe,
)
from dlmark.documents.fields import without_secrets
from dlmark.documents.folders import is_hidden
from dlmark.documents.legibility import with_gaps
from dlmark.errors import InputError, TooLargeError, first_line

MOST_NESTING, MOST_MEMBERS, MOST_UNPACKED_BYTES = 3, 10_000, 2**30

_COLOUR_CODES = re.compile(rb"\x1b(?:\[[0-9;:]*[mK]|\(B(?=\x1b\[))")


@dataclass(frozen=True)
class Opened:
    stream: IO[bytes]  # unpacked
    head: bytes
    format: str
    compression: str | None


def opened(stream: IO[bytes], name: str, options: Options) -> Opened:
    """A file with its format told. Our own secret files are refused here, for every command."""
    head, stream = _peek(stream)
    if not head:
        return Opened(stream, head, options.format or formats.format_of(name)[0], None)
    if compression := formats.compression_in(head):
        import pyarrow

        head, stream = _peek(pyarrow.input_stream(stream, compression=compression))
    if kind := secret_files.kind_of_file(head, name):
        raise SecretError(secret_files.refusal(kind))
    return Opened(stream, head, options.format or formats.format_in(head, name), compression)


def _peek(stream: IO[bytes]) -> tuple[bytes, IO[bytes]]:
    """The first bytes, and the stream from its start. A pipe's own `peek` may give only one."""
    head = stream.read(secret_files.HEAD_BYTES)
    if stream.seekable():
        stream.seek(-len(head), io.SEEK_CUR)
        return head, stream
    return head, io.BufferedReader(_Rejoined(head, stream), 2**16)


class _Rejoined(io.RawIOBase):
    def __init__(self, head: bytes, rest: IO[bytes]) -> None:
        self._head, self._rest = io.BytesIO(head), rest

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._head.read(len(buffer)) or self._rest.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)


class FileReader:
    """Reads one file. The limits on archives hold for all those inside it together."""

    def __init__(self) -> None:
        self._members = self._unpacked = 0

    def read(
        self, stream: IO[bytes], name: str, options: Options, depth: int = 0
    ) -> Iterator[Item]:
        name, format = safe(name), options.format or formats.format_of(name)[0]
        try:
            file = opened(stream, name, options)
            if file.format != "zip" or format == "text":  # a DOCX is a zip archive too
                format = file.format
            empty = True
            if not file.head and format != "text":
                raise InputError("the file is empty")
            for item in self._items(file, name, options, depth):
                empty = False
                yield item
            if empty:
                raise InputError(
                    f"the file has no {'rows' if format in formats.TABLES else 'text'}"
                )
        except SecretError as error:
            yield Skipped(name, str(error))
        except BinaryError as error:
            yield Binary(name, str(error))
        except InputError as error:
            yield Problem(name, str(error))
        except MemoryError:
            yield Problem(name, "reading it takes too much memory")
        except Exception as error:  # each library fails on a damaged file in ways of its own
            yield Problem(name, f"cannot be read as {format}: {first_line(error)}")

    def _items(self, file: Opened, name: str, options: Options, depth: int) -> Iterator[Item]:
        """Readers are imported when needed, since most runs need one."""
        format = file.format
        match format:
            case "jsonl" | "json":
                is_lines = json_rows.is_lines(file.head, format, options)
                read = json_rows.line_rows if is_lines else json_rows.records
                yield from read(file.stream, name, json_rows.encoding_of(file.head, options))
            case "stream":
                yield json_rows.stream_row(read_whole(file.stream), name, options)
            case "csv" | "tsv" | "unquoted-tsv":
                yield from tables.delimited_rows(read_whole(file.stream), name, format, options)
            case "parquet" | "arrow":
                from dlmark.documents.columnar import Table

                yield from Table(file.stream, name, format, options).all_rows()
            case "wet":
                from dlmark.documents.web_archives import page_rows

                yield from page_rows(file.stream, name, options)
            case "xlsx":
                from dlmark.documents.confined import confined

                yield from confined(tables.sheet_rows, read_whole(file.stream), name, options)
            case "zip":
                yield from self._zip(file, name, options, depth)
            case "eml":
                yield from self._message(read_whole(file.stream), name, options, depth)
            case "mbox":
                from dlmark.documents.mail import messages_of

                messages = messages_of(read_whole(file.stream))
                if len(messages) == 1 and formats.format_of(name)[0] != "mbox":
                    yield from self._message(messages[0], name, options, depth)
                    return
                as_mail = replace(options, format="eml")
                for number, message in enumerate(messages, 1):
                    yield from self.read(io.BytesIO(message), f"{name}/{number}", as_mail, depth)
            case _ if format in formats.PROSE:
                found = _prose(read_whole(file.stream), format, options.encoding)
                yield _document(name, self._with_inner(found, depth))
            case _:
                raise InputError(
                    f"dlmark does not read {format} files; save it as text, DOCX, PDF or CSV"
                )

    def _zip(self, file: Opened, name: str, options: Options, depth: int) -> Iterator[Item]:
        from dlmark.documents.office import kind_of_zip

        is_on_disk = depth == 0 and file.stream.seekable()
        stream = file.stream if is_on_disk else io.BytesIO(read_whole(file.stream))
        with ZipFile(stream) as archive:
            if (kind := kind_of_zip(archive)) != "zip":
                stream.seek(0)
                yield from self._items(
                    replace(file, stream=stream, format=kind), name, options, depth
                )
                return
            members = [
                member
                for member in archive.infolist()
                if not member.is_dir()
                and not any(
                    is_hidden(part) for part in member.filename.split("/") if part.strip(".")
                )
            ]
            self._admit([member.file_size for member in members], depth)
            for member in sorted(members, key=lambda member: member.filename):
                inner = f"{name}/{member.filename}"
                try:
                    content = archive.open(member)
                except Exception as error:  # a password, an odd method or damage
                    reason = "it needs a password" if member.flag_bits & 1 else first_line(error)
                    yield Problem(inner, reason)
                    continue
                with content:
                    yield from self.read(content, inner, replace(options, format=None), depth + 1)

    def _message(self, data: bytes, name: str, options: Options, depth: int) -> Iterator[Item]:
        from dlmark.documents.mail import read_message

        body, attached = read_message(data, options.encoding)
        if attached:
            self._admit([len(content) for _, content in attached], depth)
        apart = tuple(
            safe(f"the attachment {file}, which has its own result") for file, _ in attached
        )
        yield _document(name, body, apart)
        for file, content in attached:
            inner = replace(options, format=None)
            yield from self.read(io.BytesIO(content), f"{name}/{file}", inner, depth + 1)

    def _with_inner(self, found: Extract, depth: int) -> Extract:
        if not found.inner:
            return found
        self._admit([len(content) for _, content in found.inner], depth)
        texts, unread = [found.text], list(found.unread)
        for name, content in found.inner:
            for item in self.read(io.BytesIO(content), name, Options(), depth + 1):
                if isinstance(item, Document):
                    texts.append(item.text)
                    unread += item.unread
                else:
                    unread.append(Gap(f"the part {safe(name)} (open the file, and save it again)"))
        return replace(found, text="\n".join(texts).strip(), unread=tuple(dict.fromkeys(unread)))

    def _admit(self, sizes: list[int], depth: int) -> None:
        self._members += len(sizes)
        self._unpacked += sum(sizes)
        if depth >= MOST_NESTING:
            raise TooLargeError(f"archives are nested deeper than the limit of {MOST_NESTING}")
        if self._members > MOST_MEMBERS or self._unpacked > MOST_UNPACKED_BYTES:
            raise TooLargeError(
                f"it unpacks to more than the limit of {MOST_MEMBERS:,} files or "
                f"{MOST_UNPACKED_BYTES // 2**20:,} MB"
            )


def _prose(data: bytes, format: str, encoding: str | None) -> Extract:
    if format == "text":  # with its colour codes, a terminal's output would pass for binary
        return plain_text(_COLOUR_CODES.sub(b"", data), encoding)
    from dlmark.documents import markup, office, pdf
    from dlmark.documents.confined import confined

    match format:
        case "html":
            return markup.html_text(data, encoding)
        case "pdf":
            return confined(pdf.pdf_text, data)
        case "rtf":
            return confined(office.rtf_text, data)
        case "odt":
            return office.open_document_text(data)
    return office.ooxml_text(data)


def _document(name: str, found: Extract, skipped: tuple[str, ...] = ()) -> Document:
    head = found.text[: secret_files.HEAD_BYTES].encode(errors="replace")
    if kind := secret_files.kind_of_file(head, name):  # saved from a word processor, or mailed
        raise SecretError(secret_files.refusal(kind))
    found = with_gaps(found)
    return without_secrets(
        Document(name, name, found.text, found.unread, found.guessed_encoding, skipped=skipped)
    )
