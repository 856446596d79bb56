"""Knowing dlmark's own secrets by their content, so that none is ever shown, signed or copied."""

import re
from collections.abc import Mapping
from typing import Any

HEAD_BYTES = 2**16  # how much of a file tells

STARRED_OUT = "a secret of dlmark's, which was starred out"

_KEY_FORMAT = "dlmark-key"
_KEY_SECRET = re.compile(r"secret\W{1,12}([0-9a-fA-F]{32,64})")
_PRIVATE_KEY = r"\s*-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----"
_ED25519 = re.compile("MC4CAQAwBQYDK2Vw([A-Za-z0-9+/]{48})")  # how its PKCS 8 always begins
# The tokens that dlmark makes: 32 random bytes in URL-safe Base64, first on their line.
_MADE_TOKEN = re.compile(
    r"\n[# \t]{0,8}(?=[\w-]{42}[AEIMQUYcgkosw048](?:[ \t]+\w+=|[ \t\r]*(?:\n|$)))"
    r"(?=\S{0,42}[A-Z])(?=\S{0,42}[a-z])(?=\S{0,42}[0-9])([\w-]{43})",
    re.ASCII,
)

_SETTINGS = r"(?:\s+(?:\w+=|#).*)?"
# An operator may choose any token. But a line of JSON, CSV or HTML, or a link, is not one.
_TOKEN_LINE = re.compile(r'(?!\S*://)(?=\S*\w)(?:(?![{}<>",;|])[!-~]){16,128}' + _SETTINGS)
_ANY_TOKEN_LINE = re.compile("[!-~]{16,}" + _SETTINGS)
_PASSPHRASE = re.compile("(?=.*[A-Za-z])[A-Za-z0-9]+(?:[_-][A-Za-z0-9]+)+")
_WORD = re.compile("(?!.*[b-df-hj-np-tv-xz]{7})(?:[A-Z]?[a-z]+|[A-Z]{1,15}|[0-9]{1,8})")
_ONE_OBJECT = re.compile(r"\s*\{(?!.*\}\s*[\r\n]\{)", re.DOTALL)


def kind_of_file(head: bytes, name: str) -> str | None:
    """Which of our secret files begins with these bytes, if any."""
    # They are ASCII, so this reads them in UTF-8, UTF-16 and UTF-32 alike.
    text = head.replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xfe\xff").decode("latin-1")
    is_whole = len(head) < HEAD_BYTES
    if is_whole and _ONE_OBJECT.match(text) and _is_key(text):
        return "a dlmark key file"
    if re.match(_PRIVATE_KEY, text):
        return "a private signing key"
    lines = [line.strip() for line in re.split("[\r\n]", text)[: None if is_whole else -1]]
    entries = [line for line in lines if line and not line.startswith("#")]
    if name.lower().endswith(".tokens"):
        are_tokens = bool(entries) and all(map(_ANY_TOKEN_LINE.fullmatch, entries))
    else:
        are_tokens = all(map(_TOKEN_LINE.fullmatch, entries)) and not all(map(_is_words, entries))
    return "a file of bearer tokens" if are_tokens else None


def _is_words(line: str) -> bool:
    """A greeting, a media type or an address; but not a passphrase, or a line with settings."""
    if " " in line or "\t" in line or _PASSPHRASE.fullmatch(line):
        return False
    return all(map(_WORD.fullmatch, re.findall("[A-Za-z0-9]+", line)))


def _is_key(text: str) -> bool:
    """Also one that is damaged or cut short, but not one that a record merely quotes."""
    has_format = re.search(rf'(?<!\\)"format"\s*:\s*"{_KEY_FORMAT}"', text)
    has_fields = re.search(r'(?<!\\)"secret"\s*:', text) and re.search(r'(?<!\\)"scheme"', text)
    return bool(has_format or (has_fields and _KEY_SECRET.search(text)))


def is_key_record(fields: Mapping[str, Any]) -> bool:
    return fields.get("format") == _KEY_FORMAT


def refusal(kind: str) -> str:
    return f"skipped, because it looks like {kind}, which is secret"


def blanked(text: str) -> str:
    """With the secrets that were pasted into it starred out. Keeps the length."""
    if _KEY_FORMAT in text:
        text = _KEY_SECRET.sub(_stars, text)
    return _MADE_TOKEN.sub(_stars, "\n" + _ED25519.sub(_stars, text))[1:]


def _stars(match: re.Match[str]) -> str:
    return match[0][: match.start(1) - match.start()] + "*" * len(match[1])
