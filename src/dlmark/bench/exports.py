"""A preset's tables as CSV and LaTeX, and its plots as SVG with their points as CSV."""

import csv
import io
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tabulate import tabulate

from dlmark.bench.plots import draw
from dlmark.bench.results import Estimate
from dlmark.core.files import write_whole
from dlmark.documents.export import as_text

_NUMBER = re.compile(r"-?\d+(\.\d+)?(e-?\d+)?%?")


def export(folder: Path, blocks: Sequence[dict[str, Any]]) -> None:
    """The files are numbered as the report shows them, and replace those of the run before."""
    for suffix in ("csv", "tex", "svg"):
        for earlier in folder.glob(f"[0-9][0-9]-*.{suffix}"):
            earlier.unlink()
    for number, block in enumerate(blocks, 1):
        name = file_name(number, block)
        if block["kind"] == "table":
            columns, rows = block["columns"], block["rows"]
            write_whole(folder / f"{name}.tex", _latex(columns, rows))
        else:
            columns, rows = _points(block)
            write_whole(folder / f"{name}.svg", draw(block))
        write_whole(folder / f"{name}.csv", _csv(columns, rows))


def file_name(number: int, block: dict[str, Any]) -> str:
    return f"{number:02}-{re.sub('[^a-z0-9]+', '-', block['title'].lower())[:60].strip('-')}"


def _points(block: dict[str, Any]) -> tuple[list[str], list[list[Any]]]:
    if block["kind"] == "panels":
        rows = [[plot["title"], *row] for plot in block["plots"] for row in _points(plot)[1]]
        return ["panel", "series", "x", "y"], rows
    rows = [[label, *point] for label, line in block["series"].items() for point in line]
    return ["series", block["x_label"], block["y_label"]], rows


def _latex(columns: Sequence[str], rows: Sequence[Sequence[Any]]) -> str:
    cells = [[" ".join(str(cell).split()) for cell in row] for row in rows]
    return f"{tabulate(cells, columns, 'latex_booktabs', disable_numparse=True)}\n"


def _csv(columns: Sequence[str], rows: Sequence[Sequence[Any]]) -> str:
    """A column with intervals is followed by their two ends and their count."""
    has_intervals = [
        any(isinstance(row[at], Estimate) for row in rows) for at in range(len(columns))
    ]

    def spread(cell: Any, is_wide: bool) -> list[Any]:
        if isinstance(cell, Estimate):
            numbers = [f"{x:.6g}" if cell.count else "" for x in (cell.value, cell.low, cell.high)]
            return [*numbers, cell.count]
        return [cell if _NUMBER.fullmatch(str(cell)) else as_text(cell), *[""] * 3 * is_wide]

    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(
        as_text(name + ending)
        for name, is_wide in zip(columns, has_intervals, strict=True)
        for ending in (("", ", low", ", high", ", n") if is_wide else ("",))
    )
    for row in rows:
        writer.writerow(part for cells in map(spread, row, has_intervals) for part in cells)
    return text.getvalue()
