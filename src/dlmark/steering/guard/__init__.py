"""What steering leaves alone, because it has one right form. This package needs Numba.

An output is read once, from the left, into one row of numbers. `spans` follows code, strings and
formulas there, `prose` says where they end, `spelling` follows the word at hand, and `prompt` the
copies of the prompt.
"""

from dlmark.steering.guard.classes import Classes, classes_of
from dlmark.steering.guard.permits import may_enter, settle, start, survey
from dlmark.steering.guard.single import Guard
from dlmark.steering.guard.state import STATE_WORDS

__all__ = [
    "STATE_WORDS",
    "Classes",
    "Guard",
    "classes_of",
    "may_enter",
    "settle",
    "start",
    "survey",
]
