"""The records that the kernel works on. A slot has a fixed size, however long its output."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dlmark.core.arrays import Ints, Words
from dlmark.schemes.layered.cells import LAYERS, MOST_WIDTH
from dlmark.steering import rule
from dlmark.steering.guard import STATE_WORDS

CLOCK_BITS, USED_BITS, CANVAS_SIZE, MOST_ENDS = 16, 14, 2**13, 256
UNKNOWN, FAILED = rule.NO_TOKEN, -2
NOWHERE = 2**60

# What is known around one mask. Its own token goes in the middle.
MIDDLE = MOST_WIDTH
CONTEXT = np.dtype(
    [
        ("labels", "u8", 2 * MIDDLE + 1),
        ("weights", "i8", 2 * MIDDLE + 1),
        ("cells", "i8", MOST_WIDTH + 4),  # those that the last token tried would complete
        ("shapes", "i8", MOST_WIDTH + 4),
        ("left", "i8"),
        ("right", "i8"),
        ("is_read", "i8"),
    ]
)

SLOT = np.dtype(
    [
        ("steering", rule.STATE),
        ("steers", "i8"),
        ("subkeys", "u8", (len(LAYERS), 2)),
        ("multipliers", "u8", MOST_WIDTH),
        ("shift", "u8"),
        ("width", "i8"),  # of the seal
        ("tag", "i8"),  # -1 for none
        ("ends", "i8", MOST_ENDS),
        ("end_count", "i8"),
        ("end", "i8"),  # the first position with an end token
        ("unread", "i8"),  # the first position that the guard has not settled
        ("has_settled", "i8"),
        ("context", CONTEXT),  # of the position at hand
        ("guard", "i8", STATE_WORDS),
        ("canvas", "i8", CANVAS_SIZE),  # a ring of the latest positions, each with its token
        ("used", "u4", 2**USED_BITS),  # the latest cells, each as a fingerprint with a count
        ("spent", "f4", 2**CLOCK_BITS),  # the most that any clock with this hash has run
    ],
    align=True,
)

# One output's part in a step. Its masks are `count` rows of the shortlists, from `first`.
TURN = np.dtype(
    [
        ("slot", "i8"),  # -1 if it is unmarked
        ("first", "i8"),
        ("count", "i8"),
        ("quota", "i8"),
        ("seed", "u8"),  # of the unkeyed randomness; the kernel advances it
        ("by_token", "i8"),  # the next three are its order's `rule`
        ("bar", "f8"),
        ("noise", "f8"),
    ]
)


class Tables(NamedTuple):
    """What the slots of one kernel call share."""

    labels: Words  # by token, and the last for any later one; if empty, a label is the id + 1
    weights: Ints


class Shortlists(NamedTuple):
    """[masks, k] each, but for the positions."""

    positions: Ints
    tokens: Ints
    weights: NDArray[np.float32]  # their chances, which need not sum to 1
    confidence: NDArray[np.float32]
    plausible: Ints  # for steering, best first
    probabilities: NDArray[np.float32]
