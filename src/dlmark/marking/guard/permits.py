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
from dlmark.marking.guard import lexicon
from dlmark.marking.guard import state as at
from dlmark.marking.guard.classes import (
    CAPITAL,
    ENTERS,
    GLUES,
    HASH_SHIFT,
    HOLDS_NEXT,
    KIND_BITS,
    LOCAL,
    LOWER,
    PIECE,
    PLAIN,
    SIMPLE,
    START_BITS,
    START_SHIFT,
    SYNTAX,
    UPPER,
    Classes,
    classes_of,
)
from dlmark.marking.guard.lexicon import SLOTS, extended, meaning_of
from dlmark.marking.guard.prompt import MOST_TOKENS, WHOLE_NAME, is_in_prompt, remember
from dlmark.marking.guard.spans import end_run, is_prose, read_character
from dlmark.marking.guard.spelling import (
    APOSTROPHES,
    CAPITALISED,
    CODE_BITS,
    JOINED,
    LETTERS,
    WORD,
    fix,
    spell_simple,
)

_ANYTHING = ENTERS | CAPITAL | SYNTAX | GLUES
_LANGUAGE_SHIFT = 4
_KIND = (1 << KIND_BITS) - 1
_T = lexicon.hash_of("t")
_NO_TOKEN = 1 << 24  # so that no run of tokens has the hash of a name


def start(vocabulary: Vocabulary | None, prompt_ids: Sequence[int] | Ints, state: Ints) -> None:
    """Fill a row of STATE_WORDS for a new output."""
    prompt = np.array(prompt_ids[-MOST_TOKENS:] if vocabulary else (), np.int64)
    state[:] = 0
    state[at.OPENS_SENTENCE] = 1
    state[at.FILTER_SIZE] = min(64 + 4 * len(prompt), at.STATE_WORDS - at.FILTER)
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
    return not (entry & CAPITAL and is_in_prompt(state, extended(hashed, WHOLE_NAME)))


@inlined
def _characters(entries: Ints, token: int) -> tuple[int, int]:
    """Where a token's characters start and stop."""
    if not 0 <= token < len(entries) - SLOTS - 1:
        return 0, 0
    mask = (1 << START_BITS) - 1
    entry, following = entries[SLOTS + token], entries[SLOTS + token + 1]
    return entry >> START_SHIFT & mask, following >> START_SHIFT & mask


@inlined
def _last_four(state: Ints, token: int) -> int:
    """Note a token, and give the hash of the run of four that it ends."""
    token += 1
    four: int = extended(state[at.LAST_THREE], token)
    state[at.LAST_THREE] = extended(state[at.LAST_TWO], token)
    state[at.LAST_TWO] = extended(state[at.LAST_TOKEN], token)
    state[at.LAST_TOKEN] = extended(_NO_TOKEN, token)
    return four


@lean
def _read_prompt(classes: Classes, state: Ints, prompt: Ints) -> None:
    entries, hashed, is_name = classes.entries, 0, False
    for index in range(len(prompt)):
        four = _last_four(state, prompt[index])
        if index >= 3:
            remember(state, four)
        first, stop = _characters(entries, prompt[index])
        for place in range(first, stop):
            kind, code = classes.characters[place] & _KIND, classes.characters[place] >> KIND_BITS
            if kind <= UPPER:
                is_name = is_name if hashed else kind == UPPER
                hashed = extended(hashed, code)
                if is_name:
                    remember(state, hashed)
            elif hashed:
                if is_name:
                    remember(state, extended(hashed, WHOLE_NAME))
                language = meaning_of(entries, hashed) >> lexicon.LANGUAGE_SHIFT & 15
                state[at.LANGUAGE], hashed = language or state[at.LANGUAGE], 0
    if hashed and is_name:
        remember(state, extended(hashed, WHOLE_NAME))
    state[at.LAST_TOKEN] = state[at.LAST_TWO] = state[at.LAST_THREE] = 0


@lean
def _read(classes: Classes, state: Ints, token: int) -> int:
    """Move the state past a token, and give its permit as far as the text to here shows."""
    entries, number = classes.entries, state[at.TOKEN]
    first, stop = _characters(entries, token)
    entry = entries[SLOTS + token] if first < stop else 0
    is_quoted = is_in_prompt(state, _last_four(state, token))
    follows_digit, is_held = state[at.NEAR_DIGIT], state[at.HELD]
    has_syntax = state[at.BEGUN] and not state[at.INNER] and is_prose(state)
    permit = ENTERS | CAPITAL * state[at.OPENS_SENTENCE] | GLUES * (1 - state[at.WORD_FIXED])
    state[at.REVOKED], state[at.HELD] = number + 1, entry & HOLDS_NEXT

    is_mid_line = state[at.PHASE] == LETTERS and state[at.INK] > 2 and not state[at.MAY_BE_KEY]
    if entry & SIMPLE and is_mid_line:  # half of English prose
        end_run(state, meaning_of(entries, state[at.HASH]))
        last = classes.characters[stop - 1] >> KIND_BITS
        spell_simple(state, entry >> HASH_SHIFT, stop - first - 1, last)
    else:
        for place in range(first, max(stop, first + 1)):
            character = classes.characters[place] if first < stop else PIECE
            kind, code = character & _KIND, character >> KIND_BITS
            if kind == LOWER and state[at.PHASE] == LETTERS and code < 128:
                state[at.HASH], state[at.PREVIOUS] = extended(state[at.HASH], code), code
                state[at.INK] += 1
            else:
                read_character(entries, state, kind, code)
    if first == stop and state[at.INNER]:  # an unknown token may have closed it
        state[at.WANTED] = max(state[at.WANTED], 2 * WORD)
    if state[at.PHASE] == LETTERS and (follows_digit or _is_fixed(entries, state)):
        fix(state)
    state[at.TOKEN] += 1

    if not is_prose(state):
        return 0
    state[at.WAS_PROSE] = 1
    if not entry & PLAIN or (entry & SYNTAX and not has_syntax):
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
    if meaning_of(entries, hashed) & (lexicon.FIXED | lexicon.LOCAL << state[at.LANGUAGE]):
        return True
    if hashed == _T and state[at.OPENER] & (1 << CODE_BITS) - 1 in APOSTROPHES:
        return True
    return bool(state[at.CASE] == CAPITALISED and is_in_prompt(state, hashed))
