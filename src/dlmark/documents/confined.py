"""Running a reader in a process of its own, for formats whose size no check beforehand can tell.

A few kilobytes of PDF or of a workbook can ask their library for gigabytes, or for hours.
"""

from collections.abc import Callable
from typing import Any, TypeVar

from dlmark.core.processes import LimitError, Workers
from dlmark.errors import TooLargeError

T = TypeVar("T")
_READER = Workers(seconds=60, megabytes=1024)


def confined(read: Callable[..., T], *arguments: Any) -> T:
    """`read(*arguments)`. The process is kept for the next call, and ends with this one."""
    try:
        return _READER.run(read, *arguments)
    except LimitError as error:
        raise TooLargeError(f"reading it {error}") from None
