"""Taking things a few at a time."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")


def batched(
    items: Iterable[T], size_of: Callable[[T], int], enough: int, most_items: int | None = None
) -> Iterator[list[T]]:
    """A batch ends with the item that brings its size to `enough`."""
    batch, size = [], 0
    for item in items:
        batch.append(item)
        size += size_of(item)
        if size >= enough or len(batch) == most_items:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
