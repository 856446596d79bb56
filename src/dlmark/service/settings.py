"""What an operator sets about writing, and about pages elsewhere that call the service."""

import re
from dataclasses import dataclass

from dlmark.core.settings import Settings, setting
from dlmark.decoding.settings import MOST_TOKENS
from dlmark.errors import InputError

_ORIGIN = re.compile(r"(([a-z][a-z0-9+.-]*)://(?:[a-z0-9._-]+|\[[0-9a-f:]+\]))(?::([0-9]+))?/?")
_USUAL_PORTS = {"http": "80", "https": "443"}


@dataclass(frozen=True)
class Serving(Settings):
    """How `serve --model` writes. No request can change these."""

    batch_size: int = setting(16, "the most answers that are written at once", least=1, most=4096)
    queue_size: int = setting(64, "the most answers that wait", least=0, most=2**16)
    most_tokens: int = setting(2048, "the most tokens in an answer", least=1, most=MOST_TOKENS)
    step_seconds: float = setting(120.0, "a longer step makes /health fail", "N", above=0)
    served_name: str | None = setting(
        None, "the model's name in the API, if not that of --model", "NAME"
    )
    store_megabytes: int = setting(
        64, "the memory for recent responses, to which later requests may refer", least=0
    )
    answer_log: str | None = setting(
        None, "log each answer here, without its text, for dlmark trace", "FILE"
    )


def parse_origins(text: str | None) -> tuple[str, ...]:
    """As browsers send them, since they are compared letter by letter."""
    return tuple(map(_origin, (text or "").lower().replace(",", " ").split()))


def _origin(typed: str) -> str:
    if typed == "*":
        return typed
    if not (found := _ORIGIN.fullmatch(typed)):
        raise InputError(
            f"--cors-origins takes origins like https://app.example:8443, or *, not {typed!r}"
        )
    origin, scheme, port = found.groups()
    return origin if port in (None, _USUAL_PORTS.get(scheme)) else f"{origin}:{port}"
