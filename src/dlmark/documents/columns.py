"""What the columns of a table hold: which has the texts, and which names the rows."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

from dlmark.documents.base import SAMPLE_ROWS, Item, Problem, Row, safe

_MOST_COLUMNS, _MOST_NAME_CHARACTERS = 200, 100
# Words in the heading of a column of names, the likeliest first.
_NAME_WORDS = (
    "student|pupil|learner|candidate|author|writer|respondent|schüler|élève|alumno",
    "name|surname|nom|nombre|naam|nome|имя|名前|氏名|姓名",
    "id|uuid|e?mail|user|username|title|timestamp",
)
_NAME_HEADINGS = [re.compile(rf"(?i)(?<![^\W_])(?:{words})(?![^\W_])") for words in _NAME_WORDS]
_NUMBER = re.compile(r"[\d\W]+")

Record = Mapping[str, Any]


class Survey:
    """Takes the items of a file, and suggests columns from its first rows."""

    def __init__(self) -> None:
        self._columns: dict[str, None] = {}
        self._sample: list[Record] = []

    def add(self, item: Item) -> None:
        if isinstance(item, Row) and not item.is_above_header:
            rows = [_flat(item.fields)]
            self._note(item.columns or rows[0], rows)
        elif isinstance(item, Problem):
            self._note(item.columns, list(map(_flat, item.sample)))

    def _note(self, columns: Sequence[str] | Record, rows: list[dict[str, Any]]) -> None:
        self._columns |= dict.fromkeys(islice(columns, _MOST_COLUMNS - len(self._columns)))
        self._sample += rows[: SAMPLE_ROWS - len(self._sample)]

    @property
    def columns(self) -> list[str]:
        return [safe(name) for name in self._columns if name.strip()]

    @property
    def text_column(self) -> str | None:
        return self._on_offer(text_column(self._sample))

    @property
    def name_column(self) -> str | None:
        return self._on_offer(name_column(self._sample))

    def _on_offer(self, name: str | None) -> str | None:
        return safe(name) if name and name in self._columns else None


def cells_of(item: Item) -> dict[str, str]:
    """The cells of a row that could name it."""
    return {safe(column): safe(cell) for column, cell in short_cells(_own_fields(item))}


def short_cells(fields: Record) -> Iterator[tuple[str, str]]:
    cells = islice(_flat(fields).items(), _MOST_COLUMNS)
    return ((column, cell) for column, value in cells if (cell := _as_name(value)))


def listed(cells: Mapping[str, str]) -> str:
    return ", ".join(f"{column}: {cell}" for column, cell in cells.items())


def own_name(item: Item) -> str | None:
    """By the column that seems to name the rows of its own sheet."""
    return cells_of(item).get(safe(name_column([_own_fields(item)]) or ""))


def _own_fields(item: Item) -> dict[str, Any]:
    """Also of a row that could not be read."""
    if isinstance(item, Problem) and item.sample and not item.columns:
        return _flat(item.sample[0])
    return _flat(item.fields) if isinstance(item, Row) else {}


def text_column(rows: Sequence[Record]) -> str | None:
    """The one with the most to read. A question that every row repeats counts once."""
    sizes: Counter[str] = Counter()
    cells = ((column, value) for row in rows for column, value in row.items())
    for column, text in dict.fromkeys((c, str(v)) for c, v in cells if isinstance(v, str | list)):
        sizes[column] += len(text)
    return max(sizes, key=sizes.__getitem__) if sizes.total() else None


def name_column(rows: Sequence[Record]) -> str | None:
    """Of those with short cells that mostly differ: by its heading, then words before numbers."""
    texts, names = text_column(rows), dict[str, list[str]]()
    for row in rows:
        for column, value in row.items():
            if column != texts and (name := _as_name(value)):
                names.setdefault(column, []).append(name)

    def rank(column: str) -> tuple[bool, ...]:
        own = names[column]
        is_named = is_name_heading(column)
        return (
            2 * len(set(own)) > len(rows),
            is_named,
            not all(map(_NUMBER.fullmatch, own)),
            *(is_named and bool(words.search(column)) for words in _NAME_HEADINGS),
        )

    return max((name for name in names if any(rank(name)[:2])), key=rank, default=None)


def is_name_heading(cell: str) -> bool:
    """Not such as "Student 1", "Pupil B" or an address, which are names."""
    is_plain = len(cell.split()) <= 4 and not re.search(r"[\d@]|\s[A-Z]$", cell)
    return is_plain and any(words.search(cell) for words in _NAME_HEADINGS)


def _as_name(value: Any) -> str:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    name = str(value).strip() if type(value) in (str, int) else ""
    return name if len(name) <= _MOST_NAME_CHARACTERS else ""


def _flat(fields: Record) -> dict[str, Any]:
    def cells(fields: Record, depth: int) -> Iterator[tuple[str, Any]]:
        for name, value in fields.items():
            if isinstance(value, dict) and depth > 1:
                yield from ((f"{name}.{inner}", cell) for inner, cell in cells(value, depth - 1))
            else:
                yield name, value

    return dict(cells(fields, 3))
