"""Bearer tokens. A line of their file is `TOKEN [name=NAME] [role=ROLE,ROLE] [tag=N]`."""

import hashlib
import logging
import re
import secrets
from contextlib import suppress
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import lru_cache
from pathlib import Path

from dlmark.core.files import write_private
from dlmark.documents.base import decode
from dlmark.documents.secret_files import TOKEN_PREFIX
from dlmark.errors import InputError, first_line
from dlmark.key import Key

_log = logging.getLogger(__name__)
_SHORTEST = 16
_NAME = re.compile(r"[\w.@-]{1,64}")
_FIELDS = ("name", "role", "tag")
_IN_BRACKETS = re.compile(r"\$?[\[<{(]+[\w .:/@'\"-]*[]>})]+")
# A random token may begin or end like this too, but it does not consist of words.
_DECORATED = re.compile(r"^(?:[-=*_~+./%!|>]{2}|/\*|;|\$[A-Z_]+$)|(?::|[-=*_~#+./]{3})$")
_WORD = re.compile(r"(?:[A-Z]?[a-z]{1,16}(?:[A-Z][a-z]{3,16})*|[A-Z]{1,16})?[0-9]{0,8}")


class Role(StrEnum):
    GENERATE = "generate"
    SCORES = "scores"
    METRICS = "metrics"
    CHECKER = "checker"  # sees passages, but no scores


@dataclass(frozen=True)
class Token:
    digest: str = field(repr=False)
    name: str | None = None
    roles: frozenset[Role] = frozenset(Role)  # empty once revoked
    tag: int | None = None


def digest(secret: str) -> str:
    """Looking up a hash tells a timing attack nothing about the token."""
    return hashlib.sha256(secret.encode()).hexdigest()


def make_tokens_if_missing(path: Path) -> None:
    if not path.exists():
        write_private(path, f"{TOKEN_PREFIX}{secrets.token_urlsafe(32)}\n".encode())


def read_tokens(path: Path) -> list[Token]:
    """No error quotes a line, which holds a secret."""
    try:
        text = decode(path.read_bytes())
    except (OSError, InputError) as error:
        raise InputError(f"cannot read the tokens in {path}: {first_line(error)}") from None
    tokens: dict[str, Token] = {}
    former: list[Token] = []
    skipped: list[int] = []
    owners: dict[int, str | None] = {}
    for number, line in enumerate(text.splitlines(), 1):
        if not (words := line.split()) or words[0].startswith("#"):
            continue
        if words[0] == "<<<<<<<":  # or a token that one side revokes would be admitted
            raise InputError(f"{path}:{number}: the file holds an unfinished merge")
        if _is_no_secret(words[0]) or _is_no_secret(" ".join(words)):
            skipped.append(number)
            with suppress(InputError):  # a token that was starred out still names its texts
                if (token := _parse_line(words)).tag is not None:
                    former.append(replace(token, roles=frozenset()))
            continue
        try:
            token = _parse_line(words)
            if tokens.setdefault(token.digest, token) != token:
                raise InputError("this token stands on an earlier line, with other fields")
            if token.tag is not None and owners.setdefault(token.tag, token.name) != token.name:
                raise InputError(f"tag {token.tag} belongs to another name on an earlier line")
        except InputError as error:
            raise InputError(f"{path}:{number}: {error}") from None
    _warn_of(path, tuple(skipped))
    return [*former, *tokens.values()]


def _is_no_secret(text: str) -> bool:
    """A separator, a heading or a placeholder."""
    runs = re.findall("[A-Za-z0-9]+", text)
    is_rule = not any(map(str.isalnum, text)) or (
        len(text) >= _SHORTEST and text.isascii() and len(set("".join(runs))) < 3
    )
    is_heading = _DECORATED.search(text) and all(map(_WORD.fullmatch, runs))
    return bool(is_rule or is_heading or _IN_BRACKETS.fullmatch(text))


@lru_cache(maxsize=1)  # one reload reads the file twice
def _warn_of(path: Path, lines: tuple[int, ...]) -> None:
    for number in lines:
        _log.warning(
            "%s:%d: this line is no secret, so it admits nobody; begin a remark with #",
            path,
            number,
        )


def check_tags(tokens: list[Token], key: Key) -> None:
    """Whether the key can write every tag that may be asked of it."""
    for token in tokens:
        if Role.GENERATE in token.roles and token.tag is not None and token.tag >= key.engine.tags:
            raise InputError(
                f"the token {token.name} has the tag {token.tag}, but the key that marks has "
                f"{key.engine.tags or 'no'} tags, counted from 0; make one with keygen --tags N"
            )


def _parse_line(words: list[str]) -> Token:
    secret, *rest = words
    if len(secret) < _SHORTEST or not secret.isascii() or secret.partition("=")[0] in _FIELDS:
        raise InputError(
            f"a line starts with a token of {_SHORTEST} or more ASCII characters, without spaces"
        )
    given = {name: value for name, _, value in (word.partition("=") for word in rest)}
    if len(given) < len(rest) or not set(given) <= set(_FIELDS):
        raise InputError(
            "a token has no spaces, and only name=, role= and tag= may follow it, each once"
        )
    if (name := given.get("name")) is not None and not _NAME.fullmatch(name):
        raise InputError("a name is 1 to 64 letters, digits or any of . _ @ -")
    roles = _roles(given["role"]) if "role" in given else frozenset(Role)
    if "tag" not in given:
        return Token(digest(secret), name, roles)
    if name is None:
        raise InputError("a token with a tag needs a name, for detection to report")
    if not re.fullmatch(r"[0-9]{1,9}", given["tag"]):
        raise InputError("a tag is a whole number")
    return Token(digest(secret), name, roles, int(given["tag"]))


def _roles(text: str) -> frozenset[Role]:
    try:
        return frozenset() if text == "none" else frozenset(map(Role, text.split(",")))
    except ValueError:
        raise InputError(f"a role is none, or any of {', '.join(Role)} joined by commas") from None
