"""Who is calling, and how many texts they may still submit."""

import hashlib
import ipaddress
import math
import time
from dataclasses import dataclass

import limits
from fastapi import HTTPException

from dlmark.errors import InputError
from dlmark.service.config import Config

_ASK_FOR_TOKEN = {"WWW-Authenticate": "Bearer"}


@dataclass(frozen=True)
class Caller:
    name: str  # what the rate limit counts by
    signed_in: bool

    def require_token(self, what: str) -> None:
        if not self.signed_in:
            raise HTTPException(401, f"{what} needs a bearer token", _ASK_FOR_TOKEN)


class Access:
    def __init__(self, config: Config) -> None:
        # Looking up a hash tells a timing attack nothing about the token.
        self._digests = set(map(_digest, config.tokens))
        self._rates = {
            False: _rate(config.limits.anonymous_rate),
            True: _rate(config.limits.token_rate),
        }
        self._limiter = limits.strategies.SlidingWindowCounterRateLimiter(
            limits.storage.MemoryStorage()
        )

    def identify(self, token: str | None, address: str) -> Caller:
        if token is None:
            return Caller(_network(address), signed_in=False)
        if (digest := _digest(token)) not in self._digests:
            raise HTTPException(401, "the token is not valid", _ASK_FOR_TOKEN)
        return Caller(digest, signed_in=True)

    def charge(self, caller: Caller, texts: int) -> None:
        rate = self._rates[caller.signed_in]
        if texts and not self._limiter.hit(rate, caller.name, cost=texts):
            wait = self._limiter.get_window_stats(rate, caller.name).reset_time - time.time()
            advice = "send fewer at once" if texts > rate.amount else "try again later"
            raise HTTPException(
                429,
                f"the limit on texts is {rate}; {advice}",
                {"Retry-After": str(max(1, math.ceil(wait)))},
            )


def _rate(text: str) -> limits.RateLimitItem:
    try:
        return limits.parse(text)
    except ValueError:
        raise InputError(f"{text!r} is not a rate such as 30/minute") from None


def _digest(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()


def _network(address: str) -> str:
    """One IPv6 subscriber has a whole /64 to send from."""
    try:
        parsed = ipaddress.IPv6Address(address)
    except ValueError:
        return address
    return str(parsed.ipv4_mapped or ipaddress.IPv6Network((int(parsed), 64), strict=False))
