"""The places in one output's row of state. Tokens are numbered from the output's first."""

from dlmark.core.arrays import Ints
from dlmark.core.compiled import inlined

(
    TOKEN,  # the number of the token at hand
    REVOKED,  # the first token that this one has shown to be guarded
    HELD,  # the last token leaves no choice of the next
    # Characters
    PREVIOUS,
    BEFORE_PREVIOUS,
    REPEATS,  # of the character at hand, itself included
    BEGUN,  # there has been more than white space
    INK,  # characters on this line, spaces aside
    INDENTED,
    # The word
    PHASE,
    WORD_FROM,  # its first token
    WORD_FIXED,  # a number, a negation or a name
    WORD_ODD,  # a path, an address or an identifier
    CAPITALISED,
    HASH,  # of its last run of letters
    MEANING,  # of that run, at the end of the last token
    OPENER,  # the character before that run
    OPENS_SENTENCE,
    NEAR_DIGIT,  # 2 after a digit, and 1 after the space that follows it
    LANGUAGE,
    # Whether the text reads as prose
    WANTED,  # how much plain text must still pass
    HAS_COMMON_WORD,
    AFTER_WORD,  # a plain word stands directly before this one
    UNSURE_FROM,  # the first token of this line that has not read as prose
    # Code
    GUESSED,  # something looked like code
    SPAN,  # the sign that will close inline code or a formula
    FENCE,  # its sign. It lasts beyond its own line only if it has a dialect.
    DIALECT,
    DEPTH,  # of brackets and braces
    ARRAYS,  # a bit for each of those, set if it holds values and not keys
    AT_KEY,
    # Strings and comments
    INNER,
    QUOTE,
    SEALED,  # nothing in it is prose
    ESCAPED,
    # Copies of the prompt
    ONE_WORD,  # the hash of the last word, as far as it is written
    ONE_BEFORE,  # the hashes of the one and the two words before it
    TWO_BEFORE,
    IS_OPEN,  # the next token may go on with that word
    MATCHED,  # how many of those three stand in the prompt, in a row
    LIKENESS,
    COPY_FROM,  # the token where a copy would have begun
    NEEDED,  # how many must, if all since the start of an item is to be a copy
    RUNNING,  # the number of places above
) = range(44)

SAVED = RUNNING  # where a survey keeps the settled state
BY_CHANCE = SAVED + RUNNING  # twice the length of run that says nothing about a copy
FILTER_SIZE = BY_CHANCE + 1
FILTER = FILTER_SIZE + 1  # the prompt's names and runs of words
STATE_WORDS = 8000


@inlined
def revoke(state: Ints, token: int) -> None:
    """Guard everything from this token to the one at hand."""
    state[REVOKED] = min(state[REVOKED], token)
