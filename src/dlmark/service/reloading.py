"""Following the service's secret files while it runs. No fault holds up a revocation."""

import asyncio
import hashlib
import logging
import threading
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from dlmark.errors import DlmarkError, InputError, first_line
from dlmark.key import kept_tokenizer
from dlmark.receipts import Signer
from dlmark.service.keys import HeldKeys, KeySource
from dlmark.service.state import Service
from dlmark.service.tokens import check_tokens, sound_tokens, warn_of_strengths

_log = logging.getLogger(__name__)
_SECONDS_BETWEEN_LOOKS = 1


@dataclass(frozen=True)
class Sources:
    keys: KeySource
    tokens: Path
    signing: Path

    def stamp(self) -> bytes:
        """By content, because a secret store may swap a file and keep its time."""
        digest, keys = hashlib.sha256(), self.keys.files
        for file in (*keys, self.tokens, self.signing):
            with suppress(OSError):  # loading it will say what is wrong
                digest.update(repr((file, file.read_bytes() if file.is_file() else b"")).encode())
        for file in keys:
            with suppress(OSError):  # too large to read every second
                kept = (kept_tokenizer(file) / "tokenizer.json").stat()
                digest.update(repr((file, kept.st_size, kept.st_mtime_ns)).encode())
        return digest.digest()


class Reloader:
    """`stamp` is from before the files were first read."""

    def __init__(self, service: Service, sources: Sources, stamp: bytes) -> None:
        self._service, self._sources, self._stamp = service, sources, stamp
        self._looking = threading.Lock()
        # A pipe, as from <(command), can be read only once.
        paths = sources.keys.paths
        self._follows_keys = bool(paths) and all(path.is_file() or path.is_dir() for path in paths)
        self._follows_tokens = sources.tokens.is_file()
        self._follows_signing = sources.signing.is_file()

    def forget(self) -> None:
        """Read the files again even if they have not changed, and seek missing tokenizers."""
        self._stamp = b""

    async def follow(self) -> None:
        service = self._service
        while True:
            await asyncio.sleep(_SECONDS_BETWEEN_LOOKS)
            await asyncio.to_thread(self.look)
            for judge in [judge for judge in service.retired if not service.judge_users[judge]]:
                service.retired.remove(judge)
                del service.judge_users[judge]
                await asyncio.to_thread(judge.close)

    def look(self) -> None:
        with self._looking:
            if (stamp := self._sources.stamp()) != self._stamp:
                retry, self._stamp = not self._stamp, stamp
                self._reload(retry)

    def _reload(self, retry: bool) -> None:
        faults: dict[str, str] = {}
        # Tokens come first, so that no revocation waits. Tags may need the new key, so they get a
        # second try.
        for what, reload in (
            ("tokens", self._tokens),
            ("keys", partial(self._keys, retry)),
            ("signing keys", self._signer),
            ("tokens", self._tokens),
        ):
            try:
                reload()
                faults.pop(what, None)
            except Exception as error:  # or this would be the last look
                faults[what] = str(error) if isinstance(error, DlmarkError) else first_line(error)
        for what, fault in faults.items():
            _log.error("the %s could not all be read again: %s", what, fault)
        self._service.stale = list(faults)

    def _tokens(self) -> None:
        if not self._follows_tokens:
            return
        access, (tokens, faults) = self._service.access, sound_tokens(self._sources.tokens)
        if tokens != access.tokens:
            access.admit(tokens)
            _log.info("%d bearer token(s) are valid now", sum(bool(one.roles) for one in tokens))
            warn_of_strengths(tokens)
        if faults:
            raise InputError(f"{faults[0]}; {len(faults)} faulty place(s) admit nobody")
        if self._service.writer and (marking := self._service.held.marking):
            check_tokens(tokens, marking)

    def _keys(self, retry: bool) -> None:
        if not self._follows_keys:
            return
        source, earlier = self._sources.keys, self._service.held
        try:
            self._hold(source.load(earlier, retry=retry))
        except Exception:
            self._hold(source.with_leaks(earlier))  # the one change that must not wait
            raise

    def _hold(self, held: HeldKeys) -> None:
        service, earlier = self._service, self._service.held
        if held.is_like(earlier):
            service.held = held  # its files may have other names
            return
        if service.writer and held.marking and held.marking != earlier.marking:
            check_tokens(service.access.tokens, held.marking)
        service.rotate(held)
        held.announce(earlier)

    def _signer(self) -> None:
        if not self._follows_signing:
            return
        signer = Signer.read(self._sources.signing)
        if signer.all_public_pem != self._service.signer.all_public_pem:
            self._service.sign_with(signer)
            _log.info("signing key %s signs now", signer.id)
