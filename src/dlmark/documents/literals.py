"""Lists and records that are written out in a string."""

import ast
import contextlib
import json
import re
import warnings
from typing import Any

_CONTAINER = re.compile(r"\s*(?:\[\s*(?:[\[{(]|\w+Message\()|\{\s*['\"])")
_MOST_PYTHON_CHARACTERS = 2_000_000  # its parser takes hundreds of times as much memory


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
