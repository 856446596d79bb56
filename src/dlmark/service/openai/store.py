"""Recent responses, which later requests may refer to. They are never written to disk."""

import json
from dataclasses import dataclass

from cachetools import TTLCache

from dlmark.service.refusals import Refusal
from dlmark.service.writing.messages import Json

_SECONDS = 3600
_BYTES_OF_AN_ENTRY = 1000  # beside its JSON


@dataclass(frozen=True)
class _Entry:
    response: bytes
    items: dict[str, bytes]  # the whole conversation by the response's id, and each output by its

    @property
    def size(self) -> int:
        return _BYTES_OF_AN_ENTRY + sum(map(len, [self.response, *self.items.values()]))


class Store:
    """When it is full, the account that holds most loses the response that it used least lately."""

    def __init__(self, megabytes: int) -> None:
        self.most = megabytes * 2**20
        self._accounts: dict[str, TTLCache[str, _Entry]] = {}

    def of(self, account: str) -> TTLCache[str, _Entry]:
        if account not in self._accounts:
            self._accounts[account] = TTLCache(self.most, _SECONDS, getsizeof=lambda one: one.size)
        return self._accounts[account]

    def add(self, account: str, name: str, entry: _Entry) -> None:
        if entry.size <= self.most:
            self.of(account)[name] = entry
        while sum(own.currsize for own in self._accounts.values()) > self.most:
            max(self._accounts.values(), key=lambda own: own.currsize).popitem()


@dataclass(frozen=True)
class Shelf:
    """One caller's part of the store."""

    store: Store
    account: str

    def keep(self, response: Json, given: list[Json]) -> None:
        id_, output = response["id"], response["output"]
        items = {id_: _packed(given + output)} | {one["id"]: _packed([one]) for one in output}
        self.store.add(self.account, _name(id_), _Entry(_packed(response), items))

    def items(self, id_: str, param: str) -> bytes:
        """A list, as JSON."""
        if (entry := self._entry(id_)) is None:
            advice = "set store to false, and send the whole conversation"
            message = f"{param} refers to what this server does not hold; {advice}"
            raise Refusal(422, message, param, code="previous_response_not_found")
        return entry.items[id_]

    def response(self, id_: str) -> bytes:
        if not id_.startswith("resp_") or (entry := self._entry(id_)) is None:
            raise Refusal(404, "this server holds no response of that id for this token")
        return entry.response

    def delete(self, id_: str) -> None:
        self.response(id_)
        self.store.of(self.account).pop(_name(id_), None)

    def _entry(self, id_: str) -> _Entry | None:
        entry = self.store.of(self.account).get(_name(id_))
        return entry if entry and id_ in entry.items else None


def _name(id_: str) -> str:
    """What the ids of a response and of its output share: resp_NAME, msg_NAME and fc_NAME_0."""
    return id_.partition("_")[2].partition("_")[0]


def _packed(value: object) -> bytes:
    return json.dumps(value, ensure_ascii=False).encode()
