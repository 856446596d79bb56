"""Knowing dlmark's own secrets by their form, so that none is ever shown, signed or copied."""

import re
from collections.abc import Mapping
from typing import Any

HEAD_BYTES = 2**16  # how much of a file tells

STARRED_OUT = "a secret of dlmark's, which was starred out"

_KEY_FORMAT = "dlmark-key"
_KEY_SECRET = re.compile(r"secret\W{1,12}([0-9a-fA-F]{32,64})")
_PRIVATE_KEY = r"\s*-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----"
_ED25519 = re.compile("MC4CAQAwBQYDK2Vw([A-Za-z0-9+/]{48})")  # how its PKCS 8 always begins
# A token is 32 random bytes in URL-safe Base64, and so is many a checksum. So it is known by its
# prefix or, if it is from before there was one, by the settings after it or by its file.
TOKEN_PREFIX = "dlmark_"
_RANDOM = "[A-Za-z0-9_-]{42}[AEIMQUYcgkosw048]"
_SETTINGS = r"(?:[ \t]+(?:name|role|tags?|policy|strength|share)=\S+)"
_TOKEN = re.compile(rf"{TOKEN_PREFIX}({_RANDOM})")
_TOKEN_WITH_SETTINGS = re.compile(rf"(?m)^[# \t]{{0,8}}({_RANDOM}){_SETTINGS}")
_TOKEN_LINE = re.compile(rf"[!-~]{{16,}}({_SETTINGS}*)")
_TRACE_SECRET = re.compile("dlmark-trace-([0-9a-f]{64})")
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
    if _TRACE_SECRET.match(text):
        return "the secret of an answer log"
    lines = [line.strip() for line in re.split("[\r\n]", text)[: None if is_whole else -1]]
    entries = [line for line in lines if line and not line.startswith("#")]
    return "a file of bearer tokens" if _are_tokens(entries, name) else None


def _are_tokens(entries: list[str], name: str) -> bool:
    """An operator may choose any token, so the file has to give a sign of what it is."""
    lines = [line for entry in entries if (line := _TOKEN_LINE.fullmatch(entry))]
    if name.lower().endswith(".tokens"):
        return bool(lines)
    is_first_file = len(entries) == 1 and re.fullmatch(_RANDOM, entries[0])  # as `serve` wrote it
    has_sign = any(line[1] or _TOKEN.fullmatch(line[0]) for line in lines)
    return bool(is_first_file) or (has_sign and 2 * len(lines) > len(entries))


def _is_key(text: str) -> bool:
    """Also one that is damaged or cut short, but not one that a record merely quotes."""
    has_format = re.search(rf'(?<!\\)"format"\s*:\s*"{_KEY_FORMAT}"', text)
    has_fields = re.search(r'(?<!\\)"secret"\s*:', text) and re.search(r'(?<!\\)"scheme"', text)
    return bool(has_format or (has_fields and _KEY_SECRET.search(text)))


def is_key_record(fields: Mapping[str, Any]) -> bool:
    return fields.get("format") == _KEY_FORMAT


def refusal(kind: str) -> str:
    return f"it looks like {kind}, which is secret"


def blanked(text: str) -> str:
    """With the secrets that were pasted into it starred out. Keeps the length."""
    if _KEY_FORMAT in text:
        text = _KEY_SECRET.sub(_stars, text)
    if "dlmark-trace-" in text:
        text = _TRACE_SECRET.sub(_stars, text)
    if "=" in text:
        text = _TOKEN_WITH_SETTINGS.sub(_stars, text)
    return _TOKEN.sub(_stars, _ED25519.sub(_stars, text))


def _stars(match: re.Match[str]) -> str:
    return match[0].replace(match[1], "*" * len(match[1]))
