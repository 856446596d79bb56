"""Recent responses, which later requests may refer to. They are never written to disk."""

import json
from contextlib import suppress
from dataclasses import dataclass

from cachetools import TTLCache

from dlmark.service.refusals import Refusal
from dlmark.service.writing.messages import Json

_SECONDS = 3600
_BYTES_OF_AN_ENTRY = 600  # beside its text

Store = TTLCache[tuple[str, str], str]


def new_store(megabytes: int) -> Store:
    return TTLCache(
        megabytes * 2**20, _SECONDS, getsizeof=lambda text: len(text) + _BYTES_OF_AN_ENTRY
    )


@dataclass(frozen=True)
class Shelf:
    """One caller's part of the store: lists of items, by id."""

    store: Store
    account: str

    def keep(self, id_: str, items: list[Json]) -> None:
        with suppress(ValueError):  # it is larger than the store
            self.store[self.account, id_] = json.dumps(items)

    def recall(self, id_: str, param: str) -> list[Json]:
        if (text := self.store.get((self.account, id_))) is None:
            advice = "set store to false, and send the whole conversation"
            message = f"{param} refers to what this server does not hold; {advice}"
            raise Refusal(422, message, param, code="previous_response_not_found")
        items: list[Json] = json.loads(text)
        return items
