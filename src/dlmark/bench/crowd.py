"""Very many logged answers at little cost: a chain of words and signs, hashed only once."""

import hashlib
import json
from collections.abc import Iterator, Sequence

import numpy as np

from dlmark.core.arrays import Rng
from dlmark.trace.fingerprints import units_of, written
from dlmark.trace.secrets import Secret
from dlmark.trace.words import pieces_of

_AT_ONCE = 10_000


class Crowd:
    """Each piece is followed as it is somewhere in `texts`, so words and pairs of words are as
    frequent as there. Each answer is as long as one of `like`."""

    def __init__(self, texts: Sequence[str], like: Sequence[str], secret: Secret) -> None:
        self._secret, self._lengths = secret, [len(pieces_of(text)) for text in like]
        self._units = np.concatenate([units_of(pieces_of(text), secret) for text in texts])
        self._by_unit = np.argsort(self._units, kind="stable")
        ordered = self._units[self._by_unit]
        self._firsts = np.searchsorted(ordered, self._units)
        self._counts = np.searchsorted(ordered, self._units, side="right") - self._firsts

    def lines(self, count: int, rng: Rng) -> Iterator[bytes]:
        """As the log has them."""
        for done in range(0, count, _AT_ONCE):
            lengths = rng.choice(self._lengths, min(_AT_ONCE, count - done))
            places = rng.integers(len(self._units), size=len(lengths))
            units = np.empty((max(lengths), len(lengths)), np.uint32)
            for row in units:
                row[:] = self._units[places]
                alike = self._firsts[places] + rng.integers(self._counts[places])
                places = (self._by_unit[alike] + 1) % len(self._units)
            for own, length in zip(units.T, lengths.tolist(), strict=True):
                yield self._line(written(own[:length], self._secret), length)

    def _line(self, fingerprint: str, tokens: int) -> bytes:
        digest = hashlib.sha256(fingerprint.encode()).hexdigest()
        line = {
            "time": "2026-01-01T00:00:00Z",
            "id": f"chatcmpl-{digest[-24:]}",
            "index": 0,
            "caller": "crowd",
            "tokens": tokens,
            "outcome": "stop",
            "sha256": digest,
            "fingerprint": fingerprint,
        }
        return json.dumps(line).encode() + b"\n"
