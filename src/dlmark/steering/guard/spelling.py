"""The word at hand: whether it is a name, an address, an identifier or a unit."""

from dlmark.core.arrays import Ints
from dlmark.core.compiled import inlined
from dlmark.steering.guard import state as at
from dlmark.steering.guard.classes import DIGIT, LOWER, NEWLINE, PIECE, SPACE, UPPER, WIDE
from dlmark.steering.guard.lexicon import extended
from dlmark.steering.guard.state import revoke

# The phases. A plain word is signs, letters that a hyphen or an apostrophe may join, and signs.
BETWEEN, LEADING, LETTERS, JOINED, TRAILING = range(5)

APOSTROPHES = tuple(map(ord, "'\u2019"))
_JOINERS = (*APOSTROPHES, ord("-"))
_SIGILS = tuple(map(ord, "@/\\$%#&<:.-"))
_STOPS = tuple(map(ord, ".!?:\u3002\uff01\uff1f"))
_QUOTES = tuple(map(ord, '"\u201c'))


@inlined
def fix(state: Ints) -> None:
    state[at.WORD_FIXED] = 1
    revoke(state, state[at.WORD_FROM])


@inlined
def spell(state: Ints, kind: int, code: int) -> None:
    phase = state[at.PHASE]
    if kind == PIECE:
        kind = LOWER if phase == LETTERS else WIDE
    if kind == WIDE or (phase == BETWEEN and not WIDE < kind <= NEWLINE):
        state[at.WORD_FROM] = state[at.TOKEN]
    if WIDE <= kind <= NEWLINE:
        state[at.PHASE], state[at.WORD_FIXED], state[at.WORD_ODD] = BETWEEN, 0, 0
    elif kind <= UPPER:
        _add_letter(state, kind, code)
    elif kind == DIGIT or code == ord("_"):
        state[at.PHASE], state[at.WORD_ODD] = TRAILING, 1
        fix(state)
    elif phase <= LEADING:
        state[at.PHASE] = LEADING
    else:
        state[at.PHASE] = JOINED if phase == LETTERS and code in _JOINERS else TRAILING

    state[at.AFTER_WORD] &= kind <= UPPER or kind == SPACE
    if kind <= WIDE:
        state[at.OPENS_SENTENCE] = state[at.NEAR_DIGIT] = 0
        state[at.WANTED] -= kind == WIDE
        state[at.HAS_COMMON_WORD] |= code > 127  # commands and code are ASCII
    elif kind == DIGIT:
        state[at.OPENS_SENTENCE], state[at.NEAR_DIGIT] = 0, 2
    else:
        state[at.OPENS_SENTENCE] |= kind == NEWLINE or code in _STOPS
        state[at.NEAR_DIGIT] = state[at.NEAR_DIGIT] == 2 and kind == SPACE
        if kind == NEWLINE or code == ord(":") or (phase <= LEADING and code in _QUOTES):
            state[at.NEEDED] = 0  # a copy of the prompt may begin here


@inlined
def spell_simple(state: Ints, hashed: int, letters: int, last: int) -> None:
    """A space and a word in lower case, all at once. They follow a letter or a comma."""
    state[at.PHASE], state[at.OPENS_SENTENCE] = LETTERS, 0
    state[at.WORD_FIXED] = state[at.WORD_ODD] = state[at.CAPITALISED] = 0
    state[at.WORD_FROM], state[at.HASH] = state[at.TOKEN], hashed
    state[at.OPENER], state[at.PREVIOUS], state[at.REPEATS] = ord(" "), last, 1
    state[at.INK] += letters


@inlined
def _add_letter(state: Ints, kind: int, code: int) -> None:
    phase, previous = state[at.PHASE], state[at.PREVIOUS]
    if phase != LETTERS:
        state[at.HASH], state[at.OPENER] = 0, previous
    if phase == TRAILING or (phase == LEADING and previous in _SIGILS):
        state[at.WORD_ODD] = 1
        fix(state)
    if phase <= LEADING:
        state[at.CAPITALISED] = kind == UPPER
    if kind == UPPER and not (phase <= LEADING and state[at.OPENS_SENTENCE]):
        fix(state)  # prose has capitals where a sentence opens, and there alone
    state[at.PHASE], state[at.HASH] = LETTERS, extended(state[at.HASH], code)
