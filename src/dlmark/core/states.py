"""The life of a key: the states that it has been in, and since when."""

from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from enum import StrEnum
from typing import NamedTuple

from dlmark.errors import InputError

_MOST_AHEAD_OF_UTC = timedelta(hours=14)


class State(StrEnum):
    """A key is tried in all of them."""

    DETECTING = "detecting"  # so that every replica knows it before it marks
    MARKING = "marking"
    RETIRED = "retired"
    COMPROMISED = "compromised"


class Change(NamedTuple):
    state: State
    since: str  # ISO 8601: the day of a compromise, and else a time in UTC


History = tuple[Change, ...]  # the present state is the last


def changed(history: History, state: str, since: str | date | None) -> History:
    if state not in list(State):
        raise InputError(f"a key's state is one of {', '.join(State)}")
    present = history[-1].state if history else None
    if state == State.COMPROMISED:
        earlier = history[:-1] if present is State.COMPROMISED else history  # a corrected day
        return (*earlier, Change(State.COMPROMISED, _day(since)))
    if since is not None:
        raise InputError("only a compromise takes a day; any other state starts now")
    if present is State.COMPROMISED:
        raise InputError("a compromised key stays so; make a new one with dlmark keygen")
    if state == present != State.MARKING:  # to mark again is to take over from a later key
        return history
    now = datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
    return (*history, Change(State(state), now))


def _day(since: str | date | None) -> str:
    day = None
    with suppress(ValueError):
        day = datetime.fromisoformat(str(since).strip()).date()
    if day is None:
        raise InputError(
            "a compromise needs the first day on which others may have held the key, as YYYY-MM-DD"
        )
    if day > (datetime.now(UTC) + _MOST_AHEAD_OF_UTC).date():
        raise InputError(f"{day} is in the future, so no key is compromised since then")
    return day.isoformat()
