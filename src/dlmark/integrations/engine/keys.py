"""Following the key files while an engine runs, so that a compromised key stops marking at once."""

import logging
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from http import HTTPStatus
from pathlib import Path
from typing import Any

from dlmark import keyring
from dlmark.decoding.serving import ServedMarking
from dlmark.errors import DlmarkError, InputError, KeyFileError
from dlmark.key import Key

_SECONDS_BETWEEN_LOOKS = 1

_log = logging.getLogger(__name__)


class NothingMarksError(InputError):
    status_code = HTTPStatus.SERVICE_UNAVAILABLE  # which SGLang's own route passes on


class FollowedKeys:
    """`serve` gets a key and the number of all keys, and raises if it cannot be used."""

    def __init__(
        self, source: Path | Key, tokenizer: Any, serve: Callable[[Key, int], ServedMarking]
    ) -> None:
        self._source, self._serve = source, serve
        self._keys = (
            [source] if isinstance(source, Key) else list(keyring.read_keys(source).values())
        )
        self.first = serve(keyring.marking_key(self._keys, tokenizer), len(self._keys))
        self._served = {self.first.key.id: self.first}
        self._current: ServedMarking | None = self.first
        self._looked, self._fault = time.monotonic(), ""

    def current(self) -> ServedMarking:
        """For a new request."""
        if time.monotonic() - self._looked >= _SECONDS_BETWEEN_LOOKS:
            self._look()
        if self._current is None:
            raise NothingMarksError("no key may mark, so nothing is written")
        return self._current

    def named(self, key_id: Any) -> ServedMarking:
        """For a request that was given this key. Its state has no say, so all ranks agree."""
        if key_id not in self._served:
            self._read()
            if not (found := [key for key in self._keys if key.id == key_id]):
                raise InputError("a node lacks the key that marks; give every node the same files")
            key = replace(found[0], history=()).with_tokenizer(self.first.key.vocabulary)
            self._served[key_id] = self._serve(key, len(self._keys))
        return self._served[key_id]

    def _look(self) -> None:
        self._read()
        earlier, self._looked = self._current, time.monotonic()
        try:
            chosen = keyring.marking_key(self._keys, self.first.key.vocabulary)
            self._current, self._fault = self.named(chosen.id), ""
        except DlmarkError as error:
            if not (
                earlier and any(one.may_mark and one.id == earlier.key.id for one in self._keys)
            ):
                self._current = None
            if str(error) != self._fault:
                _log.error("dlmark cannot follow its keys: %s", error)
            self._fault = str(error)
        if self._current and self._current is not earlier:
            _log.info("dlmark marks with key %s from now on", self._current.key.id)

    def _read(self) -> None:
        """A damaged file neither holds up the news in another, nor takes its own key away."""
        if isinstance(self._source, Key):
            return
        files, keys = keyring.key_files(self._source), []
        for file in files:
            with suppress(KeyFileError):
                keys.append(Key.load(file))
        if not files or len(keys) < len(files):
            read = {key.id for key in keys}
            keys += [key for key in self._keys if key.id not in read or key.compromised_since]
        self._keys = keyring.reconciled(keys)
