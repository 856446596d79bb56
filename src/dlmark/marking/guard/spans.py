"""Fences, tags, formulas, brackets and lines of code, and where strings and comments open."""

from dlmark.core.arrays import Ints
from dlmark.core.compiled import inlined
from dlmark.marking.guard import lexicon
from dlmark.marking.guard import state as at
from dlmark.marking.guard.classes import BREAK, DIGIT, LOWER, NEWLINE, SIGN, SPACE, UPPER, WIDE
from dlmark.marking.guard.inner import (
    BLOCK_COMMENT,
    DOCSTRING,
    FOR_LINE,
    LINE_COMMENT,
    STRING,
    close_inner,
    is_inner_prose,
    open_inner,
    read_escaped,
    read_inner,
)
from dlmark.marking.guard.spelling import CAPITALISED, CODE_BITS, LETTERS, WORD, spell
from dlmark.marking.guard.state import revoke

# The spans. From INLINE_CODE on, nothing inside is read as a string or a comment.
PROSE, TICK_FENCE, TILDE_FENCE, TAG, INLINE_CODE, INLINE_FORMULA, FORMULA = range(7)

_TICK, _TILDE, _DOLLAR, _HASH, _SLASH, _BACKSLASH = map(ord, "`~$#/\\")
_QUOTES, _BULLETS = tuple(map(ord, "\"'")), tuple(map(ord, "-*+\u2022"))
_ENDS_OF_CODE, _AFTER_ANGLE = tuple(map(ord, ";{}")), tuple(map(ord, "/!?"))
_ROUND_OR_SQUARE, _CLOSING = tuple(map(ord, "([")), tuple(map(ord, ")]"))
_BAR_TAG, _END_TAG = (ord("<") << CODE_BITS | ord(second) for second in "|/")
_AFTER_FENCE = tuple(code << CODE_BITS | code for code in (_TICK, _TILDE))
_MOST_DEPTH = 62  # brackets further out are taken to hold keys


@inlined
def is_prose(state: Ints) -> bool:
    if state[at.INNER]:
        return is_inner_prose(state)
    return bool(not _is_code(state) and state[at.WANTED] <= 0)


@inlined
def _is_code(state: Ints) -> bool:
    return bool(state[at.SPAN] | state[at.DEPTH] | state[at.CODE_LINE])


@inlined
def read_character(slots: Ints, state: Ints, kind: int, code: int) -> None:
    if state[at.PHASE] == LETTERS and kind >= WIDE:
        end_run(state, lexicon.meaning_of(slots, state[at.HASH]))
    previous, inner, is_escaped = state[at.PREVIOUS], state[at.INNER], state[at.ESCAPED]
    state[at.REPEATS] = state[at.REPEATS] + 1 if code == previous else 1
    if is_escaped:
        kind = read_escaped(state, kind, code)
    elif state[at.REPEATS] == 3 and _is_fence(state, code):
        _change_span(state, PROSE if state[at.SPAN] in (TICK_FENCE, TILDE_FENCE) else _fence(code))
    elif inner:
        read_inner(state, kind, code)
    elif state[at.SPAN] >= INLINE_CODE:
        _read_verbatim(state, kind, code)
    elif kind != NEWLINE:
        _read_outer(state, kind, code)
    if kind == NEWLINE and not state[at.INNER]:
        _end_line(state, inner != 0)

    is_edge = state[at.INNER] != inner and kind != NEWLINE
    spell(state, BREAK if is_edge else kind, code)
    if is_edge:
        state[at.OPENS_SENTENCE] = 1
    elif kind == NEWLINE:
        state[at.INK], state[at.INDENT], state[at.OPENS_SENTENCE] = 0, is_escaped, 1
    elif kind != SPACE:
        if not state[at.INK]:
            state[at.MAY_BE_KEY], state[at.BEGUN] = kind == LOWER and code < 128, 1
        state[at.INK] += 1
    elif state[at.INK]:
        state[at.MAY_BE_KEY] = 0
    elif code != ord("\r"):
        state[at.INDENT] += 4 if code == ord("\t") else 1
    if code != ord("\r"):
        state[at.BEFORE_PREVIOUS], state[at.PREVIOUS] = previous, code


@inlined
def end_run(state: Ints, meaning: int) -> None:
    """Act on a finished run of letters."""
    state[at.MEANING] = meaning
    if meaning & lexicon.COMMON:
        state[at.HAS_COMMON_WORD] = 1
        state[at.LANGUAGE] = meaning >> lexicon.LANGUAGE_SHIFT & 15 or state[at.LANGUAGE]
    span, inner, opener = state[at.SPAN], state[at.INNER], state[at.OPENER]
    if meaning & lexicon.KEYWORD and state[at.RUN_LEADS] and state[at.CASE] != CAPITALISED:
        if inner == STRING:
            state[at.INNER_CODE] = FOR_LINE
        elif not (inner or state[at.INDENT]):
            _take_line_for_code(state)
    if meaning & lexicon.DIALECT and opener in _AFTER_FENCE and not inner:
        state[at.DIALECT] = meaning & lexicon.DIALECT
    if meaning & lexicon.TAG and inner != STRING:
        opens = opener == _BAR_TAG or opener & (1 << CODE_BITS) - 1 == ord("<")
        if (span == TAG and opener == _END_TAG) or (span == PROSE and opens and not inner):
            _change_span(state, TAG - span)


