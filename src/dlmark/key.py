"""The key: a secret, a scheme with all its settings, and the tokenizer that they belong to."""

import hmac
import json
import os
import secrets
from contextlib import suppress
from dataclasses import asdict, dataclass, field, fields, replace
from datetime import date
from functools import cached_property
from pathlib import Path
from typing import Any

from dlmark.core.files import write_private, write_whole
from dlmark.core.fingerprints import Identity, has_only_gained_markers
from dlmark.core.hub import is_folder
from dlmark.core.noise import Noise, derive
from dlmark.core.settings import Value
from dlmark.core.states import Change, History, State, changed
from dlmark.core.vocabulary import Vocabulary
from dlmark.errors import InputError, KeyFileError, MissingExtraError, ModelError, first_line
from dlmark.schemes import BUILT_IN, DEFAULT_SCHEME, find_scheme
from dlmark.schemes.base import Scheme

FORMAT, VERSION = "dlmark-key", 2  # the newest; a key is written in the format of its scheme
# A release that knows no states would mark with a retired key, and vouch for a compromised one.
_VERSION_WITH_STATES = 2
_SECRET_BYTES = 32
_MOST_FILE_BYTES = 65_536
_KEPT_FILE = "tokenizer.json"


@dataclass(frozen=True)
class Key:
    """Make one with `Key.create` or `Key.load`. Whoever holds it can mark, detect and forge."""

    scheme: str
    settings: Any
    tokenizer: str | None
    fingerprint: str | None
    secret: bytes = field(repr=False)
    _vocabulary: Vocabulary | None = field(default=None, repr=False, compare=False)
    revision: str | None = field(default=None, compare=False)  # the tokenizer's commit on the hub
    _identity: Identity | None = field(default=None, repr=False, compare=False)
    history: History = field(default=(), compare=False)
    _kept: Path | None = field(default=None, repr=False, compare=False)  # its tokenizer's copy
    _fault: str | None = field(default=None, repr=False, compare=False)

    @classmethod
    def create(
        cls,
        scheme: str = DEFAULT_SCHEME,
        tokenizer: Any = None,
        *,
        secret: bytes | None = None,
        revision: str | None = None,
        **settings: Value,
    ) -> "Key":
        """A new key. `tokenizer` is a hub name, a folder or a loaded tokenizer; a key without one
        works on token ids alone. `revision` is the hub's branch, tag or commit. Give `secret` only
        to repeat an experiment."""
        declaration = find_scheme(scheme).Settings
        if unknown := sorted(set(settings) - set(_names_in(declaration))):
            raise InputError(_no_such_setting(scheme, unknown[0]))
        if secret is None:
            secret = secrets.token_bytes(_SECRET_BYTES)
        if not isinstance(secret, bytes) or len(secret) != _SECRET_BYTES:
            raise InputError(f"a secret is {_SECRET_BYTES} bytes")
        checked = declaration(**settings)
        if tokenizer is None:
            return cls(scheme, checked, None, None, secret)
        own = Vocabulary.of(tokenizer, revision)
        return cls(
            scheme, checked, own.name, own.fingerprint, secret, own, own.revision, own.identity
        )

    @classmethod
    def load(cls, path: str | Path) -> "Key":
        """Read a key file."""
        try:
            with Path(path).open("rb") as file:
                content = file.read(_MOST_FILE_BYTES)
        except (OSError, ValueError, TypeError) as error:
            if "{" in str(path) and "secret" in str(path):
                raise KeyFileError(
                    "a key's JSON was given in place of its path; name the file, or use "
                    "Key.from_json or DLMARK_KEY"
                ) from None
            raise KeyFileError(f"cannot read key file {path}: {first_line(error)}") from None
        key = cls.from_json(content, source=f"key file {path}")
        return replace(key, _kept=kept_tokenizer(path)) if has_kept_tokenizer(path) else key

    @classmethod
    def from_json(cls, content: str | bytes, *, source: str = "the key") -> "Key":
        """Read what `to_json` or `save` wrote. Errors call it `source`, and never quote it."""
        try:
            document = json.loads(content.encode() if isinstance(content, str) else content)
        except (ValueError, TypeError, RecursionError):
            document = None  # the parser's error holds the text, so it is not chained
        if not isinstance(document, dict) or document.get("format") != FORMAT:
            raise KeyFileError(f"{source} is damaged, or is not a dlmark key file")
        version = document.get("version")
        if type(version) is int and version > VERSION:
            raise KeyFileError(
                f"{source} has key format {version}, newer than this dlmark reads; upgrade dlmark"
            )
        if not _is_whole(document):
            raise KeyFileError(f"{source} is damaged: its fields do not match its check value")
        try:  # a setting that the key lacks is newer than it, and takes its default
            key = cls.create(
                document["scheme"], secret=bytes.fromhex(document["secret"]), **document["settings"]
            )
            states = document.get("states", ())
            key = replace(
                key, history=tuple(Change(State(state), since) for state, since in states)
            )
        except ValueError as error:
            raise KeyFileError(
                f"{source} is whole, but needs a plug-in or a newer version: {error}"
            ) from None
        if (tokenizer := document["tokenizer"]) is None:
            return key
        return replace(
            key,
            tokenizer=tokenizer["name"],
            fingerprint=tokenizer["fingerprint"],
            revision=tokenizer.get("revision"),
            _identity=_identity_in(tokenizer),
        )

    def to_json(self) -> str:
        """The whole key, with its secret, for a secret store."""
        settings, version = asdict(self.settings), find_scheme(self.scheme).key_format
        states = {"states": self.history} if self.history else {}
        version = max(version, _VERSION_WITH_STATES) if states else version
        tokenizer: dict[str, Any] = {"name": self.tokenizer, "fingerprint": self.fingerprint}
        if self.revision:
            tokenizer["revision"] = self.revision
        if identity := self._identity:
            tokenizer["identity"] = {**identity._asdict(), "check": _check(self.secret, identity)}
        document = {
            "format": FORMAT,
            "version": version,
            "scheme": self.scheme,
            "settings": settings,
            "tokenizer": tokenizer if self.fingerprint else None,
            **states,
            "secret": self.secret.hex(),
        }
        document["check"] = _check(self.secret, _checked_fields(document))
        return json.dumps(document, indent=2) + "\n"

    def save(self, path: str | Path) -> None:
        """Write a new file that only its owner can read. An existing file is never replaced."""
        write_private(Path(path), self.to_json().encode())

    def keep_tokenizer(self, path: str | Path) -> Path:
        """Copy the tokenizer to a folder beside this key file, where `load` will find it."""
        try:
            vocabulary = self.vocabulary
        except ModelError:
            if self._kept is None:
                raise
            vocabulary = replace(self, _kept=None, _fault=None).vocabulary  # mend a damaged copy
        if vocabulary is None:
            raise ModelError("this key has no tokenizer and works on token ids alone")
        write_whole((kept := kept_tokenizer(path)) / _KEPT_FILE, vocabulary.tokenizer.to_str())
        return kept

    def with_state(self, state: str, *, since: str | date | None = None) -> "Key":
        """This key, now `detecting`, `marking` or `retired`; or `compromised` since a day."""
        return replace(self, history=changed(self.history, state, since))

    @property
    def state(self) -> State | None:
        return self.history[-1].state if self.history else None

    @property
    def may_mark(self) -> bool:
        return self.state in (None, State.MARKING)

    @property
    def compromised_since(self) -> str | None:
        return self.history[-1].since if self.state is State.COMPROMISED else None

    @property
    def technique(self) -> dict[str, str]:
        """As a receipt names it."""
        return {"kind": "watermark", "scheme": self.scheme}

    def check_may_mark(self) -> None:
        if not self.may_mark:
            raise InputError(
                f"key {self.id} is {self.state}, so it does not mark; see dlmark key mark"
            )

    def with_tokenizer(self, tokenizer: Any, *, revision: str | None = None) -> "Key":
        """This key, with its tokenizer taken from somewhere else. It must be the same tokenizer,
        but for its special tokens."""
        if tokenizer is not None and tokenizer is self._vocabulary:
            return self
        if revision is None and (own := self.revision_of(tokenizer)):
            with suppress(ModelError):  # a commit can vanish, and another may do as well
                return self.with_tokenizer(tokenizer, revision=own)
        vocabulary = Vocabulary.of(tokenizer, revision)
        if self.fingerprint is None:
            raise ModelError("this key has no tokenizer and works on token ids alone")
        if difference := self._difference(vocabulary):
            raise ModelError(
                f"wrong tokenizer: the one of {vocabulary.name!r} is not the one that the key was "
                f"made with, which came from {self.tokenizer!r}; {difference}"
            )
        if vocabulary is self._vocabulary:
            return self
        return replace(self, _vocabulary=vocabulary, _fault=None)

    def loaded(self) -> "Key":
        """This key with its tokenizer or its `fault` in hand, so that no copy looks again."""
        if self.fault:
            return replace(self, _fault=self.fault)
        return replace(self, _vocabulary=self.vocabulary)

    def reads_like(self, other: "Key") -> bool:
        """Whether both are for one tokenizer, as far as can be told without loading it."""
        if self._identity and other._identity:
            return self._identity[:2] == other._identity[:2]
        return self.fingerprint == other.fingerprint

    def revision_of(self, name: Any) -> str | None:
        """The revision that the key remembers, if this is the hub name that it was made for."""
        is_own = isinstance(name, str) and name == self.tokenizer and not is_folder(name)
        return self.revision if is_own else None

    def _difference(self, vocabulary: Vocabulary) -> str | None:
        if (identity := self._identity) is None:  # a key of release 0.1.0 has only the fingerprint
            if self._has_fingerprint(vocabulary):
                return None
            if not self._fault:
                with suppress(ModelError):
                    original = self._vocabulary or Vocabulary.of(self._kept or self.tokenizer)
                    identity = original.identity if self._has_fingerprint(original) else None
        if identity and identity.file and identity.file == vocabulary.file:
            return None
        if identity is None or identity.words != vocabulary.identity.words:
            return "it has other tokens"
        if identity.rules != vocabulary.identity.rules:
            return "it has the same tokens, but merges, normalises or splits text in another way"
        return None

    def _has_fingerprint(self, vocabulary: Vocabulary) -> bool:
        return vocabulary.fingerprint == self.fingerprint or has_only_gained_markers(
            vocabulary.tokenizer, vocabulary.tokens, self.fingerprint
        )

    @cached_property
    def id(self) -> str:
        """A public name for the key."""
        return derive(self.secret, "id", 8).hex()

    @cached_property
    def vocabulary(self) -> Vocabulary | None:
        if self._vocabulary is not None or self.fingerprint is None:
            return self._vocabulary
        if self._fault:
            raise ModelError(self._fault)
        if not (source := self._kept or self.tokenizer):
            raise ModelError("the key's tokenizer has no name; supply it with key.with_tokenizer()")
        return self.with_tokenizer(source).vocabulary

    @cached_property
    def fault(self) -> str | None:
        """Why the key cannot be tried, if its tokenizer is not to be had."""
        try:
            _ = self.vocabulary
        except (ModelError, MissingExtraError) as error:
            return str(error)
        return None

    @cached_property
    def engine(self) -> Scheme:
        """The scheme, bound to this key's noise and tokenizer."""
        noise = Noise(self.secret, self.scheme)
        return find_scheme(self.scheme)(self.settings, noise, self.vocabulary)

    def __getstate__(self) -> dict[str, Any]:
        """Leave the caches behind when the key is sent to another process."""
        return {item.name: getattr(self, item.name) for item in fields(self)}


