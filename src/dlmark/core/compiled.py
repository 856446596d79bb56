"""How we call Numba. Detection imports this only if Numba is there, and installs without it."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba

from dlmark.core.compiled_cache import CompiledCache

F = TypeVar("F", bound=Callable[..., Any])
Record = Any  # a row of a structured array, whose fields compiled code reads as attributes

_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy"}
# All that compiled code may call or read a constant of, beside its own file.
_SOURCES = (
    "schemes/layered/kernel/*.py",
    "schemes/layered/scores.py",
    "schemes/older/lattice.py",
    "steering/guard/*.py",
    "steering/rule.py",
    "core/clocks.py",
    "core/compiled.py",
    "core/labels.py",
    "core/siphash.py",
    "schemes/layered/cells.py",
)
_FILES = sorted(path for some in _SOURCES for path in Path(__file__).parent.parent.glob(some))
_DIGEST = hashlib.sha256(b"".join(map(Path.read_bytes, _FILES))).hexdigest()[:8]


def compiled(function: F, **options: Any) -> F:
    """For one that Python calls. It is kept on disk."""
    dispatcher: Any = numba.njit(**_OPTIONS, **options)(function)
    dispatcher._cache = CompiledCache(function, _DIGEST)
    return cast(F, dispatcher)


def lean(function: F) -> F:
    """For one that makes no array. Counting references to arrays would take most of its time."""
    return compiled(function, _nrt=False)


def part(function: F, **options: Any) -> F:
    """For one that only compiled code calls."""
    unwrapped: dict[str, Any] = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    dispatcher: Any = numba.njit(**_OPTIONS, **unwrapped, **options)(function)
    template = dispatcher.get_call_template
    # Numba would compile it once more for each constant that it is called with.
    dispatcher.get_call_template = lambda given, named: template(
        tuple(map(numba.types.unliteral, given)), named
    )
    return cast(F, dispatcher)


def inner(function: F, **options: Any) -> F:
    """A lean part."""
    return part(function, _nrt=False, **options)


def inlined(function: F) -> F:
    """An inner part that is too small to be worth a call."""
    return inner(function, forceinline=True)
