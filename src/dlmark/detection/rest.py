"""Whether what lies outside the passages is unmarked, or only shows too little of its mark."""

import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from dlmark.core.arrays import Ints
from dlmark.core.tails import z_of
from dlmark.detection.readings import as_seen
from dlmark.detection.result import Detection, Span

MARKED_BELOW_P = 0.05  # a rest that scores this well is never called unmarked
_WRONGLY_PARTIAL_RATE = 0.01
_LEAST_SHARE = 0.2  # of the visible text
# The rest of a marked answer is granted to be weaker than its passages, and its opening unmarked.
_LEAST_STRENGTH, _OPENING_CELLS = 0.75, 24
_CODE = re.compile(r"```.*?(?:```|\Z)", re.DOTALL)  # which the mark leaves alone


def rest_of(text: str | Ints, spans: Sequence[Span]) -> str | Ints | None:
    """None if there is too little of it to speak of."""
    edges = [0, *(edge for span in spans for edge in (span.start, span.end)), len(text)]
    if isinstance(text, str):
        text = _CODE.sub(lambda code: "\0" * len(code[0]), text)
    gaps: list[Any] = [text[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True)]
    rest = as_seen("".join(gaps)) if isinstance(text, str) else np.concatenate(gaps)
    size = len(as_seen(text) if isinstance(text, str) else text)
    return rest if len(rest) and len(rest) >= _LEAST_SHARE * size else None


def is_unmarked(rest: Detection, found: Detection, tries: int) -> bool:
    """A test of its own, in which a mark like that of the passages is the null hypothesis.

    The passages' p-values have paid for the search, so picking the best stretches does not
    overstate that mark. The rest gets its `tries` back, so its mark is not understated.
    """
    if rest.watermarked or rest.too_short:
        return False
    in_passages = math.hypot(*(_z(span.p_value) for span in found.spans or ()))
    cells = max(rest.scored - _OPENING_CELLS, 0) / max(found.scored - rest.scored, 1)
    scale = _LEAST_STRENGTH * math.sqrt(cells)
    shortfall = scale * in_passages - _z(rest.p_value / tries)
    return shortfall / math.hypot(scale, 1) >= _z(_WRONGLY_PARTIAL_RATE)  # both sides are noisy


def _z(p_value: float) -> float:
    return z_of(min(p_value, 0.5))
