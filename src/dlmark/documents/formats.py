"""Telling a file's format, from its first bytes or else from its name."""

import codecs
import json
import re
from pathlib import PurePath

from dlmark.documents import streams

PROSE = ("text", "html", "pdf", "docx", "pptx", "odt", "rtf")
TABLES = (
    "jsonl",
    "json",
    "csv",
    "tsv",
    "unquoted-tsv",
    "xlsx",
    "parquet",
    "arrow",
    "wet",
    "stream",
)
CONTAINERS = ("eml", "mbox", "zip")
FORMATS = (*PROSE, *TABLES, *CONTAINERS)
COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".zstd": "zstd", ".lz4": "lz4"}

_HEAD_BYTES = 2**16
_SUFFIXES = {
    "html": "htm xhtml xht",
    "docx": "docm dotx dotm",
    "pptx": "pptm ppsx ppsm potx",
    "odt": "odp odg ott otp fodt fodp",
    "jsonl": "ndjson",
    "tsv": "tab",
    "xlsx": "xlsm xlsb xls ods",
    "parquet": "pq",
    "arrow": "arrows feather ipc",
    "wet": "warc",
    "eml": "mht mhtml",
}
_ALIASES = {suffix: name for name, suffixes in _SUFFIXES.items() for suffix in suffixes.split()}
_OTHER_FORMATS = ("doc", "ppt", "msg", "epub", "pages")

_PACKED = {
    "gzip": rb"\x1f\x8b\x08",
    "bz2": rb"BZh[1-9]1AY&SY",
    "zstd": rb"\x28\xb5\x2f\xfd",
    "lz4": rb"\x04\x22\x4d\x18",
}
_SIGNATURES = {
    "pdf": rb"\s*%PDF-\d",
    "zip": rb"PK\x03\x04",
    "rtf": rb"\s*\{\\rtf",
    "parquet": rb"PAR1\x15",
    "arrow": rb"ARROW1\0",
    "wet": rb"WARC/1\.\d\r\n",
}
_HEADERS = rb"(?:[!-9;-~]+:.*\n|[ \t].*\n)*?"
_MAIL = (
    rb"(?i:%(any)s(?:mime-version|content-transfer-encoding):"
    rb"|(?=%(any)sfrom:)%(any)s(?:received|message-id|content-type):)" % {b"any": _HEADERS}
)
# Mail and web pages are saved under every suffix. Apple's mail has its length on the first line.
_UNDER_ANY_SUFFIX = {
    "mbox": rb"From \S+ .*\d\d:\d\d.*\n[!-9;-~]+:",
    "eml": rb"(?:\d+ *\n)?" + _MAIL,
    "html": rb"(?is)(?:(?:<\?xml[^>]*+>|<!--(?>.*?-->))\s*+)*+"
    rb"<(?:!doctype html|(?:html|head|body)[\s>])",
}
_PIECE_OF_HTML = rb"<(?:div|h[1-6]|meta|p|span|style|table)[\s>]"
_EXCHANGE = re.compile(r'"(?:choices|completion)"\s*:|"role"\s*:\s*"(?:user|assistant|model)"')
_NEVER_TEXT = ("doc", "docx", "pdf", "rtf", "xlsx")
_BOM = rb"(?:\xef\xbb\xbf|\xff\xfe|\xfe\xff)?[\s\0]*"
# Text can begin like these, so they count only where no suffix says otherwise.
_BEGINNINGS = {
    "jsonl": _BOM + rb'(?:\[[\s\0]*)?\{[\s\0]*"',
    "arrow": rb"\xff\xff\xff\xff",
}


def format_of(name: str) -> tuple[str, str | None]:
    """The format and the compression that a file's name implies."""
    path = PurePath(name.lower())
    suffix = _suffix(name)
    suffix = _ALIASES.get(suffix, suffix)
    known = suffix in (*FORMATS, *_OTHER_FORMATS)
    return (suffix if known else "text"), COMPRESSIONS.get(path.suffix)


def compression_in(head: bytes) -> str | None:
    return _first_match(_PACKED, head)


def format_in(head: bytes, name: str) -> str:
    """The format of a file, given its first bytes once unpacked."""
    if found := _first_match(_SIGNATURES, head):
        return found
    named = format_of(name)[0]
    if found := mail_or_page(head):
        return found
    if named in _NEVER_TEXT and re.match(_BOM + _PIECE_OF_HTML, head.lower()):
        return "html"
    start = head[:_HEAD_BYTES].decode(json.detect_encoding(head[:4]), errors="replace")
    if named in ("text", "json", "jsonl") and streams.begins_stream(start):
        return "stream"
    if named != "text":
        return named
    if _is_saved_exchange(start):
        return "json"
    return "text" if _suffix(name) else _first_match(_BEGINNINGS, head) or "text"


def _is_saved_exchange(start: str) -> bool:
    """Requests and answers are logged under any suffix. Other JSON may be what a model wrote."""
    try:
        _, end = json.JSONDecoder().raw_decode(start := start.lstrip())
    except (ValueError, RecursionError):
        return False
    return bool(_EXCHANGE.search(start, 0, end)) and start[end:].lstrip()[:1] in ("", "{")


def mail_or_page(head: bytes) -> str | None:
    start = head[:_HEAD_BYTES].removeprefix(codecs.BOM_UTF8).lstrip()
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):  # as Word saves a page
        narrow = start[2:].replace(b"\0", b"").lstrip()
        return "html" if re.match(_UNDER_ANY_SUFFIX["html"], narrow) else None
    return _first_match(_UNDER_ANY_SUFFIX, start)


def holds_documents(data: bytes) -> bool:
    """Whether these bytes begin like a format that is read, and is not plain text."""
    is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return is_wide or bool(compression_in(data) or _first_match(_SIGNATURES, data))


def _suffix(name: str) -> str:
    path = PurePath(name.lower())
    return (PurePath(path.stem) if path.suffix in COMPRESSIONS else path).suffix[1:]


def _first_match(patterns: dict[str, bytes], head: bytes) -> str | None:
    return next((name for name, pattern in patterns.items() if re.match(pattern, head)), None)
