"""Taking a text out of markup: tags, entities, the times of captions, and the codes of e-mail."""

import base64
import html
import re
from collections.abc import Callable, Iterator

import numpy as np

DROP = "\0"  # stands in for a deleted character, so that offsets survive until the end

# These may stand inside a word. Any other tag sets words apart.
_INLINE = re.compile(
    r"(?i)[abciqsu]|abbr|bdi|big|cite|code|del|em|font|ins|mark|small|span|strong|su[bp]|wbr"
    r"|c\..*|text:(?:span|a)|w:(?!p$|br$|tab$).*"
)
_ENTITY = re.compile(r"&(?:amp;){0,3}(#[0-9]{1,7}|#[xX][0-9a-fA-F]{1,6}|[A-Za-z]\w{1,31});")
_TAG = re.compile(
    r"<(?:/?([A-Za-z][\w:.-]*+)(?:[\s\0/][^<>]{0,2000}+)?>|[?!](?:xml|DOCTYPE|doctype)[^<>]{0,500}+>"
    r"|!\[CDATA\[|[0-9:.]{9,12}>)"
)
_TIME = r"[0-9:]{5,9}[.,][0-9]{3}"
_CUE = re.compile(rf"(?m)^(?:[\w-]{{1,60}}\r?\n)?{_TIME} --> {_TIME}.*")
_QUOTED_PRINTABLE = re.compile(r"=(?:\r?\n|[C-F][0-9A-F](?:=[89AB][0-9A-F]){1,3})")
_BASE64 = re.compile(
    r"(?<![A-Za-z0-9+/])(?:[A-Za-z0-9+/]{56,}+(?:\r?\n[ \t>]{0,8}+| )?)++"
    r"(?:[A-Za-z0-9+/]{1,55}+(?:={1,2}|(?=[\r\n]|\Z))|={1,2})?"
)
_SIGN_OF_BASE64 = bytes(bytes([code]).isalnum() or code in b"+/" for code in range(256))
_MOST_UNPRINTABLE = 0.05


def unwrapped(text: str) -> str:
    """Keeps the length."""
    pieces, done = [], 0
    for block, data in base64_blocks(text):
        if inner := as_text(data):
            pieces += [text[done : block.start()], _spread(inner, len(block[0]))]
            done = block.end()
    text = "".join([*pieces, text[done:]])
    for sign, pattern, replace in _RULES:
        if sign in text:
            text = pattern.sub(replace, text)
    return text


def base64_blocks(text: str) -> Iterator[tuple[re.Match[str], bytes]]:
    if b"\1" * 56 not in text.encode(errors="replace").translate(_SIGN_OF_BASE64):
        return
    for block in _BASE64.finditer(text):
        letters = re.sub(r"[\s>=]", "", block[0])
        yield block, base64.b64decode(letters[: len(letters) - (len(letters) % 4 == 1)] + "==")


def as_text(data: bytes) -> str | None:
    text = data.decode(errors="replace")
    unprintable = len(re.findall("[\0-\x08\x0e-\x1f\ufffd]", text[:2000]))
    return text if unprintable <= _MOST_UNPRINTABLE * len(text[:2000]) else None


def _spread(text: str, length: int) -> str:
    """So that each character lies where its code did."""
    codes = np.zeros(length, "<u4")
    places = np.linspace(0, length - 1, len(text)).astype(int)
    codes[places] = np.frombuffer(text.encode("utf-32-le"), "<u4")
    return codes.tobytes().decode("utf-32-le")


def _entity(match: re.Match[str]) -> str:
    character = html.unescape(f"&{match[1]};")
    return match[0] if len(character) > 2 else character.rjust(len(match[0]), DROP)


def _tag(match: re.Match[str]) -> str:
    is_inline = match[1] is None or _INLINE.fullmatch(match[1])
    return ("" if is_inline else " ").ljust(len(match[0]), DROP)


def _quoted_printable(match: re.Match[str]) -> str:
    character = bytes.fromhex(match[0].replace("=", " ")).decode(errors="replace")
    return character.ljust(len(match[0]), DROP)


def drop(match: re.Match[str]) -> str:
    return DROP * len(match[0])


# Entities come before tags, because XML holds HTML in that form.
_RULES: list[tuple[str, re.Pattern[str], Callable[[re.Match[str]], str]]] = [
    ("=", _QUOTED_PRINTABLE, _quoted_printable),
    ("&", _ENTITY, _entity),
    (" --> ", _CUE, drop),
    ("<", _TAG, _tag),
]
