"""Keeping one caller from taking all of a kind of work."""

import asyncio
from weakref import WeakValueDictionary


class Shares:
    """An account has at most `each` jobs under way, and its further ones wait behind only those.

    So the queue that all share holds few of anyone's, and serves the accounts in turn.
    """

    def __init__(self, each: int) -> None:
        self._each = each
        self._places: WeakValueDictionary[str, asyncio.Semaphore] = WeakValueDictionary()

    def of(self, account: str) -> asyncio.Semaphore:
        return self._places.setdefault(account, asyncio.Semaphore(self._each))
