"""How many texts each account may still submit. A refusal spends nothing."""

import math
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

import limits
from fastapi import HTTPException

from dlmark.errors import InputError


class Quota:
    def __init__(self, rate: str) -> None:
        try:
            self._rate = limits.parse(rate)
        except ValueError:
            raise InputError(f"{rate!r} is not a rate such as 30/minute") from None
        self._period = self._rate.get_expiry()
        self._counts = limits.storage.MemoryStorage()
        self._limiter = limits.strategies.SlidingWindowCounterRateLimiter(self._counts)
        self._uploads: Counter[str] = Counter()

    def __str__(self) -> str:
        rate = self._rate
        period = _counted(rate.multiples, rate.GRANULARITY.name).removeprefix("1 ")
        return f"{_counted(rate.amount, 'text')} per {period}"

    def charge(self, account: str, texts: int) -> None:
        if texts > self._rate.amount:
            raise HTTPException(
                429,
                f"the limit is {self}, so {_counted(texts, 'text')} can never fit; "
                "send fewer at once",
            )
        if texts and not self._limiter.hit(self._rate, account, cost=texts):
            wait = self._seconds_until_room(account, texts)
            raise HTTPException(
                429,
                f"the limit is {self}; try again in {_in_words(wait)}",
                {"Retry-After": str(wait)},
            )

    @contextmanager
    def spending(self, account: str, texts: int) -> Iterator[None]:
        """Gives the texts back if they are refused, unless for the work that they took."""
        self.charge(account, texts)
        key = self._rate.key_for(account)
        _, window = self._counts.sliding_window_keys(key, self._period, time.time())
        try:
            yield
        except HTTPException as refusal:
            if refusal.status_code != 413:
                self._counts.decr(window, texts)
            raise

    @contextmanager
    def uploading(self, account: str) -> Iterator[None]:
        """A file is read before its cost is known, so the texts left bound the files under way."""
        if (under_way := self._uploads[account]) and under_way >= self._left(account):
            raise HTTPException(
                429, f"the limit is {self}; send one file at a time", {"Retry-After": "5"}
            )
        self._uploads[account] += 1
        try:
            yield
        finally:
            self._uploads -= Counter([account])  # which drops an account with none

    def _left(self, account: str) -> int:
        return self._limiter.get_window_stats(self._rate, account).remaining

    def _seconds_until_room(self, account: str, texts: int) -> int:
        """The library tells only when one text fits. A period's count fades over the next."""
        earlier, earlier_ends, present, present_ends = self._counts.get_sliding_window(
            self._rate.key_for(account), self._period
        )
        too_many = self._rate.amount - texts + 1
        if present >= too_many:
            wait = present_ends - self._period * too_many / present
        else:
            wait = earlier_ends - self._period * (too_many - present) / max(earlier, 1)
        return max(1, math.floor(wait) + 1)


def _in_words(seconds: int) -> str:
    if seconds <= 120:
        return _counted(seconds, "second")
    if seconds <= 7200:
        return _counted(math.ceil(seconds / 60), "minute")
    return _counted(math.ceil(seconds / 3600), "hour")


def _counted(count: int, thing: str) -> str:
    return f"{count:,} {thing}{'s' * (count != 1)}"
