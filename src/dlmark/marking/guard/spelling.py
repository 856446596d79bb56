"""The word at hand: whether it is a name, an address, an identifier or a unit."""

from dlmark.core.arrays import Ints
from dlmark.core.compiled import inlined
from dlmark.marking.guard import state as at
from dlmark.marking.guard.classes import DIGIT, LOWER, NEWLINE, PIECE, SPACE, UPPER, WIDE
from dlmark.marking.guard.lexicon import extended
from dlmark.marking.guard.state import revoke

# The phases. A plain word is signs, letters that a hyphen or an apostrophe may join, and signs.
BETWEEN, LEADING, LETTERS, JOINED, TRAILING = range(5)
LOWER_CASE, CAPITALISED, INNER_CAPITAL = range(3)
WORD = 3  # what a word takes off WANTED; a Chinese or Japanese character takes 1
CODE_BITS = 21

APOSTROPHES = tuple(map(ord, "'\u2019"))
_JOINERS = (*APOSTROPHES, ord("-"))
_SIGILS = tuple(map(ord, "@/\\$%#&<:.-"))
_STOPS = tuple(map(ord, ".!?:\n\u3002\uff01\uff1f"))
_SEPARATORS = tuple(map(ord, " .,:/"))


@inlined
def fix(state: Ints) -> None:
    state[at.WORD_FIXED] = 1
    revoke(state, state[at.WORD_FROM])


@inlined
def spell(state: Ints, kind: int, code: int) -> None:
    phase = state[at.PHASE]
    if kind == PIECE:
        kind = LOWER if phase == LETTERS else WIDE
    if WIDE <= kind <= NEWLINE:
        if kind == WIDE:
            state[at.WANTED] -= 1
        elif kind == SPACE and phase == LETTERS and not state[at.WORD_ODD]:
            state[at.WANTED] -= WORD
        state[at.PHASE], state[at.WORD_FIXED], state[at.WORD_ODD] = BETWEEN, 0, 0
    else:
        if phase == BETWEEN:
            state[at.WORD_FROM] = state[at.TOKEN]
        if kind <= UPPER:
            _add_letter(state, kind, code)
        elif kind == DIGIT or code == ord("_"):
            state[at.PHASE], state[at.WORD_ODD] = TRAILING, 1
            fix(state)
        elif phase <= LEADING:
            state[at.PHASE] = LEADING
        else:
            state[at.PHASE] = JOINED if phase == LETTERS and code in _JOINERS else TRAILING

    if kind <= WIDE:
        state[at.OPENS_SENTENCE] = state[at.NEAR_DIGIT] = 0
        state[at.HAS_COMMON_WORD] |= code > 127  # commands and code are ASCII
    elif kind == DIGIT:
        state[at.OPENS_SENTENCE], state[at.NEAR_DIGIT] = 0, 2
    else:
        state[at.OPENS_SENTENCE] |= kind != SPACE and code in _STOPS
        state[at.NEAR_DIGIT] = state[at.NEAR_DIGIT] == 2 and code in _SEPARATORS


@inlined
def spell_simple(state: Ints, hashed: int, letters: int, last: int) -> None:
    """A space and a word in lower case, all at once. They follow a letter, well into a line."""
    state[at.WANTED] -= 0 if state[at.WORD_ODD] else WORD
    state[at.WORD_FIXED] = state[at.WORD_ODD] = state[at.RUN_LEADS] = 0
    state[at.WORD_FROM], state[at.CASE], state[at.HASH] = state[at.TOKEN], LOWER_CASE, hashed
    state[at.OPENER], state[at.PREVIOUS], state[at.REPEATS] = ord(" "), last, 1
    state[at.INK] += letters


@inlined
def _add_letter(state: Ints, kind: int, code: int) -> None:
    phase, previous = state[at.PHASE], state[at.PREVIOUS]
    if phase != LETTERS:
        state[at.HASH], state[at.RUN_LEADS] = 0, not state[at.INK]
        state[at.OPENER] = state[at.BEFORE_PREVIOUS] << CODE_BITS | previous
    if phase == TRAILING or (phase == LEADING and previous in _SIGILS):
        state[at.WORD_ODD] = 1
        fix(state)
    if phase <= LEADING:
        state[at.CASE] = CAPITALISED if kind == UPPER else LOWER_CASE
        # Prose has capitals where a sentence opens, and there alone.
        if kind == UPPER:
            if not state[at.OPENS_SENTENCE]:
                fix(state)
        elif not (state[at.INK] or state[at.INDENT]) and code < 128:
            fix(state)
    elif kind == UPPER:
        state[at.CASE] = INNER_CAPITAL
        fix(state)
    state[at.PHASE], state[at.HASH] = LETTERS, extended(state[at.HASH], code)
