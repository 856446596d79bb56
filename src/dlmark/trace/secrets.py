"""The secret of the fingerprints, and the file beside the keys that lets it outlive them.

The first one is derived from a watermark key, so that replicas agree without sharing a file.
"""

import hashlib
import logging
import os
import re
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from dlmark import keyring
from dlmark.core.files import replacing, write_private
from dlmark.core.noise import derive
from dlmark.errors import KeyFileError, first_line
from dlmark.key import Key

SUFFIX, PREFIX = ".trace", "dlmark-trace-"
_LINE = re.compile(rf"(?:{PREFIX})?([0-9a-fA-F]{{64}})")
_NONCE_BYTES = 12
_MOST_FILE_BYTES = 2**16
_SECONDS_BETWEEN_LOOKS = 5

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Secret:
    value: bytes = field(repr=False)

    @classmethod
    def of(cls, key: Key) -> "Secret":
        return cls(derive(key.secret, "trace"))

    @cached_property
    def id(self) -> str:
        return derive(self.value, "trace id", 4).hex()

    def hashes(self, forms: Iterable[str]) -> bytes:
        """Four bytes for each."""
        keyed = hashlib.blake2s(key=self._for_words, digest_size=4)
        digests = []
        for form in forms:
            (one := keyed.copy()).update(form.encode(errors="surrogatepass"))
            digests.append(one.digest())
        return b"".join(digests)

    def user(self, name: str) -> str:
        key, written = derive(self.value, "trace users"), name.encode(errors="surrogatepass")
        return hashlib.blake2s(written, key=key, digest_size=8).hexdigest()

    def lock(self, plain: bytes) -> bytes:
        nonce = os.urandom(_NONCE_BYTES)
        return nonce + self._cipher.encrypt(nonce, plain, None)

    def unlock(self, locked: bytes) -> bytes | None:
        """None if it is damaged."""
        try:
            return self._cipher.decrypt(locked[:_NONCE_BYTES], locked[_NONCE_BYTES:], None)
        except (InvalidTag, ValueError):
            return None

    @cached_property
    def _for_words(self) -> bytes:
        return derive(self.value, "trace words")

    @cached_property
    def _cipher(self) -> AESGCM:
        return AESGCM(derive(self.value, "trace lines"))

    def __getstate__(self) -> dict[str, bytes]:
        return {"value": self.value}


def known_secrets(paths: Iterable[str | Path], keys: Iterable[Key]) -> list[Secret]:
    """All that a log may have been written under, by the keys and the files around them."""
    files: list[Path] = []
    for path in map(_absolute, paths):
        folder = path if path.is_dir() else path.parent
        files += [Path(f"{folder}{SUFFIX}"), *sorted(folder.glob(f"*{SUFFIX}"))]
    stored = []
    for file in dict.fromkeys(files):
        with suppress(KeyFileError):  # whoever needs it is told that its lines cannot be read
            stored += _read(file)
    return list(dict.fromkeys([*stored, *map(Secret.of, keys)]))


class WritingSecret:
    """That of new lines: the newest in the file that a compromised key does not give away."""

    def __init__(self, paths: Sequence[str | Path], key: Key | None = None) -> None:
        """`paths` are the server's key files and folders, and `key` is the one that marks."""
        self._paths = list(map(_absolute, paths))
        self._has_warned = False
        self._secret, self._looked = self._choose(key), time.monotonic()

    def current(self, key: Key) -> Secret:
        if not self._secret or time.monotonic() - self._looked >= _SECONDS_BETWEEN_LOOKS:
            self._looked = time.monotonic()
            with suppress(KeyFileError):  # a damaged file must not hold up an answer
                self._secret = self._choose(key)
        return self._secret or Secret.of(key)

    def _choose(self, key: Key | None) -> Secret | None:
        files = [Path(f"{path}{SUFFIX}") for path in self._paths]
        leaked = set(map(Secret.of, self._compromised()))
        stored = [secret for file in files for secret in reversed(_read(file))]
        if sound := next((secret for secret in stored if secret not in leaked), None):
            return sound
        if key and files and Secret.of(key) not in stored:
            self._keep(files[0], Secret.of(key))
        return Secret.of(key) if key else None

    def _compromised(self) -> list[Key]:
        keys = []
        for file in (file for path in self._paths for file in keyring.key_files(path)):
            with suppress(KeyFileError):
                keys.append(Key.load(file))
        return [key for key in keys if key.compromised_since]

    def _keep(self, file: Path, secret: Secret) -> None:
        line = f"{PREFIX}{secret.value.hex()}\n".encode()
        try:
            write_private(file, line, exist_ok=True)
            with replacing(file, is_new_secret=True) as replace:
                if secret not in _read(file):
                    replace((file.read_bytes().rstrip() + b"\n" + line).lstrip())
        except KeyFileError as error:
            if not self._has_warned:
                _log.warning("%s; keep retired keys, or their answers cannot be traced", error)
            self._has_warned = True


def _absolute(path: str | Path) -> Path:
    return Path(os.path.abspath(path))  # noqa: PTH100 (a link must stay, and ".." must go)


def _read(file: Path) -> list[Secret]:
    """Oldest first. No error quotes a line."""
    try:
        with file.open("rb") as stream:
            lines = stream.read(_MOST_FILE_BYTES).decode("utf-8-sig", "replace").splitlines()
    except FileNotFoundError:
        return []
    except OSError as error:
        raise KeyFileError(f"cannot read the trace secret {file}: {first_line(error)}") from None
    secrets = []
    for number, line in enumerate(map(str.strip, lines), 1):
        if match := _LINE.fullmatch(line):
            secrets.append(Secret(bytes.fromhex(match[1])))
        elif line and not line.startswith("#"):
            raise KeyFileError(f"{file}:{number}: a trace secret is 64 hexadecimal digits")
    return secrets
