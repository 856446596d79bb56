"""Code and formulas, and the strings and comments in them.

Only a fence that names a programming language is sure to hold code. All else is a guess, which
ends where the text reads as prose again, or a paragraph opens as prose does.
"""

from dlmark.core.arrays import Ints
from dlmark.core.compiled import inlined
from dlmark.steering.guard import lexicon
from dlmark.steering.guard import state as at
from dlmark.steering.guard.classes import BREAK, DIGIT, LOWER, NEWLINE, SIGN, SPACE, UPPER, WIDE
from dlmark.steering.guard.prose import (
    BLOCK_COMMENT,
    LINE_COMMENT,
    LONG_STRING,
    OUTER,
    PAIR,
    STRING,
    count_word,
    doubt,
    reads_as_prose,
)
from dlmark.steering.guard.spelling import BETWEEN, LETTERS, spell
from dlmark.steering.guard.state import revoke

_TICK, _TILDE, _DOLLAR, _HASH, _SLASH, _BACKSLASH, _STAR, _DASH = map(ord, "`~$#/\\*-")
_QUOTES, _CLOSING = tuple(map(ord, "\"'")), tuple(map(ord, ")]"))
_CODE_SIGNS = tuple(map(ord, "=<>{}[]|^_$+@~`"))
_LEADING_CODE = tuple(map(ord, "<$/"))  # a tag, a command or a formula, and a comment
_MOST_DEPTH = 62  # brackets further out are taken to hold keys


@inlined
def is_prose(state: Ints) -> bool:
    if state[at.INNER]:
        return bool(reads_as_prose(state) and not state[at.SEALED])
    return not _is_code(state)


@inlined
def _is_code(state: Ints) -> bool:
    return bool(state[at.GUESSED] | state[at.SPAN] | state[at.FENCE] | state[at.DEPTH])


@inlined
def _guess_code(state: Ints) -> None:
    if not (state[at.DEPTH] or state[at.SPAN]):  # those end by themselves
        state[at.GUESSED] = 1
        revoke(state, state[at.UNSURE_FROM])


@inlined
def let_go(state: Ints) -> None:
    """End every guess."""
    if not (state[at.DIALECT] or state[at.INNER]):
        state[at.GUESSED] = state[at.SPAN] = state[at.FENCE] = 0
        state[at.DEPTH] = state[at.ARRAYS] = state[at.AT_KEY] = 0
    state[at.UNSURE_FROM] = max(state[at.UNSURE_FROM], state[at.WORD_FROM])


@inlined
def read_character(slots: Ints, state: Ints, kind: int, code: int) -> None:
    meaning = 0
    if state[at.PHASE] == LETTERS and kind >= WIDE:
        meaning = lexicon.meaning_of(slots, state[at.HASH])
        end_run(state, meaning)
    previous, inner, ends_line = state[at.PREVIOUS], state[at.INNER], kind == NEWLINE
    state[at.REPEATS] = state[at.REPEATS] + 1 if code == previous else 1
    if kind == SIGN and (code in _CODE_SIGNS or (code == ord("(") and state[at.PHASE] == LETTERS)):
        doubt(state)
        if inner and state[at.PHASE] != BETWEEN:
            revoke(state, state[at.WORD_FROM])

    if state[at.ESCAPED]:
        state[at.ESCAPED] = state[at.REPEATS] = 0
        revoke(state, state[at.TOKEN])
        kind = NEWLINE if code == ord("n") else kind
        if code != state[at.QUOTE]:
            doubt(state)
    elif ends_line:
        _end_line(state)
    elif state[at.REPEATS] == 3 and _is_fence(state, code):
        _read_fence(state, code)
    elif inner:
        _read_inner(state, code)
    elif state[at.SPAN]:
        state[at.SPAN] *= code != state[at.SPAN] or state[at.REPEATS] > 1
    elif kind != SPACE or previous == _HASH:
        _read_outer(state, kind, code, meaning)

    if state[at.INNER] != inner:
        kind = BREAK
        doubt(state)
        state[at.OPENS_SENTENCE], state[at.UNSURE_FROM] = 1, state[at.TOKEN]
    spell(state, kind, code)
    if ends_line:
        state[at.INK] = state[at.INDENTED] = 0
    elif kind != SPACE:
        state[at.INK], state[at.BEGUN] = state[at.INK] + 1, 1
    elif not state[at.INK]:
        state[at.INDENTED] = 1
    if code != ord("\r"):
        state[at.BEFORE_PREVIOUS], state[at.PREVIOUS] = previous, code


@inlined
def end_run(state: Ints, meaning: int) -> None:
    """Act on a finished run of letters."""
    count_word(state, meaning)
    state[at.LANGUAGE] = meaning >> lexicon.LANGUAGE_SHIFT & 15 or state[at.LANGUAGE]
    if state[at.FENCE] and state[at.OPENER] == state[at.FENCE] and not state[at.DIALECT]:
        state[at.DIALECT] = meaning & lexicon.DIALECT


@inlined
def _end_line(state: Ints) -> None:
    previous = state[at.PREVIOUS]
    if reads_as_prose(state) and (state[at.PHASE] == LETTERS or previous == ord(",")):
        state[at.WANTED], state[at.HAS_COMMON_WORD] = PAIR, 1  # the sentence may go on
    else:
        doubt(state)
    # Models break lines in JSON's long strings, though they may not.
    runs_on = state[at.DEPTH] and state[at.QUOTE] == ord('"') and not state[at.SEALED]
    if state[at.INNER] == LINE_COMMENT or (state[at.INNER] == STRING and not runs_on):
        state[at.INNER] = OUTER
    state[at.SEALED] &= previous != ord("\n")
    state[at.FENCE] *= state[at.DIALECT] != 0
    state[at.SPAN], state[at.UNSURE_FROM] = 0, state[at.TOKEN]


