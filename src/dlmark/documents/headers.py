"""The one rule for the header of a table, in CSV and workbooks alike."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from string import ascii_uppercase

from dlmark.documents.base import TEXT, Options, same_name
from dlmark.documents.columns import is_name_heading
from dlmark.documents.fields import columns_named, text_fields
from dlmark.documents.prose import is_prose
from dlmark.errors import InputError

_MEAN_OF_TEXTS = 40

Cells = Sequence[str]


@dataclass(frozen=True)
class Header:
    body: int  # the index of the first row under it
    cells: Cells  # none, if the table begins with its data
    names: tuple[str, ...]  # of the columns. One without a heading is called by its letter
    text: int | None  # the column that the field names


def header_of(top: Sequence[Cells], options: Options) -> Header:
    """Given a table's first rows.

    The header is the row that spans the table above its texts, and never holds prose itself. A row
    that names the field comes before it, but only if texts stand under that name, since a cell of
    any row may read "text". What the caller calls a heading is one, however long its row is.
    """
    spanning = _spanning_row(top)
    for name in text_fields(options.field):
        for index, row in enumerate(top):
            named = [column for column, cell in enumerate(row) if same_name(cell, name)]
            if not named or (has_prose(row) and not options.field):
                continue
            if index == spanning or _holds_texts(top[index + 1 :], named[0]):
                if len(named) > 1:
                    raise InputError(f"two columns are called {name!r}; rename one")
                return Header(index + 1, row, _names(row, top[index + 1 :]), named[0])
    cells = top[spanning] if top else ()
    if has_prose(cells) and not (options.id_field and columns_named([options.id_field], cells)):
        cells = ()
    body = spanning + bool(cells)
    names = _names(cells, top[body:])
    text = next((n for n, name in enumerate(names) if same_name(name, options.field or TEXT)), None)
    return Header(body, cells, names, text)


def has_prose(row: Cells) -> bool:
    return any(map(is_prose, row))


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

    def rank(index: int) -> tuple[int, ...]:
        row, own = top[index], filled[index] & used
        is_lone = len(used) > 1 and own == {min(used)}
        below = {cell for other in top[index + 1 :] for cell in enumerate(other)}
        is_named = not has_prose(row) and any(
            is_name_heading(cell) and (column, cell) not in below for column, cell in enumerate(row)
        )
        ends = [row[column].rstrip().endswith(":") for column in sorted(filled[index])]
        return (
            texts in own and not is_lone and 2 * len(own | {min(used)}) >= len(used),
            ends != [True, False],  # a label and its value
            is_named,
            index < last and not has_prose(row),
            any(filled[index + 1 : index + 2]),
            index * is_named,  # a title may speak of names too
        )

    return max(range(last + 1), key=rank)


def _holds_texts(rows: Sequence[Cells], column: int) -> bool:
    sizes, count = _sizes(rows), sum(column in _filled(row) for row in rows)
    return count > 0 and sizes[column] >= min(max(sizes.values()), _MEAN_OF_TEXTS * count)


def _names(header: Cells, rows: Sequence[Cells]) -> tuple[str, ...]:
    """Empty for a column with nothing in it."""
    in_use = set().union(*map(_filled, rows))
    width = len(header) or max(map(len, rows), default=0)
    headings = [*header, *[""] * (width - len(header))]
    found, seen = [], set()
    for column, heading in enumerate(headings):
        if not heading.strip():
            heading = lettered(column) * (column in in_use)
        elif heading in seen:  # or one column would hide the other
            heading = f"{heading} ({lettered(column)})"
        seen.add(heading)
        found.append(heading)
    return tuple(found)


def lettered(column: int) -> str:
    return f"column {_letters(column)}"


def _letters(column: int) -> str:
    return ("" if column < 26 else _letters(column // 26 - 1)) + ascii_uppercase[column % 26]