def kept_tokenizer(path: str | Path) -> Path:
    """The folder in which the tokenizer of this key file is kept, if it is."""
    return Path(f"{path}.tokenizer").absolute()


def has_kept_tokenizer(path: str | Path) -> bool:
    """The folder alone says nothing: a `key keep` that failed or was killed leaves it empty."""
    return os.access(kept_tokenizer(path) / _KEPT_FILE, os.R_OK)


def _names_in(declaration: Any) -> list[str]:
    return [setting.name for setting in fields(declaration)]


def _no_such_setting(scheme: str, name: str) -> str:
    known = ", ".join(_names_in(find_scheme(scheme).Settings)) or "none"
    message = f"{scheme} has no setting {name!r}; it has {known}"
    if owner := next((one.name for one in BUILT_IN if name in _names_in(one.Settings)), None):
        message += f". For a key with {name}, give --scheme {owner}, or scheme={owner!r} in Python"
    return message


def _checked_fields(document: dict[str, Any]) -> list[Any]:
    # The tokenizer's name and revision are left out, so that they can follow a move.
    tokenizer = document["tokenizer"]
    fingerprint = None if tokenizer is None else tokenizer["fingerprint"]
    states = [document["states"]] if "states" in document else []
    return [document["version"], document["scheme"], document["settings"], fingerprint, *states]


def _check(secret: bytes, values: object) -> str:
    checked = json.dumps(values, sort_keys=True, separators=(",", ":"))
    return hmac.digest(derive(secret, "check"), checked.encode(), "sha256")[:16].hex()


def _identity_in(tokenizer: dict[str, Any]) -> Identity | None:
    stored = tokenizer.get("identity")
    return None if stored is None else Identity(*(stored[name] for name in Identity._fields))


def _is_whole(document: dict[str, Any]) -> bool:
    """Judged by the settings as they are stored, whatever the scheme has gained since."""
    try:
        secret, tokenizer = bytes.fromhex(document["secret"]), document["tokenizer"]
        if document["check"] != _check(secret, _checked_fields(document)):
            return False
        if tokenizer is None:
            return True
        identity = _identity_in(tokenizer)
        return (
            isinstance(tokenizer["name"], str)
            and isinstance(tokenizer.get("revision"), str | None)
            and (identity is None or tokenizer["identity"]["check"] == _check(secret, identity))
        )
    except (KeyError, TypeError, ValueError):
        return False
