"""Made-up answers, and logs of them."""

import numpy as np
from helpers import make_key

from dlmark.decoding.serving import Treatment
from dlmark.generation.answer_log import AnswerLog, Entry
from dlmark.trace.secrets import Secret

KEY = make_key(number=30)
SECRET = Secret.of(KEY)
_SYLLABLES = [first + second for first in "bdfgklmnprstvz" for second in "aeiou"]
_SMALL = ["the", "of", "and", "to", "a", "in", "is", "for"]


def sentences(seed, count):
    """Of 13 to 17 words, of which two in five are everyday ones."""
    rng = np.random.default_rng(seed)

    def word():
        return rng.choice(_SMALL) if rng.random() < 0.4 else "".join(rng.choice(_SYLLABLES, 2))

    return [
        " ".join(word() for _ in range(rng.integers(13, 18))).capitalize() + "."
        for _ in range(count)
    ]


def prose(seed, count=6):
    return " ".join(sentences(seed, count))


def write(path, texts, *, prompt="", caller="acme", user=None, key=KEY, secret=None):
    """`texts` are by their ids."""
    log = AnswerLog(path, secret)
    for id_, text in texts.items():
        entry = Entry(id_, 0, caller, Treatment(key, None), user, lambda: prompt)
        log.record(entry, text, 0, False, "stop")
