"""The kinds of answer, which leave a mark very different room."""

import json
import re

KINDS = PROSE, NUMBERS, CODE, JSON = "prose", "numbers and tables", "code", "JSON"
METHOD = (
    "An answer is JSON if it parses as such or opens as an object, code if half of it is in fenced "
    "blocks, and numbers and tables if a fifth of its characters are digits or bars."
)
_FENCED = re.compile(r"```[^\n]*\n(.*?)(?:```|\Z)", re.DOTALL)
_OBJECT = re.compile(r'\s*(\[\s*)?\{\s*"')  # an answer may be cut off before it closes


def kind_of(text: str) -> str:
    fenced = "".join(_FENCED.findall(text))
    is_fenced = 2 * len(fenced) > len(text)
    if _is_json(fenced if is_fenced else text):
        return JSON
    if is_fenced:
        return CODE
    solid = "".join(text.split())
    return NUMBERS if 5 * sum(c.isdigit() or c == "|" for c in solid) > len(solid) else PROSE


def _is_json(text: str) -> bool:
    try:
        return isinstance(json.loads(text), dict | list)
    except (ValueError, RecursionError):
        return bool(_OBJECT.match(text))
