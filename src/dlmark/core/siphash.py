"""SipHash-2-4 of a message of seven bytes: the keyed function of the layered scheme.

The same lines run over NumPy's arrays in the detector, and compiled, over single words, in the
marking kernel. docs/format.md specifies it, and any change makes marked text undetectable.
"""

from typing import Any

import numpy as np

_U = np.uint64
_INITIAL = tuple(map(_U, np.frombuffer(b"somepseudorandomlygeneratedbytes", ">u8")))
_LENGTH = _U(7 << 56)


def siphash(key0: Any, key1: Any, message: Any) -> Any:
    """All are unsigned 64-bit words, little-endian, and the message lies below 2**56."""
    block = message | _LENGTH
    zero = block ^ block  # gives each word of the state the message's shape
    v0, v1 = zero ^ (key0 ^ _INITIAL[0]), zero ^ (key1 ^ _INITIAL[1])
    v2, v3 = zero ^ (key0 ^ _INITIAL[2]), block ^ (key1 ^ _INITIAL[3])
    for turn in range(6):
        if turn == 2:
            v0 ^= block
            v2 ^= _U(0xFF)
        v0 += v1
        v2 += v3
        v1 = (v1 << _U(13) | v1 >> _U(51)) ^ v0
        v3 = (v3 << _U(16) | v3 >> _U(48)) ^ v2
        v0 = (v0 << _U(32) | v0 >> _U(32)) + v3
        v2 += v1
        v1 = (v1 << _U(17) | v1 >> _U(47)) ^ v2
        v3 = (v3 << _U(21) | v3 >> _U(43)) ^ v0
        v2 = v2 << _U(32) | v2 >> _U(32)
    return v0 ^ v1 ^ v2 ^ v3
