"""The prompt's names, and near-copies of its text.

Both are kept in a Bloom filter, whose rare errors guard too much. Copies are followed word by word
in lower case, so signs, line breaks and the way a word is cut into tokens do not matter.
"""

from dlmark.core.arrays import Ints
from dlmark.core.compiled import inlined
from dlmark.steering.guard import state as at
from dlmark.steering.guard.classes import (
    GLUES,
    HASH_SHIFT,
    KIND,
    KIND_BITS,
    PIECE,
    UPPER,
    Classes,
    look_up,
)
from dlmark.steering.guard.lexicon import (
    COMMON,
    HASH_BITS,
    KEYWORD,
    LANGUAGE_SHIFT,
    extended,
    meaning_of,
)
from dlmark.steering.guard.state import revoke

MOST_TOKENS = 32_768  # more would fill the filter, and so guard everything
_WHOLE_NAME = 1  # as a last character, it tells a name from the beginning of one
_WORD = 0x15555555  # flipped in a hash, it tells any word from a name

_RUN = 3  # the most words in a row that are looked up
_LONG_PROMPT = 400  # tokens. It holds most pairs such as "of the", so they say nothing.
_COPY, _MOST_LIKENESS = 6, 24  # so a copy outlasts several typos, and ends after a few new words


@inlined
def _bits(hashed: int) -> int:
    mixed = hashed * 0x5851F42D >> 16
    return 1 << (mixed & 63) | 1 << (mixed >> 6 & 63) | 1 << (mixed >> 12 & 63)


@inlined
def _remember(state: Ints, hashed: int) -> None:
    state[at.FILTER + (hashed * state[at.FILTER_SIZE] >> HASH_BITS)] |= _bits(hashed)


@inlined
def _is_in_prompt(state: Ints, hashed: int) -> bool:
    return not _bits(hashed) & ~state[at.FILTER + (hashed * state[at.FILTER_SIZE] >> HASH_BITS)]


@inlined
def is_name(slots: Ints, state: Ints, hashed: int, is_whole: bool) -> bool:
    """Whether these letters are, or begin, a word that the prompt writes with a capital."""
    if not _is_in_prompt(state, extended(hashed, _WHOLE_NAME) if is_whole else hashed):
        return False
    return not meaning_of(slots, hashed) & (COMMON | KEYWORD)


@inlined
def learn_names(classes: Classes, state: Ints, prompt: Ints) -> None:
    """Note the prompt's language too."""
    hashed, has_capital = 0, False
    for index in range(len(prompt)):
        _, first, stop = look_up(classes.entries, prompt[index])
        for place in range(first, stop):
            kind, code = classes.characters[place] & KIND, classes.characters[place] >> KIND_BITS
            if kind <= UPPER:
                has_capital = has_capital if hashed else kind == UPPER
                hashed = extended(hashed, code)
                if has_capital:
                    _remember(state, hashed)
            elif hashed:
                if has_capital:
                    _remember(state, extended(hashed, _WHOLE_NAME))
                language = meaning_of(classes.entries, hashed) >> LANGUAGE_SHIFT & 15
                state[at.LANGUAGE], hashed = language or state[at.LANGUAGE], 0
    if hashed and has_capital:
        _remember(state, extended(hashed, _WHOLE_NAME))


@inlined
def learn_runs(classes: Classes, state: Ints, prompt: Ints) -> None:
    for index in range(len(prompt)):
        if _follow(classes, state, prompt[index]):
            for hashed in _runs(state):
                _remember(state, hashed)
    for place in range(at.ONE_WORD, at.RUNNING):
        state[place] = 0
    state[at.BY_CHANCE] = _RUN + (len(prompt) > _LONG_PROMPT)


@inlined
def is_copied(classes: Classes, state: Ints, token: int) -> bool:
    """Move past a token. It is copied if it goes on with a run of the prompt, or follows many.

    After a line break, a colon or an opening quote, a copy is followed from its first word.
    """
    if not _follow(classes, state, token):
        ends_item = 0 < state[at.NEEDED] <= _RUN  # of a list, which may go on with another
        state[at.NEEDED] *= not ends_item
        return bool(ends_item or _likeness(state) >= _COPY)
    one, two, three = _runs(state)
    matched = int(_is_in_prompt(state, one))
    if matched & _is_in_prompt(state, two):
        matched = 2 + _is_in_prompt(state, three)
    state[at.MATCHED], likeness = matched, state[at.LIKENESS]
    if matched == _RUN and likeness:
        revoke(state, state[at.COPY_FROM])
        state[at.COPY_FROM] = state[at.TOKEN]
        return True
    if matched <= 1 and not likeness:
        state[at.COPY_FROM] = state[at.WORD_FROM]
    if matched >= state[at.NEEDED]:
        return True
    state[at.NEEDED] = _RUN + 1
    return bool(likeness >= _COPY)


@inlined
def _likeness(state: Ints) -> int:
    """With the word at hand, which adds to it if it ends a longer run than chance would give."""
    gain = 2 * state[at.MATCHED] - state[at.BY_CHANCE]
    return int(min(max(state[at.LIKENESS] + gain, 0), _MOST_LIKENESS))


@inlined
def _runs(state: Ints) -> tuple[int, int, int]:
    """The hashes of the last one, two and three words."""
    one = state[at.ONE_WORD] ^ _WORD
    return one, extended(state[at.ONE_BEFORE], one), extended(state[at.TWO_BEFORE], one)


@inlined
def _follow(classes: Classes, state: Ints, token: int) -> bool:
    """Whether the token starts a word or adds to one. In a script without spaces, it is one."""
    entry, first, stop = look_up(classes.entries, token)
    hashed = entry >> HASH_SHIFT
    if hashed and entry & GLUES and state[at.IS_OPEN]:
        for place in range(first, stop):
            kind, code = classes.characters[place] & KIND, classes.characters[place] >> KIND_BITS
            state[at.ONE_WORD] = extended(state[at.ONE_WORD], token if kind == PIECE else code)
    elif hashed:
        state[at.ONE_BEFORE], state[at.TWO_BEFORE], _ = _runs(state)
        state[at.ONE_WORD], state[at.LIKENESS] = hashed, _likeness(state)
        state[at.NEEDED] += 1
    state[at.IS_OPEN] = hashed != 0
    return bool(hashed)
