"""Two ways into code that offers no hook. Each raises if the name that it needs is gone."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any


def after(owner: Any, name: str, follow: Callable[..., None]) -> None:
    """Whenever this one object's method has returned, `follow` gets the same arguments."""
    method = getattr(owner, name)

    def followed(*arguments: Any, **keywords: Any) -> Any:
        result = method(*arguments, **keywords)
        follow(*arguments, **keywords)
        return result

    setattr(owner, name, followed)


@contextmanager
def instead(module: Any, name: str, ours: Callable[..., Any]) -> Iterator[None]:
    own = getattr(module, name)
    setattr(module, name, ours)
    try:
        yield
    finally:
        setattr(module, name, own)
