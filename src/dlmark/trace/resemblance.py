"""How alike two texts are whose wording differs: by their terms, in any order."""

from collections import Counter
from collections.abc import Sequence

LEAST_SIMILARITY = 0.33
_LEAST_TERMS = 12  # that both have
_LEEWAY = 1.25  # a rewording may be this much longer or shorter


def similarity(ours: Sequence[int], theirs: Sequence[int]) -> float:
    """Dice's coefficient of the shorter one's terms and the best stretch of the longer one's."""
    shorter, longer = sorted((ours, theirs), key=len)
    wanted, width = set(shorter), round(_LEEWAY * len(shorter))
    if len(wanted.intersection(longer)) < _LEAST_TERMS:
        return 0
    seen = Counter(longer[:width])
    shared, best = len(wanted & seen.keys()), 0.0
    for end in range(min(width, len(longer)), len(longer) + 1):
        if shared >= _LEAST_TERMS:
            best = max(best, 2 * shared / (len(wanted) + len(seen)))
        if end < len(longer):
            new, old = longer[end], longer[end - width]
            shared += new in wanted and new not in seen
            seen[new] += 1
            seen[old] -= 1
            if not seen[old]:
                del seen[old]
                shared -= old in wanted
    return best
