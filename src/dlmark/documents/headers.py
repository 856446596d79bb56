"""The one rule for the header of a table, in CSV and workbooks alike."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from string import ascii_uppercase

from dlmark.documents import chats
from dlmark.documents.base import PROSE_CHARACTERS, Options, same_name
from dlmark.documents.columns import is_name_heading
from dlmark.documents.fields import text_fields
from dlmark.errors import InputError

_MEAN_OF_TEXTS = 40

Cells = Sequence[str]


@dataclass(frozen=True)
class Header:
    body: int  # the index of the first row under it
    cells: Cells  # none, if the table begins with its data
    names: tuple[str, ...]  # of the columns. One without a heading is called by its letter
    text: int | None  # the column that the field names, or that holds chats


def header_of(top: Sequence[Cells], field: str) -> Header:
    """Given a table's first rows.

    The header is the first row that spans the table. A row that names the field comes before it,
    but only if texts stand under that name, since a cell of any row may read "text".
    """
    spanning = _spanning_row(top)
    for name in text_fields(field):
        for index, row in enumerate(top):
            named = [column for column, cell in enumerate(row) if same_name(cell, name)]
            if named and (index == spanning or _holds_texts(top[index + 1 :], named[0])):
                if len(named) > 1:
                    raise InputError(f"two columns are called {name!r}; rename one")
                return Header(index + 1, row, _names(row, top[index + 1 :]), named[0])
    body = spanning + (bool(top) and not _is_data(top[spanning], top[spanning + 1 :]))
    cells = top[spanning] if body > spanning else ()
    names = _names(cells, top[body:])
    text = next((column for column, name in enumerate(names) if same_name(name, field)), None)
    if text is None and field == Options.field and _holds_chats(names, top[body:]):
        [(text, _)] = _sizes(top[body:]).most_common(1)
    return Header(body, cells, names, text)


def _holds_chats(names: Cells, rows: Sequence[Cells]) -> bool:
    records = (dict(zip(names, map(chats.parsed, row), strict=False)) for row in rows)
    return any(map(chats.assistants_text, records))


def has_prose(row: Cells) -> bool:
    return any(len(cell) >= PROSE_CHARACTERS for cell in row)


def _filled(row: Cells) -> set[int]:
    return {column for column, cell in enumerate(row) if cell.strip()}


def _sizes(rows: Sequence[Cells]) -> Counter[int]:
    sizes: Counter[int] = Counter()
    for row in rows:
        sizes.update(dict(enumerate(map(len, row))))
    return sizes


def _spanning_row(top: Sequence[Cells]) -> int:
    """Of the rows down to the first text. A title is a lone cell, or stands apart."""
    filled = list(map(_filled, top))
    wide = [index for index, columns in enumerate(filled) if len(columns) > 1]
    if not wide or 3 * len(wide) < sum(map(bool, filled[wide[0] :])):  # one column, and notes
        wide = [index for index, columns in enumerate(filled) if columns]
    if not wide:
        return 0
    [(texts, _)] = _sizes([top[index] for index in wide]).most_common(1)
    uses = Counter(column for index in wide for column in filled[index])
    used = {column for column, count in uses.items() if 2 * count >= len(wide)} | {texts}
    last = next((index for index in wide if has_prose(top[index])), min(wide[0] + 5, len(top) - 1))

    def rank(index: int) -> tuple[bool, ...]:
        own = filled[index] & used
        is_lone = len(used) > 1 and own == {min(used)}
        return (
            texts in own and not is_lone and 2 * len(own | {min(used)}) >= len(used),
            any(map(is_name_heading, top[index])),
            index < last and not has_prose(top[index]),
            any(filled[index + 1 : index + 2]),
        )

    return max(range(last + 1), key=rank)


def _holds_texts(rows: Sequence[Cells], column: int) -> bool:
    sizes, count = _sizes(rows), sum(column in _filled(row) for row in rows)
    return count > 0 and sizes[column] >= min(max(sizes.values()), _MEAN_OF_TEXTS * count)


def _has_digit(cell: str) -> bool:
    return any(map(str.isdigit, cell))


def _is_data(row: Cells, below: Sequence[Cells]) -> bool:
    """Whether a long cell is a text, and not the question that a form makes its heading."""
    if not has_prose(row):
        return False
    for column, cell in enumerate(row):
        under = [other[column] for other in below if column in _filled(other)]
        heads_numbers = under and all(map(_has_digit, under)) and not _has_digit(cell)
        if is_name_heading(cell) or "?" in cell[-3:] or (heads_numbers and not has_prose([cell])):
            return False
    return True


def _names(header: Cells, rows: Sequence[Cells]) -> tuple[str, ...]:
    """Empty for a column with nothing in it."""
    in_use = set().union(*map(_filled, rows))
    width = len(header) or max(map(len, rows), default=0)
    headings = [*header, *[""] * (width - len(header))]
    return tuple(
        heading if heading.strip() else f"column {_letters(column)}" * (column in in_use)
        for column, heading in enumerate(headings)
    )


def _letters(column: int) -> str:
    return ("" if column < 26 else _letters(column // 26 - 1)) + ascii_uppercase[column % 26]
