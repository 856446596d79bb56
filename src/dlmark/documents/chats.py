"""What the assistant wrote in a chat, in whatever structure the chat is kept.

A turn is any record that names its speaker, at any depth.
"""

import ast
import contextlib
import json
import re
import warnings
from collections import Counter
from collections.abc import Iterator
from typing import Any

from dlmark.documents.base import PROSE_CHARACTERS, Extract, Gap, counted, safe

# The columns that may hold a chat, in a table whose other columns are not read.
FIELDS = ("messages", "conversations", "conversation", "chat_messages")

_SPEAKER_KEYS = ("role", "from", "sender", "author", "speaker", "type")
_ASSISTANT = re.compile("(?i)assistant|gpt|chatgpt|claude|model|bot|chatbot|ai|aimessage(?:chunk)?")
_OTHER = re.compile(
    "(?i)(?:user|human|prompter|system|developer|tool)(?:message(?:chunk)?)?|(?-i:REQUEST)"
)
# Some services name no speaker, but only the kind of each piece.
_ASSISTANTS_KINDS, _ASSISTANTS_KEY = ("RESPONSE", "THINK", "reasoning"), "safeHtmlItem"
_WRITTEN = re.compile(
    "(?i).{0,40}(?:reasoning|think|thought).{0,40}|(?:additional_)?kwargs|args|arguments|content|data"
    "|fragments|function(?:_?call)?|html|message|parts|refusal|summar(?:y|ies)|text"
    "|tool_calls|value"
)
_ARGUMENTS = ("args", "arguments")
_NOT_ITS_OWN = re.compile("(?i)result|search|tool_open|file")
_MEDIA = re.compile("(?i)image|audio|video|document")
_CONTAINER = re.compile(r"\s*(?:\[\s*(?:[\[{(]|\w+Message\()|\{\s*['\"])")
_MOST_PYTHON_CHARACTERS = 2_000_000  # its parser takes hundreds of times as much memory
_MOST_DEPTH = 100


def is_written_out(cell: str) -> bool:
    return bool(_CONTAINER.match(cell))


def parsed(cell: str) -> Any:
    """A list or a record as JSON, Python or NumPy writes it into a cell; or else the cell."""
    if is_written_out(cell):
        with contextlib.suppress(ValueError, RecursionError):
            return json.loads(cell)
        if len(cell) <= _MOST_PYTHON_CHARACTERS:
            with (
                contextlib.suppress(SyntaxError, ValueError, RecursionError, MemoryError),
                warnings.catch_warnings(action="ignore"),
            ):
                source = re.sub(r"\}\r?\n *\{", "},{", cell.strip())  # NumPy writes no commas
                return _value(ast.parse(source, mode="eval").body)
    return cell


def _value(node: ast.expr | None) -> Any:
    """Nothing is run. A call such as AIMessage(content=...) is a record of that type."""
    match node:
        case ast.Constant(value):
            return value
        case ast.List(items) | ast.Tuple(items):
            return list(map(_value, items))
        case ast.Dict(keys, values):
            return {str(_value(key)): _value(one) for key, one in zip(keys, values, strict=True)}
        case ast.Call(ast.Name("array"), [items, *_]):
            return _value(items)
        case ast.Call(ast.Name(name), _, keywords):
            return {"type": name, **{str(one.arg): _value(one.value) for one in keywords}}
    return None


def is_chat(value: Any) -> bool:
    return next(_turns(value), None) is not None


def is_dialogue(value: Any) -> bool:
    return len({is_own for is_own, _ in _turns(value)}) == 2


def is_turn(record: dict[str, Any]) -> bool:
    return _is_assistants(record) is not None


def assistants_text(value: Any) -> Extract | None:
    """None if the assistant has no turn."""
    own = [turn for is_own, turn in _turns(value) if is_own]
    if not own:
        return None
    others: Counter[str] = Counter()
    unknown: set[str] = set()

    def texts(part: Any, is_argument: bool, depth: int) -> Iterator[str]:
        if isinstance(part, str):
            yield part
        elif isinstance(part, list) and depth < _MOST_DEPTH:
            for inner in part:
                yield from texts(inner, is_argument, depth + 1)
        elif isinstance(part, dict) and depth < _MOST_DEPTH:
            kind = "" if is_argument else str(part.get("type") or part.get("content_type"))
            is_anothers = not is_argument and _is_assistants(part) is False
            if is_anothers or _MEDIA.search(kind) or _NOT_ITS_OWN.search(kind):
                others["non-text part"] += bool(_MEDIA.search(kind))
                return
            for key, inner in part.items():
                if key in _ARGUMENTS or (key == "input" and "tool" in kind):
                    yield from texts(
                        parsed(inner) if isinstance(inner, str) else inner, True, depth + 1
                    )
                elif is_argument or (_WRITTEN.fullmatch(key) and "signature" not in key.lower()):
                    yield from texts(inner, is_argument, depth + 1)
                elif isinstance(inner, str) and len(inner) >= PROSE_CHARACTERS and " " in inner:
                    unknown.add(key)

    # Exports often hold a turn's text twice.
    found = [text for turn in own for text in dict.fromkeys(texts(turn, False, 0)) if text]
    gaps = (
        Gap(f"{safe(key[:40])!r} in the assistant's turns (choose it as the field)")
        for key in sorted(unknown)[:5]
    )
    return Extract("\n\n".join(found), (*gaps, *counted(others)))


def _turns(value: Any) -> Iterator[tuple[bool, Any]]:
    """Each in order, after whether it is the assistant's. Replies may be nested in a turn."""
    waiting = [value]
    while waiting:
        match waiting.pop():
            case list(items) if items and all(map(_is_pair, items)):
                yield from ((bool(_names_assistant(speaker)), text) for speaker, text in items)
            case list(items):
                waiting += reversed(items)
            case dict(record):
                if _ASSISTANTS_KEY in record:
                    yield from ((False, None), (True, record[_ASSISTANTS_KEY]))
                elif (is_own := _is_assistants(record)) is not None:
                    yield is_own, record
                    if is_own:  # what it wrote is read with it
                        record = {key: record[key] for key in record if not _WRITTEN.fullmatch(key)}
                waiting += reversed(record.values())


def _is_pair(item: Any) -> bool:
    match item:
        case [str(speaker), str()]:
            return _names_assistant(speaker) is not None
    return False


def _is_assistants(record: dict[str, Any]) -> bool | None:
    """None if this is no turn."""
    if not any(map(_WRITTEN.fullmatch, record)):
        return None
    fields = {key.lower(): value for key, value in record.items()}
    if fields.get("type") == "constructor" and isinstance(path := fields.get("id"), list) and path:
        fields["type"] = path[-1]  # as LangChain serialises a class
    for speaker in map(fields.get, _SPEAKER_KEYS):
        name = speaker.get("role") if isinstance(speaker, dict) else speaker
        if isinstance(name, str) and (is_own := _names_assistant(name)) is not None:
            return is_own
    return True if fields.get("type") in _ASSISTANTS_KINDS else None


def _names_assistant(name: str) -> bool | None:
    return True if _ASSISTANT.fullmatch(name) else False if _OTHER.fullmatch(name) else None
