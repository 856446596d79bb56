"""The prose in a record of any structure, such as a chat, a request log or a saved answer.

All of it counts, except what is known to be a user's, the system's or a tool's input. So a format
that nobody here has seen is judged, and not missed.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

from dlmark.documents import streams
from dlmark.documents.literals import is_written_out, parsed
from dlmark.documents.prose import is_phrase, is_prose

_SPEAKER_KEYS = ("role", "from", "sender", "speaker", "author", "type")
_USER_FLAG = re.compile("is_?(?:created_?by_?)?user")
_INPUT_SPEAKER = re.compile(
    r"(?i)(?:user|human|prompter|system|developer|tool)(?:_?message(?:chunk)?)?|\w*tool_result"
    r"|\w+_call_output|search_result|(?-i:REQUEST|SEARCH|TOOL_OPEN|FILE)"
)
_LABEL = re.compile("(?i)human|file|search|request")  # as data sets describe a text
_MODEL_SPEAKER = re.compile("(?i)assistant|gpt|model|bot|ai|aimessage(?:chunk)?")
_INPUT_KEY = re.compile(
    "(?i)(?:(?:system|user)[_ ]?)?(?:prompt|instruction|input|query)s?|system|user|human|tools"
    "|function_?response|tool_?(?:use_?)?results?|search_result\\w*|citations|quote"
)
_ANSWER_KEY = re.compile("(?i)answer|assistant|completion|reply|response")
# Under these even a word counts, since many short turns add up.
_WORDS_KEY = re.compile(
    f"{_ANSWER_KEY.pattern}|content|delta|html|message|output|parts|reasoning\\w*|text|think\\w*|value"
)
_AS_WRITTEN = ("text", "content")  # JSON under these is what somebody wrote, unless it is a chat
_MEDIA = re.compile("image|audio|video")
_NAMES_A_SPEAKER = re.compile(r"""["'](?:role|from|sender)["']\s*:|Message\(""")


class _Voice(Enum):
    OPEN = auto()
    INPUT = auto()
    ARGUMENTS = auto()  # of a call that a model made, whose names say nothing


@dataclass
class Wording:
    """What one field holds."""

    places: dict[str, str] = field(default_factory=dict)  # of each text; exports repeat many
    has_turns: bool = False
    has_input: bool = False  # prose that was passed over
    is_cut_off: bool = False
    media: int = 0

    @property
    def is_prose(self) -> bool:
        return is_prose(" ".join(self.places))


_Part = tuple[Any, str, str, _Voice]  # a value, its place, its key and whose it is


def wording_of(value: Any, name: str) -> Wording:
    """Of a field that was asked for, whatever its name suggests."""
    return _gathered((value, name, "text", _Voice.OPEN))


def wording_by_field(record: dict[str, Any]) -> dict[str, Wording]:
    return {part[2]: _gathered(part) for part in _fields(record, "", _Voice.OPEN)}


def speaker_of(record: dict[str, Any]) -> str | None:
    """Either "input" or "model", or None if the record is no turn of a known speaker."""
    fields = {key.lower(): value for key, value in record.items()}
    for key in filter(_USER_FLAG.fullmatch, fields):
        if isinstance(fields[key], bool):
            return "input" if fields[key] else "model"
    if fields.get("type") == "constructor" and isinstance(path := fields.get("id"), list) and path:
        fields["type"] = path[-1]  # as LangChain serialises a class
    for key in _SPEAKER_KEYS:
        name = own.get("role") if isinstance(own := fields.get(key), dict) else own
        is_label = key in ("author", "type") and "text" in fields and _LABEL.fullmatch(str(name))
        if isinstance(name, str) and not is_label and (speaker := _speaker(name)):
            return speaker
    return None


def _speaker(name: str) -> str | None:
    if _INPUT_SPEAKER.fullmatch(name):
        return "input"
    return "model" if _MODEL_SPEAKER.fullmatch(name) else None


def _gathered(first: _Part) -> Wording:
    found, waiting = Wording(), [first]
    while waiting:
        value, place, key, voice = waiting.pop()
        match value:
            case str() if (inner := _unpacked(value, key)) is not value:
                waiting.append((inner, place, key, voice))
            case str() if voice is _Voice.INPUT:
                found.has_input |= is_prose(value)
            case str():
                is_said = voice is _Voice.ARGUMENTS or _WORDS_KEY.fullmatch(key)
                if value.strip() and (is_said or is_phrase(value)):
                    found.places.setdefault(value, place)
                if key.lower() not in _AS_WRITTEN and is_written_out(value):
                    found.is_cut_off |= bool(_NAMES_A_SPEAKER.search(value))
            case [str(name), str(text)] if speaker := _speaker(name):
                found.has_turns = True
                own = _Voice.INPUT if speaker == "input" else _Voice.OPEN
                waiting.append((text, f"{place}.1", "text", own))
            case list():
                waiting += reversed([(one, at, key, voice) for one, at in _items(value, place)])
            case dict():
                speaker = speaker_of(value)
                found.has_turns |= speaker is not None
                is_media = _MEDIA.search(str(value.get("type") or value.get("content_type")))
                found.media += bool(is_media) and voice is not _Voice.INPUT
                waiting += reversed(list(_fields(value, f"{place}.", voice)))
    return found


def _unpacked(text: str, key: str) -> Any:
    """Logs and tables keep a whole record in a string."""
    inner = parsed(text)
    if inner is text or key.lower() not in _AS_WRITTEN:
        return inner
    found = _gathered((inner, "", "", _Voice.OPEN))
    return inner if found.has_turns and found.places else text


def _items(items: list[Any], place: str) -> Iterator[tuple[Any, str]]:
    if streams.is_stream(items):
        yield streams.joined(items), place
    elif all(isinstance(one, str) for one in items) and not any(map(is_phrase, items)):
        words = ("" if any(one.startswith(" ") for one in items) else " ").join(items)
        yield from [(words, place)] if is_prose(words) else ((one, place) for one in items)
    else:
        numbered = enumerate(items)
        yield from (
            (one, f"{place}.{n}") for n, one in numbered if not isinstance(one, int | float)
        )


def _fields(record: dict[str, Any], prefix: str, voice: _Voice) -> Iterator[_Part]:
    speaker = None if voice is _Voice.ARGUMENTS else speaker_of(record)
    if speaker == "input":
        voice = _Voice.INPUT
    elif voice is _Voice.INPUT and (speaker or "role" in record or "sender" in record):
        voice = _Voice.OPEN  # a reply under a user's turn, or the history in a request
    is_call = "tool" in str(record.get("type"))
    for key, value in record.items():
        own = voice
        if voice is _Voice.OPEN:
            if key in ("args", "arguments") or (key == "input" and is_call):
                own = _Voice.ARGUMENTS
            # Google's export has the prompt as the title.
            elif _INPUT_KEY.fullmatch(key) or (key == "title" and "safeHtmlItem" in record):
                own = _Voice.INPUT
        elif speaker and _ANSWER_KEY.fullmatch(key):
            own = _Voice.OPEN
        if isinstance(value, str | list | dict):
            yield value, prefix + key[:60], key, own
