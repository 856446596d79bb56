"""Several keys together: reading a folder, finding their tokenizers, and which of them marks."""

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from dlmark.core.states import State
from dlmark.errors import KeyFileError, ModelError
from dlmark.key import Key

HOW_TO_MARK_AGAIN = (
    "make a new key beside the others with dlmark keygen, or use dlmark key mark on one that is "
    "not compromised"
)


class NoMarkingKeyError(KeyFileError):
    """There are keys for the tokenizer, but their states let none of them mark."""


def key_files(path: str | Path) -> list[str]:
    """A file itself, or the keys of a folder with the last by name first."""
    if not os.path.isdir(path):  # noqa: PTH112 (Path.is_dir raises on a name too long)
        return [str(path)]
    return sorted(map(str, Path(path).glob("[!.]*.key")), reverse=True)


def read_keys(*paths: str | Path) -> dict[str, Key]:
    """The keys of files and folders, each under the name of its file."""
    keys: dict[str, Key] = {}
    for path in paths:
        if not (files := key_files(path)):
            raise KeyFileError(f"the folder {path} holds no file named *.key")
        keys |= {file: Key.load(file) for file in files}
    return dict(zip(keys, reconciled(list(keys.values())), strict=True))


def reconciled(keys: Sequence[Key]) -> list[Key]:
    """Copies of a secret share one state, so that a backup never undoes a retirement or a leak."""
    if len(keys) == 1:
        return list(keys)
    latest = {key.id: key for key in sorted(keys, key=_changed_at)}
    leaked = [key for key in keys if key.compromised_since]
    latest |= {key.id: key for key in sorted(leaked, key=_changed_at, reverse=True)}
    return [
        key if key.history == (history := latest[key.id].history) else replace(key, history=history)
        for key in keys
    ]


def marking_key(keys: Iterable[Key], tokenizer: Any = None, *, revision: str | None = None) -> Key:
    """The key that marks for a model, bound to its tokenizer: a name, a folder or a loaded one.

    It is the one that was last set to mark, or else the first without a state. With no tokenizer,
    keys of all models are in the running.
    """
    ranked = sorted(reconciled(list(keys)), key=_claim, reverse=True)
    unfit, idle = [], []
    for key in ranked:
        try:
            bound = key if tokenizer is None else key.with_tokenizer(tokenizer, revision=revision)
        except ModelError as error:
            unfit.append(error)
            continue
        if key.may_mark:
            return bound
        idle.append(f"{key.id} is {key.state}")
    if unfit and not idle:
        raise unfit[0]
    raise NoMarkingKeyError(
        f"no key may mark{' for this model' if unfit else ''}: {', '.join(idle) or 'none is given'}"
        f"; {HOW_TO_MARK_AGAIN}"
    )


def with_tokenizers(
    keys: Mapping[str, Key], tokenizer: Any = None, spare: Any = None, revision: str | None = None
) -> dict[str, Key]:
    """Each key with its tokenizer loaded, or with its `fault`. At least one can be tried.

    `tokenizer` serves the keys that it fits, which must be some. `spare`, at its `revision`, serves
    those that it fits if their own is gone.
    """
    bound, unfit = {}, []
    for name, key in keys.items() if tokenizer is not None else ():
        try:
            bound[name] = key.with_tokenizer(tokenizer)
        except ModelError as error:
            unfit.append(error)
    if unfit and not bound:
        raise unfit[0]
    loaded = {name: bound.get(name, key).loaded() for name, key in keys.items()}
    for name, key in loaded.items():
        if key.fault and spare is not None:
            with suppress(ModelError):
                loaded[name] = key.with_tokenizer(spare, revision=revision)
    usable(list(loaded.values()))
    return loaded


def usable(keys: Sequence[Key]) -> list[Key]:
    """Those that can be tried, if any can."""
    if found := [key for key in keys if not key.fault]:
        return found
    raise ModelError(keys[0].fault)


def _changed_at(key: Key) -> str:
    return key.history[-1].since if key.history else ""


def _claim(key: Key) -> tuple[bool, str]:
    return key.may_mark, _changed_at(key) if key.state is State.MARKING else ""