@inlined
def _is_fence(state: Ints, code: int) -> bool:
    """Whether the third of these characters makes one."""
    if code not in (_TICK, _TILDE) or (state[at.DIALECT] and code != state[at.FENCE]):
        return False
    is_at_margin = state[at.INK] == 2 and not state[at.INDENTED]
    return bool(is_at_margin or state[at.INNER] in (OUTER, LINE_COMMENT))


@inlined
def _read_fence(state: Ints, code: int) -> None:
    """It closes code, even code that the prompt opened. After prose it may open some."""
    closes = state[at.DIALECT] or state[at.GUESSED]
    if state[at.INK] == 2:  # it needs the line break before it
        revoke(state, state[at.UNSURE_FROM])
    state[at.DIALECT], state[at.INNER] = 0, OUTER
    let_go(state)
    state[at.GUESSED], state[at.FENCE] = not closes, code * (state[at.INK] == 2)


@inlined
def _read_inner(state: Ints, code: int) -> None:
    inner = state[at.INNER]
    if inner >= LINE_COMMENT:
        closes = inner == BLOCK_COMMENT and state[at.PREVIOUS] == _STAR and code == _SLASH
    else:
        closes = code == state[at.QUOTE] and (inner == STRING or state[at.REPEATS] == 3)
        state[at.ESCAPED] = code == _BACKSLASH
    if closes:
        state[at.INNER] = OUTER


@inlined
def _read_outer(state: Ints, kind: int, code: int, meaning: int) -> None:
    previous = state[at.PREVIOUS]
    if not state[at.INK]:
        opens_paragraph = previous == state[at.BEFORE_PREVIOUS] == ord("\n")
        if (kind == LOWER and code < 128) or code in _LEADING_CODE:
            _guess_code(state)
        elif opens_paragraph and (kind in (UPPER, WIDE, DIGIT) or code in (_STAR, _DASH)):
            let_go(state)
    may_open_span = not (state[at.FENCE] or state[at.DEPTH])
    if previous in (_HASH, _SLASH, _DASH) and _opens_comment(state, code):
        is_block = previous == _SLASH and code == _STAR
        state[at.INNER], state[at.SEALED] = BLOCK_COMMENT if is_block else LINE_COMMENT, 0
        _guess_code(state)
    elif may_open_span and previous == _DOLLAR and (kind <= UPPER or code == _BACKSLASH):
        state[at.SPAN] = _DOLLAR
    elif may_open_span and code == _TICK and state[at.REPEATS] == 1:
        state[at.SPAN] = _TICK
    elif code in _QUOTES:
        _read_quote(state, code, meaning & lexicon.STRING_PREFIX != 0)
    elif kind == SIGN:
        _read_sign(state, code)


@inlined
def _opens_comment(state: Ints, code: int) -> bool:
    """In a language that no fence names, it takes only the forms that can be little else."""
    dialect, previous, before = state[at.DIALECT], state[at.PREVIOUS], state[at.BEFORE_PREVIOUS]
    leads = state[at.INK] == 1
    if previous == _HASH:
        if dialect > lexicon.HASH_DIALECT or before in (_DOLLAR, ord("{")):
            return False
        return bool(_is_code(state) or (leads and code != _HASH))  # "##" is a heading
    if previous == _SLASH and code in (_SLASH, _STAR):
        if dialect:
            return bool(dialect != lexicon.HASH_DIALECT and before not in (ord(":"), _BACKSLASH))
        return bool(leads)
    return bool(dialect == lexicon.DASH_DIALECT and previous == code == _DASH)


@inlined
def _read_quote(state: Ints, code: int, has_prefix: bool) -> None:
    if state[at.REPEATS] == 1:
        is_raw = has_prefix and state[at.PREVIOUS] != ord("f")  # bytes, or a pattern
        state[at.SEALED] = is_raw or state[at.AT_KEY] != 0
    is_apostrophe = code == ord("'") and state[at.PHASE] == LETTERS and not has_prefix
    is_whole_answer = code == ord('"') and not state[at.BEGUN]  # which may be JSON
    if state[at.REPEATS] == 3:
        state[at.INNER], state[at.QUOTE], state[at.REPEATS] = LONG_STRING, code, 0
        _guess_code(state)
    elif (_is_code(state) or is_whole_answer) and not is_apostrophe:
        state[at.INNER], state[at.QUOTE] = STRING, code


@inlined
def _read_sign(state: Ints, code: int) -> None:
    previous = state[at.PREVIOUS]
    follows_name = state[at.PHASE] == LETTERS or state[at.WORD_ODD] != 0
    is_formula = previous == _BACKSLASH
    if code in (ord("{"), ord("[")) or (is_formula and code == ord("(")):
        is_array = code != ord("{") and not (follows_name or previous in _CLOSING)
        state[at.ARRAYS] = state[at.ARRAYS] << 1 & (1 << _MOST_DEPTH) - 1 | is_array
        state[at.DEPTH], state[at.AT_KEY] = state[at.DEPTH] + 1, not is_array
        doubt(state)
    elif code in (ord("}"), ord("]")) or (is_formula and code == ord(")")):
        state[at.ARRAYS] >>= 1
        state[at.DEPTH], state[at.AT_KEY] = max(0, state[at.DEPTH] - 1), 0
    elif code == ord(","):
        state[at.AT_KEY] = state[at.DEPTH] != 0 and not state[at.ARRAYS] & 1
    elif code == ord(":"):
        state[at.AT_KEY] = 0
    elif code == ord("=") or (code == ord("(") and follows_name) or code == previous == _DOLLAR:
        state[at.AT_KEY] = 0
        doubt(state)
        _guess_code(state)
