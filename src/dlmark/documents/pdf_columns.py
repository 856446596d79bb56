"""Putting columns back in order, on a page that draws them row by row."""

import re
from collections import Counter
from itertools import pairwise
from typing import Any

_SHOWS_TEXT = (b"Tj", b"TJ")
_FEWEST_ROWS, _LEAST_MEAN_WORDS = 4, 3
_AFTER_GAP = re.compile(r"(?<=\S) {3,}(?=\S)")
_SLACK = 2  # characters, by which a layout may misplace the edge of a column


class Lines:
    """Watches where a page draws, which costs far less than laying every page out."""

    def __init__(self) -> None:
        self._last = (0, 0)
        self._resumed_at: Counter[int] = Counter()

    def note(self, operator: bytes, _operands: Any, page: list[float], text: list[float]) -> None:
        if operator in _SHOWS_TEXT:
            x, y = (round(text[4] * page[n] + text[5] * page[n + 2] + page[n + 4]) for n in (0, 1))
            self._resumed_at[x] += abs(y - self._last[1]) <= 1 and x > self._last[0]
            self._last = x, y

    @property
    def may_join_columns(self) -> bool:
        return max(self._resumed_at.values(), default=0) >= _FEWEST_ROWS


def by_columns(laid_out: str, as_drawn: str) -> str:
    """The text column by column, if the layout shows columns of words and has lost nothing."""
    lines = laid_out.splitlines()
    edges = [0, *_gutters(lines), None]
    if len(edges) == 2 or len("".join(laid_out.split())) < len("".join(as_drawn.split())):
        return as_drawn
    ordered: list[str] = []
    block: list[list[str]] = []
    for line in [*lines, None]:
        if line is None or any(line[edge - 1 : edge].strip() for edge in edges[1:-1] if edge):
            # A heading or a paragraph across the page ends the columns above it.
            ordered += [cell for column in zip(*block, strict=True) for cell in column] + [
                line or ""
            ]
            block = []
        else:
            block.append([line[start:end] for start, end in pairwise(edges)])
    return "\n".join(" ".join(cell.split()) for cell in ordered if cell.strip())


def _gutters(lines: list[str]) -> list[int]:
    """Where many lines go on after a gap, with several words on either side."""
    gaps = [(line, gap.end()) for line in lines for gap in _AFTER_GAP.finditer(line)]
    edges: list[int] = []
    for start in sorted({end for _, end in gaps}):
        rows = [line for line, end in gaps if 0 <= end - start <= _SLACK]
        left = edges[-1] if edges else 0
        words = (
            sum(len(row[side].split()) for row in rows)
            for side in (slice(left, start), slice(start, None))
        )
        crossing = sum(bool(line[start - 1 : start].strip()) for line in lines)
        is_clear = len(rows) >= _FEWEST_ROWS and 3 * len(rows) > crossing
        if is_clear and min(words) >= _LEAST_MEAN_WORDS * len(rows):
            edges.append(start)
    return edges
