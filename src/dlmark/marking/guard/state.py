"""The places in one output's row of state. Tokens are numbered from the output's first."""

from dlmark.core.arrays import Ints
from dlmark.core.compiled import inlined

(
    TOKEN,  # the number of the token at hand
    REVOKED,  # the first token that this one has shown to be guarded
    LAST_TOKEN,  # the hashes of the last one, two and three tokens
    LAST_TWO,
    LAST_THREE,
    HELD,  # the last token leaves no choice of the next
    # Characters
    PREVIOUS,
    BEFORE_PREVIOUS,
    REPEATS,  # of the character at hand, itself included
    BEGUN,  # there has been more than white space
    # The word
    PHASE,
    WORD_FROM,  # its first token
    WORD_FIXED,  # a number, a negation or a name
    WORD_ODD,  # a path, an address or an identifier
    CASE,
    HASH,  # of its last run of letters
    OPENER,  # the two characters before that run
    RUN_LEADS,  # that run is the first thing on its line
    MEANING,  # of the last finished run
    OPENS_SENTENCE,
    NEAR_DIGIT,  # 2 after a digit, and 1 after its separator
    LANGUAGE,
    # The line. A string or a comment starts one of its own.
    LINE_FROM,
    INDENT,
    INK,  # characters since the indent, spaces aside
    MAY_BE_KEY,  # so far it is one word in lower case
    CODE_LINE,
    WANTED,  # how much plain text must pass before it is taken for prose
    # Spans
    SPAN,
    DIALECT,
    DEPTH,  # of brackets and braces
    ARRAYS,  # a bit for each of those, set if it holds values and not keys
    PARENTHESES,
    AT_KEY,
    # Strings and comments
    INNER,
    QUOTE,
    TRIPLE,
    PREFIX,  # the letter before the string
    QUOTE_LEADS,
    SEALED,  # nothing in it is prose
    SEALS_LINE,  # nor in any other string on this line
    INNER_CODE,
    ESCAPED,
    HOLES,  # open braces, as of a template
    TICKED,  # between backticks
    HAS_COMMON_WORD,
    WAS_PROSE,
    RUNNING,  # the number of places above
) = range(48)

SAVED = RUNNING  # where a survey keeps the settled state
FILTER_SIZE = SAVED + RUNNING
FILTER = FILTER_SIZE + 1  # the prompt's names and runs of tokens
STATE_WORDS = 8000


@inlined
def revoke(state: Ints, token: int) -> None:
    """Guard everything from this token to the one at hand."""
    state[REVOKED] = min(state[REVOKED], token)
