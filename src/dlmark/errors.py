"""The errors that dlmark raises on purpose. Each message is one line that names the cause."""

import re

# A key's secret, by its field or by its length, and the body of a signing key.
_SECRET = re.compile(
    r"""(?<=secret)(\\?["']?\s*:\s*\\?["']?)[0-9a-fA-F]{8,}|[0-9a-fA-F]{64,}"""
    r"|(?<=PRIVATE KEY-----)(?:[A-Za-z0-9+/=\s]|\\[rn]){16,}"
)


def without_secrets(text: str) -> str:
    """Messages echo arguments, and people do pass a key itself where its path belongs."""
    return _SECRET.sub(r"\1[hidden]", text)


class DlmarkError(Exception):
    """Base of every error that a user can mend."""

    def __init__(self, *parts: object) -> None:
        super().__init__(*(without_secrets(p) if isinstance(p, str) else p for p in parts))


class InputError(DlmarkError, ValueError):
    """A setting, prompt, text or file cannot be used."""


class TooLargeError(InputError):
    """An input is past a stated limit."""


class KeyFileError(DlmarkError, ValueError):
    """A key file cannot be read or written."""


class ModelError(DlmarkError, ValueError):
    """A model or tokenizer cannot be had, or is not the one that the key names."""


class ModelWarning(UserWarning):
    """A model's files leave open how to run it, and dlmark has made a choice."""


class MissingExtraError(DlmarkError, ImportError):
    """An optional part of dlmark is not installed."""


def first_line(error: BaseException) -> str:
    """Another library's error, cut to fit into one of ours."""
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    lines = without_secrets(str(error)).strip().splitlines()
    return lines[0][:200] if lines else type(error).__name__
