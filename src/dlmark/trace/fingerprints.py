"""What the log holds of an answer: three bytes for each word and sign, encrypted as a whole.

From the top, they are two bits for its kind, 21 of a keyed hash, and one that says whether the
word was copied from the prompt. Unencrypted, the hashes would fall to a count of frequencies.
"""

import base64
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from dlmark.trace.secrets import Secret
from dlmark.trace.words import Kind, Piece, pieces_of, words_of

Units = NDArray[np.uint32]

KIND_SHIFT, COPIED = 22, 1
HASH = (1 << KIND_SHIFT) - 1 - COPIED
UNIT_BYTES = 3
_COPIED_RUN = 4  # words in a row that answer and prompt must share
_MOST_CORRECTED = 3  # words between two such runs, as in a proofreading


def fingerprint(text: str, prompt: str, secret: Secret) -> str:
    """As a line of the log has it."""
    pieces = pieces_of(text)
    units = units_of(pieces, secret)
    words = [piece.form for piece in pieces if piece.kind >= Kind.WORD]
    units[is_word(units)] |= _copied(words, words_of(prompt))
    return written(units, secret)


def written(units: Units, secret: Secret) -> str:
    plain = units.astype("<u4").view(np.uint8).reshape(-1, 4)[:, :UNIT_BYTES].tobytes()
    return f"{secret.id}:{base64.b64encode(secret.lock(plain)).decode()}"


def parts_of(stored: object) -> tuple[str, bytes] | None:
    """The id of a fingerprint's secret, and what that unlocks."""
    if not isinstance(stored, str):
        return None
    secret_id, _, locked = stored.partition(":")
    try:
        return secret_id[:8], base64.b64decode(locked)
    except ValueError:
        return secret_id[:8], b""


def unpacked(plain: bytes) -> Units:
    wide = np.zeros((len(plain) // UNIT_BYTES, 4), np.uint8)
    wide[:, :UNIT_BYTES] = np.frombuffer(plain, np.uint8).reshape(-1, UNIT_BYTES)
    return wide.view("<u4")[:, 0]


def units_of(pieces: Sequence[Piece], secret: Secret) -> Units:
    hashes = np.frombuffer(secret.hashes(piece.form for piece in pieces), "<u4")
    kinds = np.array([piece.kind for piece in pieces], np.uint32)
    units: Units = kinds << np.uint32(KIND_SHIFT) | hashes & np.uint32(HASH)
    return units


def is_word(units: Units) -> NDArray[np.bool_]:
    return units >= Kind.WORD << KIND_SHIFT


def is_term(units: Units) -> NDArray[np.bool_]:
    return units >= Kind.TERM << KIND_SHIFT


def _copied(words: list[str], prompt: list[str]) -> NDArray[np.bool_]:
    copied, own = np.zeros(len(words), np.bool_), _runs(words)
    shared, end = set(own).intersection(_runs(prompt)), None
    for start, run in enumerate(own if shared else ()):
        if run in shared:
            is_near = end is not None and start - end <= _MOST_CORRECTED
            copied[end if is_near else start : start + _COPIED_RUN] = True
            end = start + _COPIED_RUN
    return copied


def _runs(words: list[str]) -> list[tuple[str, ...]]:
    return list(zip(*(words[shift:] for shift in range(_COPIED_RUN)), strict=False))