@inlined
def _fence(code: int) -> int:
    return TICK_FENCE if code == _TICK else TILDE_FENCE


@inlined
def _is_fence(state: Ints, code: int) -> bool:
    """Whether the third of these characters opens or closes one."""
    if code not in (_TICK, _TILDE):
        return False
    span, inner = state[at.SPAN], state[at.INNER]
    if span != _fence(code):
        return bool(not inner and span in (PROSE, INLINE_CODE))
    return bool(not inner or inner == LINE_COMMENT or state[at.INK] + state[at.INDENT] == 2)


@inlined
def _change_span(state: Ints, span: int) -> None:
    if state[at.INNER]:
        close_inner(state)
    if state[at.INK] <= 2:  # it needs the line break before it
        revoke(state, state[at.LINE_FROM])
    state[at.SPAN], state[at.WANTED] = span, WORD
    state[at.DIALECT] = state[at.DEPTH] = state[at.ARRAYS] = 0
    state[at.PARENTHESES] = state[at.AT_KEY] = 0


@inlined
def _take_line_for_code(state: Ints) -> None:
    if state[at.SPAN] == PROSE:
        state[at.CODE_LINE] = 1
        revoke(state, state[at.LINE_FROM])


@inlined
def _end_line(state: Ints, ends_inner: bool) -> None:
    previous = state[at.PREVIOUS]
    is_key = previous == ord(":") and state[at.MAY_BE_KEY] and not state[at.INDENT]
    if not ends_inner and (previous in _ENDS_OF_CODE or is_key):
        _take_line_for_code(state)
    if state[at.CODE_LINE]:  # more code may follow, and shows itself only after a name or two
        state[at.WANTED] = 2 * WORD
    state[at.CODE_LINE] = state[at.SEALS_LINE] = state[at.MAY_BE_KEY] = 0
    state[at.LINE_FROM] = state[at.TOKEN]


@inlined
def _read_verbatim(state: Ints, kind: int, code: int) -> None:
    span, repeats = state[at.SPAN], state[at.REPEATS]
    if span == FORMULA:
        is_escaped = state[at.PREVIOUS] == _BACKSLASH
        ends = (code == _DOLLAR and repeats == 2) or (is_escaped and code in _CLOSING)
    else:
        ends = kind == NEWLINE or (
            repeats == 1 and code == (_TICK if span == INLINE_CODE else _DOLLAR)
        )
    if ends:
        state[at.SPAN] = PROSE
        if code == _DOLLAR:  # so that it opens no other formula
            state[at.REPEATS] = 2


@inlined
def _read_outer(state: Ints, kind: int, code: int) -> None:
    previous = state[at.PREVIOUS]
    if state[at.INK] <= 2 or state[at.MAY_BE_KEY]:
        _read_start_of_line(state, kind, code)
    if previous in (_HASH, _SLASH, ord("-")) and _opens_comment(state, kind, code):
        state[at.CODE_LINE] = 1
        is_block = previous == _SLASH and code == ord("*")
        is_sealed = previous == _HASH and kind != SPACE
        open_inner(state, BLOCK_COMMENT if is_block else LINE_COMMENT, is_sealed)
    elif kind == SIGN or previous == _DOLLAR:
        span = _span_opened(state, kind, code)
        if span != PROSE:
            state[at.SPAN] = span
        elif code in _QUOTES:
            _read_quote(state, code)
        else:
            _read_bracket(state, code)


@inlined
def _read_start_of_line(state: Ints, kind: int, code: int) -> None:
    ink, indent, previous = state[at.INK], state[at.INDENT], state[at.PREVIOUS]
    is_code = False
    if kind == SPACE:
        is_key = previous == ord(":") and state[at.MAY_BE_KEY] != 0
        is_code = indent == 0 and (is_key or (ink == 1 and previous == _DOLLAR))
    elif ink == 0 and indent >= 2:
        is_code = state[at.PARENTHESES] > 0 or not (kind == DIGIT or code in _BULLETS)
    elif ink == 0:
        if kind in (UPPER, WIDE) and state[at.SPAN] == PROSE:
            state[at.PARENTHESES] = 0
            if state[at.DEPTH] == 1 and state[at.ARRAYS] == 1:  # it was an interval: [0, 1)
                state[at.DEPTH] = state[at.ARRAYS] = 0
    elif ink == 1 and previous == _HASH:
        is_code = code != _HASH or state[at.WANTED] > WORD  # "##" is a heading, unless after code
    elif ink == 1 and previous == ord("<"):
        is_code = kind == LOWER or code in _AFTER_ANGLE
    else:
        is_code = code == ord(">") and state[at.REPEATS] == 3
    if is_code:
        _take_line_for_code(state)


