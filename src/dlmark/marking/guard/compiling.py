"""Numba's options for the guard."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])

# Nothing here allocates, and counting references to the arrays would take most of the time.
_OPTIONS = {"nogil": True, "_nrt": False}


def compiled(function: Function) -> Function:
    """For an entry point. Numba renews its cache only when the entry point's own file changes."""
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
