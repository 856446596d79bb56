"""Strings and comments, and where they hold prose."""

from dlmark.core.arrays import Ints
from dlmark.core.compiled import inlined
from dlmark.marking.guard import state as at
from dlmark.marking.guard.classes import NEWLINE, SPACE
from dlmark.marking.guard.spelling import BETWEEN, LETTERS, WORD
from dlmark.marking.guard.state import revoke

NONE, STRING, DOCSTRING, LINE_COMMENT, BLOCK_COMMENT = range(5)
FOR_LINE, FOR_PARAGRAPH = 1, 2  # how long INNER_CODE lasts

_LONG_STRING, _LONG_COMMENT = 5 * WORD, 2 * WORD
_CODE_SIGNS = tuple(map(ord, "=<>{}[]|^_$+@~"))


@inlined
def is_inner_prose(state: Ints) -> bool:
    """A list of words, such as a command, is told from prose by its lack of common words."""
    if state[at.SEALED] | state[at.INNER_CODE] | state[at.HOLES] | state[at.TICKED]:
        return False
    return bool(
        state[at.WANTED] <= 0 and (state[at.INNER] != STRING or state[at.HAS_COMMON_WORD] != 0)
    )


@inlined
def open_inner(state: Ints, inner: int, is_sealed: bool) -> None:
    state[at.INNER], state[at.SEALED] = inner, is_sealed or state[at.SEALS_LINE] != 0
    state[at.INNER_CODE] = state[at.HOLES] = state[at.TICKED] = state[at.WAS_PROSE] = 0
    state[at.INK], state[at.INDENT], state[at.LINE_FROM] = 0, 1, state[at.TOKEN]
    _doubt(state)


@inlined
def close_inner(state: Ints) -> None:
    state[at.INNER], state[at.WANTED], state[at.LINE_FROM] = NONE, WORD, state[at.TOKEN]
    state[at.INK] += 3  # past all that is special at the start of a line
    state[at.MAY_BE_KEY] = 0


@inlined
def _doubt(state: Ints) -> None:
    """The text must show again that it is prose."""
    state[at.WANTED] = _LONG_STRING if state[at.INNER] == STRING else _LONG_COMMENT
    state[at.HAS_COMMON_WORD] = 0


@inlined
def _next_line(state: Ints) -> None:
    if state[at.INNER_CODE] == FOR_LINE or not state[at.INK]:
        state[at.INNER_CODE] = 0
    if state[at.INNER] == STRING:
        _doubt(state)
    else:  # a line's first word may name a parameter
        state[at.WANTED] = max(state[at.WANTED], WORD)
    state[at.LINE_FROM] = state[at.TOKEN]


@inlined
def read_escaped(state: Ints, kind: int, code: int) -> int:
    """The kind of character that an escape stands for."""
    state[at.ESCAPED] = state[at.REPEATS] = 0
    revoke(state, state[at.TOKEN])
    if code == ord("n") or kind == NEWLINE:
        _next_line(state)
        return NEWLINE
    if code != state[at.QUOTE]:
        state[at.WANTED] = max(state[at.WANTED], WORD)
    return kind


@inlined
def read_inner(state: Ints, kind: int, code: int) -> None:
    inner, previous = state[at.INNER], state[at.PREVIOUS]
    if kind == SPACE:
        if inner == LINE_COMMENT and previous == ord(":") and state[at.MAY_BE_KEY]:
            state[at.INNER_CODE] = FOR_LINE  # such as "type: ignore"
    elif kind == NEWLINE:
        # Models break lines in JSON's long strings, though they may not.
        runs_on = state[at.WAS_PROSE] and state[at.DEPTH] and state[at.QUOTE] == ord('"')
        if inner == LINE_COMMENT or (inner == STRING and not (state[at.TRIPLE] or runs_on)):
            close_inner(state)
        else:
            _next_line(state)
    elif inner <= DOCSTRING and code == state[at.QUOTE]:
        if not state[at.TRIPLE] or state[at.REPEATS] == 3:
            # In an f-string's braces, a quote may open another string.
            state[at.SEALS_LINE] |= state[at.HOLES] != 0 and state[at.PREFIX] != 0
            if state[at.INK] or state[at.TRIPLE]:  # two quotes alone may become three
                state[at.REPEATS] = 0
            close_inner(state)
    elif inner <= DOCSTRING and code == ord("\\"):
        state[at.ESCAPED] = 1
    elif inner == BLOCK_COMMENT and previous == ord("*") and code == ord("/"):
        close_inner(state)
    elif code == ord("`"):
        state[at.TICKED] ^= 1
    elif code in _CODE_SIGNS or (code == ord("(") and state[at.PHASE] == LETTERS):
        _doubt(state)
        if state[at.PHASE] != BETWEEN:
            revoke(state, state[at.WORD_FROM])
        state[at.HOLES] = max(0, state[at.HOLES] + (code == ord("{")) - (code == ord("}")))
        if code == ord(">") and state[at.REPEATS] == 3:  # a doctest, and then its output
            state[at.INNER_CODE] = FOR_PARAGRAPH
