"""The plug-in for vLLM. docs/engines.md is its manual.

vLLM skips a plug-in that it cannot import, and would then serve unmarked text. So the operator
asks for `--logits-processors dlmark.integrations.vllm:Dlmark`. Every process of vLLM stops if it
cannot import that name, and the name exists only where the plug-in is in place.
"""

from typing import Any

from dlmark.errors import InputError

_fault: str | None = (
    "it has not loaded the plug-in; add dlmark to VLLM_PLUGINS, or reinstall dlmark"
)


def register() -> None:
    """vLLM calls this even if nobody asks for dlmark, and an error would stop that server too."""
    global _fault
    try:
        from dlmark.integrations.vllm.launch import install

        install()
        _fault = None
    except Exception as error:
        _fault = str(error)


def __getattr__(name: str) -> Any:
    if name != "Dlmark":
        raise AttributeError(name)
    if _fault is not None:
        raise InputError(f"dlmark cannot mark in this vLLM: {_fault}")
    from dlmark.integrations.vllm.worker import Dlmark

    return Dlmark
