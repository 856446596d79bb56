"""Named choices of a scheme and its settings. docs/schemes.md says what each is for."""

from typing import Any

PROFILES: dict[str, tuple[str, dict[str, Any]]] = {
    "robust": ("stem", {"pairs": False, "streams": 1}),
    "strict": ("far", {"width": 8, "opening": False}),
}
