"""Which positions steering may change, and which tokens may enter there.

A permit is 0 for a guarded position. Otherwise it has the first four bits of a token's entry that
may enter, and above them the language of the text.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from dlmark.core.arrays import Ints
from dlmark.core.compiled import compiled, inlined, lean
from dlmark.core.vocabulary import Vocabulary
from dlmark.steering.guard import lexicon
from dlmark.steering.guard import state as at
from dlmark.steering.guard.classes import (
    CAPITAL,
    ENTERS,
    GLUES,
    HASH_SHIFT,
    HOLDS_NEXT,
    KIND,
    KIND_BITS,
    LOCAL,
    LOWER,
    PIECE,
    PLAIN,
    SIMPLE,
    SYNTAX,
    Classes,
    classes_of,
    look_up,
)
from dlmark.steering.guard.lexicon import SLOTS, extended, meaning_of
from dlmark.steering.guard.prompt import MOST_TOKENS, is_copied, is_name, learn_names, learn_runs
from dlmark.steering.guard.prose import PAIR, reads_as_prose
from dlmark.steering.guard.spans import end_run, is_prose, let_go, read_character
from dlmark.steering.guard.spelling import APOSTROPHES, JOINED, LETTERS, fix, spell_simple

_ANYTHING = ENTERS | CAPITAL | SYNTAX | GLUES
_LANGUAGE_SHIFT = 4
_T = lexicon.hash_of("t")


def start(vocabulary: Vocabulary | None, prompt_ids: Sequence[int] | Ints, state: Ints) -> None:
    """Fill a row of STATE_WORDS for a new output."""
    prompt = np.array(prompt_ids[-MOST_TOKENS:] if vocabulary else (), np.int64)
    state[:] = 0
    state[at.OPENS_SENTENCE] = 1
    state[at.WANTED] = 3 * PAIR
    state[at.FILTER_SIZE] = min(64 + 8 * len(prompt), at.STATE_WORDS - at.FILTER)
    _read_prompt(classes_of(vocabulary), state, prompt)


@lean
def settle(classes: Classes, state: Ints, token: int) -> None:
    """The next token from the left is final."""
    if len(classes.entries):
        _read(classes, state, np.int64(token))  # type: ignore[arg-type]


@lean
def survey(classes: Classes, state: Ints, draft: Ints, permits: NDArray[np.uint8]) -> None:
    """Write a permit for each token that follows the settled ones. -1 is an unknown token."""
    if not len(classes.entries):
        for index in range(len(draft)):
            permits[index] = _ANYTHING
        return
    for place in range(at.RUNNING):
        state[at.SAVED + place] = state[place]
    first = state[at.TOKEN]
    for index in range(len(draft)):
        permits[index] = _read(classes, state, draft[index])
        for earlier in range(max(0, state[at.REVOKED] - first), index):
            permits[earlier] = 0
    for place in range(at.RUNNING):
        state[place], state[at.SAVED + place] = state[at.SAVED + place], 0


@partial(compiled, inline="always")
def may_enter(classes: Classes, state: Ints, permit: int, token: int) -> bool:
    return _may_enter(classes.entries, state, np.int64(permit), np.int64(token))  # type: ignore[arg-type]


@inlined
def _may_enter(entries: Ints, state: Ints, permit: int, token: int) -> bool:
    if not permit or token < 0:
        return False
    if SLOTS + token + 1 >= len(entries):
        return not len(entries)
    entry = entries[SLOTS + token]
    if not entry & ENTERS or entry & ~permit & _ANYTHING:
        return False
    hashed = entry >> HASH_SHIFT
    if entry & LOCAL and meaning_of(entries, hashed) & lexicon.LOCAL << (permit >> _LANGUAGE_SHIFT):
        return False
    return not (entry & CAPITAL and is_name(entries, state, hashed, True))


@lean
def _read_prompt(classes: Classes, state: Ints, prompt: Ints) -> None:
    learn_names(classes, state, prompt)
    learn_runs(classes, state, prompt)


@lean
def _read(classes: Classes, state: Ints, token: int) -> int:
    """Move the state past a token, and give its permit as far as the text to here shows."""
    entries, number = classes.entries, state[at.TOKEN]
    entry, first, stop = look_up(entries, token)
    follows_digit, is_held = state[at.NEAR_DIGIT], state[at.HELD]
    has_syntax = state[at.BEGUN] and not state[at.INNER] and is_prose(state)
    permit = ENTERS | CAPITAL * state[at.OPENS_SENTENCE] | GLUES * (1 - state[at.WORD_FIXED])
    state[at.REVOKED], state[at.HELD] = number + 1, entry & HOLDS_NEXT

    follows_letter = state[at.PHASE] == LETTERS
    if entry & SIMPLE and (follows_letter or state[at.PREVIOUS] == ord(",")):  # half of English
        if follows_letter:
            end_run(state, state[at.MEANING])
        last = classes.characters[stop - 1] >> KIND_BITS
        spell_simple(state, entry >> HASH_SHIFT, stop - first - 1, last)
    else:
        for place in range(first, max(stop, first + 1)):
            character = classes.characters[place] if first < stop else PIECE
            kind, code = character & KIND, character >> KIND_BITS
            if kind == LOWER and state[at.PHASE] == LETTERS and code < 128:
                state[at.HASH], state[at.PREVIOUS] = extended(state[at.HASH], code), code
                state[at.INK] += 1
            else:
                read_character(entries, state, kind, code)
    if first == stop:  # an unknown token is no sign of prose, and may have closed a string
        state[at.WANTED] = max(state[at.WANTED], PAIR)
    if state[at.PHASE] == LETTERS:
        state[at.MEANING] = meaning_of(entries, state[at.HASH])
        if follows_digit or _is_fixed(entries, state):
            fix(state)
    if reads_as_prose(state):
        let_go(state)
    is_quoted = is_copied(classes, state, token)
    state[at.TOKEN] += 1

    if not (entry & PLAIN and is_prose(state)) or (entry & SYNTAX and not has_syntax):
        return 0
    if is_quoted or is_held or follows_digit or state[at.REVOKED] <= number or state[at.WORD_ODD]:
        return 0
    if state[at.WORD_FIXED] and LETTERS <= state[at.PHASE] <= JOINED:
        return 0
    return int(permit | (SYNTAX if has_syntax else 0) | state[at.LANGUAGE] << _LANGUAGE_SHIFT)


@inlined
def _is_fixed(entries: Ints, state: Ints) -> bool:
    """Whether the letters so far are a number or a negation, or begin a name of the prompt."""
    hashed = state[at.HASH]
    if state[at.MEANING] & (lexicon.FIXED | lexicon.LOCAL << state[at.LANGUAGE]):
        return True
    if hashed == _T and state[at.OPENER] in APOSTROPHES:
        return True
    return bool(state[at.CAPITALISED] and is_name(entries, state, hashed, False))
