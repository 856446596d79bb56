"""Compiled code on disk. Numba's own cache fails on a damaged file, and skips a read-only one."""

import hashlib
import inspect
import os
import pickle
import sys
import tempfile
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.serialize import dumps
from numba.misc.appdirs import user_cache_dir

from dlmark.core.files import write_whole
from dlmark.errors import first_line

_CHECK_BYTES = hashlib.sha256().digest_size


class CompiledCache(NullCache):
    """One file for each signature of a function, with a checksum: damaged machine code would
    crash the process. It is read from any of the folders, and written to the first that allows it.
    """

    def __init__(self, function: Callable[..., Any], sources_digest: str) -> None:
        self._name = f"{function.__module__}.{function.__name__}"
        own_source = Path(inspect.getfile(function)).read_bytes()
        self._digest = sources_digest + hashlib.sha256(own_source).hexdigest()

    def load_overload(self, signature: Any, context: Any) -> Any:
        context.refresh()
        name = self._file_name(signature, context.codegen())
        for folder in folders():
            with suppress(OSError):
                stored = (folder / name).read_bytes()
                check, payload = stored[:_CHECK_BYTES], stored[_CHECK_BYTES:]
                if hashlib.sha256(payload).digest() == check:
                    return CompileResult._rebuild(context, *pickle.loads(payload))
        if not any(map(_is_writable, folders())):  # said now, before the wait
            _warn_once("no folder for it can be written")
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        if result.library.has_dynamic_globals:  # addresses that hold only in this process
            return
        if folder := next(filter(_is_writable, folders()), None):
            payload = dumps(result._reduce())
            path = folder / self._file_name(signature, result.codegen)
            try:
                write_whole(path, hashlib.sha256(payload).digest() + payload)
            except OSError as error:
                _warn_once(f"{folder}: {first_line(error)}")

    def _file_name(self, signature: Any, codegen: Any) -> str:
        versions = numba.__version__, sys.implementation.cache_tag, getattr(sys, "abiflags", "")
        made_for = repr((self._digest, signature, codegen.magic_tuple(), versions))
        return f"{self._name}-{hashlib.sha256(made_for.encode()).hexdigest()[:16]}.compiled"


def folders() -> list[Path]:
    """Numba's places, in its order."""
    named = [Path(folder, "dlmark")] if (folder := os.environ.get("NUMBA_CACHE_DIR")) else []
    return [*named, Path(__file__).with_name("__pycache__"), Path(user_cache_dir("dlmark", False))]


def _is_writable(folder: Path) -> bool:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        return False
    return True


@cache  # Numba resets Python's record of the warnings that were shown
def _warn_once(cause: str) -> None:
    warnings.warn(
        f"compiled code cannot be kept ({cause}), so every start compiles for up to a minute; "
        "set NUMBA_CACHE_DIR to a folder that can be written and that outlasts a restart",
        stacklevel=1,
    )
