"""The keyed function: AES-256 as a random table that can be read at any place.

docs/format.md specifies it. Any change to its output makes marked text undetectable.
"""

from collections.abc import Iterator

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDFExpand

from dlmark.core.arrays import Floats, Ints, Words

_BUCKET_DOMAIN = 2**63  # no lane reaches it, so buckets and clocks share no block
_BITS_OF_ONE = np.uint64(0x3FF << 52)


def derive(secret: bytes, purpose: str, size: int = 32) -> bytes:
    return HKDFExpand(SHA256(), size, f"dlmark v1 {purpose}".encode()).derive(secret)


def to_uniform(words: Words, out: Words | None = None) -> Floats:
    """(top 52 bits + 1/2) / 2**52, which is exact in float64 and strictly inside (0, 1)."""
    # Writing the bits as the mantissa of a number in [1, 2) is faster than an integer cast.
    bits = np.right_shift(words, np.uint64(12), out=out)
    bits |= _BITS_OF_ONE
    uniforms = bits.view(np.float64)
    uniforms -= 1 - 2.0**-53
    return uniforms


class Noise:
    """One independent uniform for every (cell, lane). A small one is a fast clock."""

    def __init__(self, secret: bytes, scheme: str) -> None:
        # ECB on distinct counter blocks is CTR mode with random access; nothing is encrypted.
        self._cipher = Cipher(algorithms.AES256(derive(secret, f"noise {scheme}")), modes.ECB())
        self._secret, self._scheme = secret, scheme

    def subkey(self, purpose: str, words: int) -> Words:
        """For a scheme with a keyed function of its own."""
        return np.frombuffer(derive(self._secret, f"{self._scheme} {purpose}", 8 * words), "<u8")

    def at(self, cells: Ints, lanes: Ints | int) -> Floats:
        """The uniform of each cell in its lane."""
        words = self._words(cells, np.asarray(lanes) >> 1)
        if isinstance(lanes, int):
            return to_uniform(words[..., lanes & 1])
        return to_uniform(np.where(lanes & 1, words[..., 1], words[..., 0]))

    def grid(self, cells: Ints, lanes: range) -> Floats:
        """Uniforms as [cells, lanes]."""
        first, skipped = divmod(lanes.start, 2)
        words = self._words(cells[:, None], np.arange(first, (lanes.stop + 1) // 2))
        rows = words.reshape(len(cells), 2 * words.shape[1])
        return to_uniform(rows[:, skipped : skipped + len(lanes)])

    def grids(self, cells: Ints, lanes: int, size: int) -> Iterator[tuple[range, Floats]]:
        """`grid` of the first `lanes`, an even `size` at a time. Each overwrites the one before."""
        whole = lanes // size * size if lanes > size else 0
        if whole:
            half = size // 2
            blocks, step = np.zeros((2, len(cells), half, 2), dtype="<u8")
            blocks[..., 0], blocks[..., 1], step[..., 1] = cells[:, None], np.arange(half), half
            encryptor, output = self._cipher.encryptor(), np.empty(blocks.size + 2, dtype="<u8")
            source, target = blocks.reshape(-1).view(np.uint8).data, output.view(np.uint8).data
            words = output[:-2].reshape(len(cells), size)
            for first in range(0, whole, size):
                encryptor.update_into(source, target)
                blocks += step
                yield range(first, first + size), to_uniform(words, out=words)
        if rest := range(whole, lanes):
            yield rest, self.grid(cells, rest)

    def buckets(self, labels: Words, count: int) -> Ints:
        words = self._words(labels, np.array(_BUCKET_DOMAIN, dtype=np.uint64))
        return (words[..., 0] % np.uint64(count)).astype(np.int64)

    def _words(self, low: Ints | Words, high: Ints | Words) -> Words:
        shape = (*np.broadcast(low, high).shape, 2)
        blocks = np.empty(shape, dtype="<u8")
        blocks[..., 0] = low
        blocks[..., 1] = high
        # The library asks for a spare block of room.
        output = np.empty(blocks.size + 2, dtype="<u8")
        self._cipher.encryptor().update_into(
            blocks.reshape(-1).view(np.uint8).data, output.view(np.uint8).data
        )
        return output[:-2].reshape(shape)
