"""The prompt's names and runs of tokens, in a Bloom filter: its rare errors guard too much."""

from dlmark.core.arrays import Ints
from dlmark.core.compiled import inlined
from dlmark.marking.guard.lexicon import HASH_BITS
from dlmark.marking.guard.state import FILTER, FILTER_SIZE

MOST_TOKENS = 32_768  # more would fill the filter, and so guard everything
WHOLE_NAME = 1  # as a last character, it tells a name from the beginning of one


@inlined
def _bits(hashed: int) -> int:
    mixed = hashed * 0x5851F42D >> 16
    return 1 << (mixed & 63) | 1 << (mixed >> 6 & 63) | 1 << (mixed >> 12 & 63)


@inlined
def remember(state: Ints, hashed: int) -> None:
    state[FILTER + (hashed * state[FILTER_SIZE] >> HASH_BITS)] |= _bits(hashed)


@inlined
def is_in_prompt(state: Ints, hashed: int) -> bool:
    return not _bits(hashed) & ~state[FILTER + (hashed * state[FILTER_SIZE] >> HASH_BITS)]
