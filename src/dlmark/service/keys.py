"""The keys that a service holds, and how they are read again while it runs."""

import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from dlmark import keyring
from dlmark.core.hub import is_folder
from dlmark.detection.detector import distinct_keys
from dlmark.errors import KeyFileError
from dlmark.key import Key, kept_tokenizer

_log = logging.getLogger(__name__)
NOTHING_MARKS = "no key may mark, so nothing is written"


@dataclass(frozen=True, eq=False)
class HeldKeys:
    named: dict[str, Key]  # by their sources
    marking: Key | None

    @property
    def keys(self) -> list[Key]:
        """With the one that marks first."""
        return sorted(distinct_keys(list(self.named.values())), key=lambda key: key != self.marking)

    def is_like(self, other: "HeldKeys") -> bool:
        mine, theirs = (
            [(key, key.history, key.fault) for key in held.keys] for held in (self, other)
        )
        return mine == theirs and self.marking == other.marking

    def to_dict(self) -> dict[str, Any]:
        """Only ids, which every receipt shows too."""
        keys = self.keys
        return {
            "marking": self.marking and self.marking.id,
            "tried": [key.id for key in keys if not key.fault],
            "not_tried": [key.id for key in keys if key.fault],
            "compromised": [key.id for key in keys if key.compromised_since],
        }

    def announce(self, earlier: "HeldKeys | None" = None) -> None:
        names = {key.id: f"{key.id} ({name})" for name, key in self.named.items()}
        facts, marking = self.to_dict(), self.marking
        who = f"key {names[marking.id]}" if marking else "no key"
        _log.info("%s marks, and detection tries %d key(s)", who, len(facts["tried"]))
        if not marking:
            _log.warning("%s; %s", NOTHING_MARKS, keyring.HOW_TO_MARK_AGAIN)
        rivals = [
            key
            for key in self.keys
            if marking and not key.state and key.fingerprint == marking.fingerprint
        ]
        if len(rivals) > 1 and marking in rivals:
            _log.warning("the keys' names or order chose it; say which with dlmark key mark")
        for key in self.keys:
            if key.fault:
                _log.warning("key %s is not tried: %s", names[key.id], key.fault)
            if key.compromised_since:
                _log.warning("key %s is compromised since %s", names[key.id], key.compromised_since)
        for gone in {key.id for key in earlier.keys} - set(names) if earlier else ():
            _log.warning("key %s is no longer tried, so its texts are not found here", gone)


@dataclass
class KeySource:
    paths: list[Path]  # files and folders; none if the keys come from the environment
    read: Callable[[], dict[str, Key]]
    tokenizer: str | None = None
    model: Any = None  # the writer's name, and its vocabulary once it is loaded
    revision: str | None = None

    @property
    def files(self) -> list[Path]:
        return [Path(file) for path in self.paths for file in keyring.key_files(path)]

    def load(self, earlier: HeldKeys | None = None, *, retry: bool = False) -> HeldKeys:
        """Only `retry` asks the hub again for what it did not give, which can take a minute."""
        known = earlier.named if earlier else {}
        read = {
            name: _recalled(key, known.get(name), retry or _is_local(name, key))
            for name, key in self.read().items()
        }
        named = keyring.with_tokenizers(read, self.tokenizer, self.model, self.revision)
        try:
            marking = keyring.marking_key(named.values(), self.model, revision=self.revision)
        except keyring.NoMarkingKeyError:
            marking = None
        return HeldKeys(named, marking)

    def with_leaks(self, held: HeldKeys) -> HeldKeys:
        """The same keys, but compromised where their files say so, whatever else is faulty."""
        leaked = []
        for file in self.files:
            with suppress(KeyFileError):
                leaked += [key] if (key := Key.load(file)).compromised_since else []
        keys = keyring.reconciled([*held.named.values(), *leaked])
        stops = held.marking and held.marking.id in {key.id for key in leaked}
        return HeldKeys(dict(zip(held.named, keys, strict=False)), None if stops else held.marking)


def _recalled(key: Key, known: Key | None, retry: bool) -> Key:
    """A tokenizer that was loaded once stays, even if its source has gone since."""
    if known is None or (known, known.revision) != (key, key.revision) or (known.fault and retry):
        return key
    return replace(known, history=key.history)


def _is_local(name: str, key: Key) -> bool:
    return is_folder(kept_tokenizer(name)) or is_folder(key.tokenizer or "")