@inlined
def _opens_comment(state: Ints, kind: int, code: int) -> bool:
    """In a language that no fence names, it takes only the forms that can be nothing else."""
    dialect, previous, before = state[at.DIALECT], state[at.PREVIOUS], state[at.BEFORE_PREVIOUS]
    leads = state[at.INK] == 1
    if previous == _HASH:
        if dialect > lexicon.HASH_DIALECT or before in (_DOLLAR, ord("{")):
            return False
        if kind == SPACE:
            return bool(leads or _is_code(state))
        return bool(dialect != 0 or (_is_code(state) and state[at.DEPTH] == 0))
    if previous == _SLASH and code in (_SLASH, ord("*")):
        if dialect:
            return bool(dialect != lexicon.HASH_DIALECT and before not in (ord(":"), _BACKSLASH))
        return bool(leads and state[at.PARENTHESES] == 0)
    return bool(dialect == lexicon.DASH_DIALECT and previous == ord("-") and code == ord("-"))


@inlined
def _span_opened(state: Ints, kind: int, code: int) -> int:
    if state[at.SPAN] or state[at.DEPTH]:
        return PROSE
    previous, repeats = state[at.PREVIOUS], state[at.REPEATS]
    if (code == _DOLLAR and repeats == 2) or (previous == _BACKSLASH and code in _ROUND_OR_SQUARE):
        return FORMULA
    if previous == _DOLLAR and (kind <= UPPER or code == _BACKSLASH):
        return INLINE_FORMULA
    return INLINE_CODE if code == _TICK and repeats == 1 else PROSE


@inlined
def _read_quote(state: Ints, code: int) -> None:
    is_triple, follows_letter = state[at.REPEATS] == 3, state[at.PHASE] == LETTERS
    if not is_triple:
        if follows_letter and code == ord("'") and not state[at.MEANING] & lexicon.STRING_PREFIX:
            return
        if state[at.REPEATS] == 1:
            state[at.PREFIX] = state[at.PREVIOUS] * follows_letter
            state[at.QUOTE_LEADS] = not state[at.INK]
        # A whole answer may be one string of JSON.
        if not _is_code(state) and (state[at.BEGUN] or code != ord('"')):
            return
    is_nested = state[at.DEPTH] or state[at.PARENTHESES]
    is_docstring = is_triple and state[at.QUOTE_LEADS] and not is_nested
    is_raw = state[at.PREFIX] != 0 and state[at.PREFIX] != ord("f")  # bytes, or a pattern
    state[at.QUOTE], state[at.TRIPLE], state[at.BEGUN] = code, is_triple, 1
    if is_triple:
        state[at.REPEATS], state[at.CODE_LINE] = 0, 1
    open_inner(state, DOCSTRING if is_docstring else STRING, is_raw or state[at.AT_KEY] != 0)


@inlined
def _read_bracket(state: Ints, code: int) -> None:
    follows_name = state[at.PHASE] == LETTERS or state[at.WORD_ODD] != 0
    if code in (ord("{"), ord("[")):
        is_array = code == ord("[") and not (follows_name or state[at.PREVIOUS] in _CLOSING)
        state[at.ARRAYS] = state[at.ARRAYS] << 1 & (1 << _MOST_DEPTH) - 1 | is_array
        state[at.DEPTH] += 1
        state[at.AT_KEY] = not is_array
    elif code in (ord("}"), ord("]")):
        if state[at.DEPTH]:
            state[at.ARRAYS] >>= 1
            state[at.DEPTH] -= 1
            state[at.AT_KEY], state[at.WANTED] = 0, WORD
    elif code == ord(","):
        state[at.AT_KEY] = state[at.DEPTH] != 0 and not state[at.ARRAYS] & 1
    elif code == ord(":"):
        state[at.AT_KEY] = 0
    elif code == ord(")"):
        state[at.PARENTHESES] = max(0, state[at.PARENTHESES] - 1)
    elif code in (ord("="), ord("(")):
        before = state[at.PREVIOUS]
        is_call = state[at.PHASE] == LETTERS or ord("0") <= before <= ord("9") or before == ord("_")
        if code == ord("=") or is_call:
            state[at.AT_KEY] = 0
            _take_line_for_code(state)
        state[at.PARENTHESES] += code == ord("(") and _is_code(state)
