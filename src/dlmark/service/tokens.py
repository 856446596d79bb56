"""Bearer tokens. A line of their file is a token, and then any of `_FIELDS` as `FIELD=VALUE`."""

import hashlib
import logging
import re
import secrets
from contextlib import suppress
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import lru_cache
from pathlib import Path
from typing import Any

from dlmark.core.files import write_private
from dlmark.decoding.serving import UNMARKED_ROLE, Terms, check_name
from dlmark.documents.base import decode
from dlmark.documents.secret_files import TOKEN_PREFIX
from dlmark.errors import InputError, first_line
from dlmark.key import Key
from dlmark.marking.policy import Marking
from dlmark.schemes.base import MOST_TAGS
from dlmark.steering.strength import LIFTS_THE_LIMITS

_log = logging.getLogger(__name__)
_SHORTEST = 16
_FIELDS = ("name", "role", "tag", "tags", "policy", "strength", "share")
_IN_BRACKETS = re.compile(r"\$?[\[<{(]+[\w .:/@'\"-]*[]>})]+")
# A random token may begin or end like this too, but it does not consist of words.
_DECORATED = re.compile(r"^(?:[-=*_~+./%!|>]{2}|/\*|;|\$[A-Z_]+$)|(?::|[-=*_~#+./]{3})$")
_WORD = re.compile(r"(?:[A-Z]?[a-z]{1,16}(?:[A-Z][a-z]{3,16})*|[A-Z]{1,16})?[0-9]{0,8}")


class Role(StrEnum):
    GENERATE = "generate"
    SCORES = "scores"
    METRICS = "metrics"
    CHECKER = "checker"  # sees passages, but no scores
    UNMARKED = UNMARKED_ROLE  # may ask for text without the mark
    TRACE = "trace"  # may look a text up in the answer log, which names customers


_USUAL_ROLES = frozenset(Role) - {Role.UNMARKED, Role.TRACE}


@dataclass(frozen=True)
class Token:
    digest: str = field(repr=False)
    name: str | None = None
    roles: frozenset[Role] = _USUAL_ROLES  # empty once revoked
    tag: int | None = None  # that all its text carries
    tags: range = range(0)  # that are its name's: that one, or those that it may ask for
    terms: Terms = field(default_factory=Terms)

    @property
    def label(self) -> str:
        """For logs and metrics."""
        return self.name or self.digest[:12]


def digest(secret: str) -> str:
    """Looking up a hash tells a timing attack nothing about the token."""
    return hashlib.sha256(secret.encode()).hexdigest()


def make_tokens_if_missing(path: Path) -> None:
    if path.exists():
        return
    operator, client = (TOKEN_PREFIX + secrets.token_urlsafe(32) for _ in range(2))
    lines = [
        "# Keep this one to yourself: its scores help to forge or strip the mark.",
        f"{operator} name=operator",
        "# Give this one to the programs that ask for text.",
        f"{client} name=client role={Role.GENERATE}",
    ]
    write_private(path, "".join(f"{line}\n" for line in lines).encode(), exist_ok=True)


def read_tokens(path: Path) -> list[Token]:
    tokens, faults = sound_tokens(path)
    if faults:
        raise InputError(faults[0])
    return tokens


def sound_tokens(path: Path) -> tuple[list[Token], list[str]]:
    """Those that no faulty line names, and the faults. None quotes its line, which is secret."""
    try:
        text = decode(path.read_bytes())
    except (OSError, InputError) as error:
        raise InputError(f"cannot read the tokens in {path}: {first_line(error)}") from None
    tokens: dict[str, Token] = {}
    former: list[Token] = []
    skipped: list[int] = []
    owners: dict[int, str | None] = {}
    faults: list[str] = []
    doubtful: set[str] = set()  # a mistyped line may be meant to revoke
    is_in_merge = False
    for number, line in enumerate(text.splitlines(), 1):
        if not (words := line.split()) or words[0].startswith("#"):
            continue
        if words[0] == "<<<<<<<":
            faults.append(f"{path}:{number}: the file holds an unfinished merge")
        if is_in_merge or words[0] == "<<<<<<<":  # either side may revoke what the other admits
            is_in_merge = words[0] != ">>>>>>>"
            doubtful.update(map(digest, words))
        elif _is_no_secret(words[0]) or _is_no_secret(" ".join(words)):
            skipped.append(number)
            with suppress(InputError):  # a token that was starred out still names its texts
                if (token := _parse_line(words)).tags:
                    former.append(replace(token, roles=frozenset()))
                    owners = dict.fromkeys(token.tags, token.name) | owners
        else:
            try:
                _add(_parse_line(words), tokens, owners)
            except InputError as error:
                faults.append(f"{path}:{number}: {error}")
                doubtful.update(map(digest, words))
    _warn_of(path, tuple(skipped))
    for revoked in doubtful & set(tokens):
        tokens[revoked] = replace(tokens[revoked], roles=frozenset())
    return [*former, *tokens.values()], faults


