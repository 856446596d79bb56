"""Who is calling, what they may do, and which quota they draw on."""

import ipaddress
from dataclasses import dataclass

from fastapi import HTTPException

from dlmark.service.config import Limits
from dlmark.service.quota import Quota
from dlmark.service.tokens import Role, Token, digest

_ASK_FOR_TOKEN = {"WWW-Authenticate": "Bearer"}


@dataclass(frozen=True)
class Caller:
    account: str  # what the rate limit counts by
    token: Token | None = None

    @property
    def sees_scores(self) -> bool:
        return self.may(Role.SCORES)

    @property
    def sees_passages(self) -> bool:
        return self.sees_scores or self.may(Role.CHECKER)

    def may(self, role: Role) -> bool:
        return self.token is not None and role in self.token.roles

    def require(self, role: Role, what: str) -> Token:
        if self.token is None:
            raise HTTPException(401, f"{what} needs a bearer token", _ASK_FOR_TOKEN)
        if role not in self.token.roles:
            raise HTTPException(403, f"{what} needs a token with the role {role}")
        return self.token


class Access:
    def __init__(self, tokens: list[Token], rates: Limits) -> None:
        self._for_anyone = Quota(rates.anonymous_rate)
        self._for_checkers = Quota(rates.checker_rate)
        self._for_tokens = Quota(rates.token_rate)
        self.admit(tokens)

    def admit(self, tokens: list[Token]) -> None:
        """These tokens, and no others, from the next request on."""
        self.tokens = tokens
        self._valid = {token.digest: token for token in tokens if token.roles}
        self._names = {tag: token.name for token in tokens for tag in token.tags}

    def owner_of(self, tag: int | None) -> str | None:
        """The name of the token whose text carries `tag`."""
        return None if tag is None else self._names.get(tag)

    def identify(self, secret: str | None, address: str) -> Caller:
        if secret is None:
            return Caller(_network(address))
        if (token := self._valid.get(digest(secret))) is None:
            raise HTTPException(401, "the token is not valid", _ASK_FOR_TOKEN)
        return Caller(token.digest, token)

    def quota(self, caller: Caller, role: Role = Role.SCORES) -> Quota:
        """Many verdicts help to strip a mark as scores do, so the token rate needs the role."""
        if caller.may(role):
            return self._for_tokens
        return self._for_checkers if caller.may(Role.CHECKER) else self._for_anyone


def _network(address: str) -> str:
    """One IPv6 subscriber has a whole /64 to send from."""
    try:
        parsed = ipaddress.IPv6Address(address)
    except ValueError:
        return address
    return str(parsed.ipv4_mapped or ipaddress.IPv6Network((int(parsed), 64), strict=False))
