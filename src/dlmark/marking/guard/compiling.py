"""Numba's options for the guard."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])

# Nothing here allocates, and counting references to the arrays would take most of the time.
_OPTIONS = {"nogil": True, "_nrt": False}
_SOURCES = sorted(Path(__file__).parent.glob("*.py"))
SOURCE_DIGEST = hashlib.sha256(b"".join(map(Path.read_bytes, _SOURCES))).hexdigest()[:8]


def compiled(function: Function) -> Function:
    """For an entry point, which is cached on disk."""
    # Numba watches only a function's own file, but keeps its cache under the function's name.
    function.__qualname__ += f"_{SOURCE_DIGEST}"
    try:
        return cast(Function, numba.njit(cache=True, **_OPTIONS)(function))
    except RuntimeError:  # there is no folder that it may write to
        return cast(Function, numba.njit(**_OPTIONS)(function))


def part(function: Function) -> Function:
    """For what only compiled code calls."""
    wrappers = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return cast(Function, numba.njit(forceinline=True, **wrappers, **_OPTIONS)(function))


def inlined(function: Function) -> Function:
    return cast(Function, numba.njit(inline="always", nogil=True)(function))