def _add(token: Token, tokens: dict[str, Token], owners: dict[int, str | None]) -> None:
    if tokens.get(token.digest, token) != token:
        raise InputError("this token stands on an earlier line, with other fields")
    for tag in token.tags:
        if owners.get(tag, token.name) != token.name:
            raise InputError(f"tag {tag} belongs to another name on an earlier line")
    tokens[token.digest] = token
    owners.update(dict.fromkeys(token.tags, token.name))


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


def warn_of_strengths(tokens: list[Token]) -> None:
    for token in tokens:
        if token.roles and (strength := token.terms.strength or 0) > 1:
            _log.warning(
                "the token %s has strength %g. %s", token.label, strength, LIFTS_THE_LIMITS
            )


def check_tokens(tokens: list[Token], key: Key) -> None:
    """Whether the key can write every tag, policy and strength that may be asked of it."""
    for token in (token for token in tokens if Role.GENERATE in token.roles):
        if token.tags and token.tags[-1] >= key.engine.tags:
            raise InputError(
                f"the token {token.name} has the tag {token.tags[-1]}, but the key that marks has "
                f"{key.engine.tags or 'no'} tags, counted from 0; make one with keygen --tags N"
            )
        try:
            token.terms.applied_to(Marking()).plan(key)
        except InputError as error:
            raise InputError(f"the token {token.label} cannot be served: {error}") from None


def _parse_line(words: list[str]) -> Token:
    secret, *rest = words
    if len(secret) < _SHORTEST or not secret.isascii() or secret.partition("=")[0] in _FIELDS:
        raise InputError(
            f"a line starts with a token of {_SHORTEST} or more ASCII characters, without spaces"
        )
    given = {name: value for name, _, value in (word.partition("=") for word in rest)}
    if len(given) < len(rest) or not set(given) <= set(_FIELDS):
        known = ", ".join(f"{name}=" for name in _FIELDS)
        raise InputError(f"a token has no spaces, and only these may follow it, each once: {known}")
    if (name := given.get("name")) is not None:
        check_name(name)
    roles = _roles(given["role"]) if "role" in given else _USUAL_ROLES
    if (tags := _tags(given)) and name is None:
        raise InputError("a token with a tag needs a name, for detection to report")
    tag = tags[0] if "tag" in given else None
    return Token(digest(secret), name, roles, tag, tags, _terms(given))


def _tags(given: dict[str, str]) -> range:
    if "tag" in given and "tags" in given:
        raise InputError("a token has either its one tag=, or the tags= that it may ask for")
    if (text := given.get("tag", given.get("tags"))) is None:
        return range(0)
    found = re.fullmatch(r"([0-9]{1,9})(?:-([0-9]{1,9}))?", text)
    tags = range(int(found[1]), int(found[2] or found[1]) + 1) if found else range(0)
    if not tags or tags[-1] >= MOST_TAGS or ("tag" in given and len(tags) > 1):
        raise InputError(
            f"a tag is a whole number below {MOST_TAGS:,}, and tags= takes a range such as 0-99"
        )
    return tags


def _terms(given: dict[str, str]) -> Terms:
    values: dict[str, Any] = {"policy": given.get("policy")}
    for name in {"strength", "share"} & set(given):
        try:
            values[name] = float(given[name])
        except ValueError:
            raise InputError(f"{name} must be a number such as 0.5") from None
    return Terms(**values)


def _roles(text: str) -> frozenset[Role]:
    try:
        return frozenset() if text == "none" else frozenset(map(Role, text.split(",")))
    except ValueError:
        raise InputError(f"a role is none, or any of {', '.join(Role)} joined by commas") from None
