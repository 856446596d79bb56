"""The one test of prose, for strings, for comments and for whatever was guessed to be code.

Prose sets plain words side by side, where code puts a sign or a keyword between them. A command
does not, but it lacks the common words of a language.
"""

from dlmark.core.arrays import Ints
from dlmark.core.compiled import inlined
from dlmark.steering.guard import lexicon
from dlmark.steering.guard import state as at

# What the text is inside of. A long string has three quotes.
OUTER, STRING, LONG_STRING, LINE_COMMENT, BLOCK_COMMENT = range(5)

PAIR = 3  # what two words side by side take off WANTED; a Chinese or Japanese character takes 1
_WITHOUT_COMMON_WORD = 7 * PAIR  # more, which is enough in a language that we do not know


@inlined
def reads_as_prose(state: Ints) -> bool:
    return bool(state[at.WANTED] <= (0 if state[at.HAS_COMMON_WORD] else -_WITHOUT_COMMON_WORD))


@inlined
def doubt(state: Ints) -> None:
    """The text must show again that it is prose. For a comment, two words will do."""
    is_comment = state[at.INNER] >= LINE_COMMENT
    state[at.WANTED], state[at.HAS_COMMON_WORD] = PAIR if is_comment else 3 * PAIR, is_comment


@inlined
def count_word(state: Ints, meaning: int) -> None:
    is_plain = not (meaning & lexicon.KEYWORD or state[at.WORD_ODD])
    if is_plain:
        state[at.WANTED] -= PAIR * state[at.AFTER_WORD]
        state[at.HAS_COMMON_WORD] |= meaning & lexicon.COMMON
    state[at.AFTER_WORD] = is_plain
