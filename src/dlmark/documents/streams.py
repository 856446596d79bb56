"""A streamed answer, put together again from its events."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

_SERVER_EVENT = re.compile(r'(?m)^data: ?\{\s*"')
_FRAME = re.compile(r"(?:event|id|retry)?:.*|data: ?\[DONE\]\s*|\s*")
_FIRST_EVENTS = 8


def begins_stream(start: str) -> bool:
    """Of a file: server-sent events, or JSON Lines with a piece of an answer on each."""
    lines = start.split("\n", 4 * _FIRST_EVENTS)[:-1]
    events, others = events_in(lines)
    if _SERVER_EVENT.search(start):
        return len(events) > len(others)
    return not others and is_stream(events)


def events_in(lines: Sequence[str]) -> tuple[list[Any], list[str]]:
    """The events, and the lines that are none."""
    events, others = [], []
    for line in lines:
        if not _FRAME.fullmatch(line):
            event = None
            with suppress(ValueError, RecursionError):
                event = json.loads(line.removeprefix("data:"))
            if isinstance(event, dict):
                events.append(event)
            else:
                others.append(line)
    return events, others


def is_stream(events: Sequence[Any]) -> bool:
    first = events[:_FIRST_EVENTS]
    if len(first) < 2 or not all(isinstance(event, dict) for event in first):
        return False
    is_one_answer = "choices" in first[0] and first[0].get("id", 0) == first[1].get("id", 1)
    return is_one_answer or any(map(_is_piece, first))


def _is_piece(event: dict[str, Any]) -> bool:
    return (
        list(event) == ["draft"]
        or ("type" in event and isinstance(event.get("delta"), str | dict))
        or ("model" in event and event.get("done") is False)
        or str(event.get("object")).endswith(".chunk")
    )


def joined(events: Sequence[Any]) -> dict[str, Any]:
    """One record, with the strings that came under the same name end to end."""
    whole: dict[str, Any] = {}
    for event in events:
        if isinstance(event, dict):
            # Several answers may arrive in turns.
            _add(whole.setdefault(str(event.get("id")) if "choices" in event else "", {}), event)
    answers = list(whole.values())
    return answers[0] if len(answers) == 1 else {"answers": answers}


def _add(whole: dict[str, Any], event: dict[str, Any]) -> None:
    waiting = [(whole, event)]
    while waiting:
        own, news = waiting.pop()
        for key, value in news.items():
            earlier = own.get(key)
            if isinstance(value, str):
                earlier = earlier if isinstance(earlier, str) else ""
                # A name is sent again and again, and some servers send all the text so far.
                is_whole = key == "draft" or value.startswith(earlier)
                own[key] = value if is_whole else earlier + value
            elif isinstance(value, dict | list):
                if not isinstance(earlier, dict):
                    own[key] = {} if earlier is None else {"text": earlier}
                waiting.append(
                    (own[key], value if isinstance(value, dict) else dict(_keyed(value)))
                )


def _keyed(items: list[Any]) -> Iterator[tuple[str, Any]]:
    for place, item in enumerate(items):
        yield str(item.get("index", place) if isinstance(item, dict) else place), item
