"""The errors that dlmark raises on purpose. Each message is one line that names the cause."""

from importlib.util import find_spec


class DlmarkError(Exception):
    """Base of every error that a user can mend."""


class InputError(DlmarkError, ValueError):
    """A setting, prompt, text or file cannot be used."""


class TooLargeError(InputError):
    """An input is past a stated limit."""


class KeyFileError(DlmarkError, ValueError):
    """A key file cannot be read or written."""


class ModelError(DlmarkError, ValueError):
    """A model or tokenizer cannot be had, or is not the one that the key names."""


class MissingExtraError(DlmarkError, ImportError):
    """An optional part of dlmark is not installed."""


def require_extra(extra: str, *modules: str) -> None:
    for module in modules:
        if find_spec(module) is None:
            raise MissingExtraError(
                f"this needs {module}; install dlmark with its {extra} extra, "
                f"as in: pip install '.[{extra}]'"
            )


def first_line(error: BaseException) -> str:
    """Another library's error, cut to fit into one of ours."""
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    lines = str(error).strip().splitlines()
    return lines[0][:200] if lines else type(error).__name__
