"""Find the logged answers that a text came from, and what was changed."""

import argparse
import json
import textwrap
from collections.abc import Iterator
from functools import partial
from typing import Any

from dlmark.cli import log, reading
from dlmark.cli.terminal import complain, one_line, printable
from dlmark.documents import Document, Problem, documents_of
from dlmark.documents.base import Skipped
from dlmark.trace.documents import row_of
from dlmark.trace.result import in_words

_MOST_SHOWN = 1200  # characters of a passage


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("files", metavar="FILE", nargs="+", help="a file or a folder; - is standard input")
    log.add_keys(parser)
    log.add_log(parser)
    add("--json", action="store_true", help="print JSON Lines")
    reading.add_file_arguments(parser, "reading files")


def run(options: argparse.Namespace) -> int:
    how, index = reading.options_of(options), log.updated_index(options)
    status, count = 0, 0
    for path in options.files:
        for item in documents_of(path, how, leave_out=[index.path]):
            row = item if isinstance(item, Problem) else index.run(partial(row_of, item, index))
            if isinstance(row, Problem):
                complain(f"{'skipped' if isinstance(row, Skipped) else 'cannot read'} {row}")
                status |= not isinstance(row, Skipped)
                continue
            assert isinstance(item, Document)
            print(json.dumps(row) if options.json else "\n".join(_lines(item, row)), flush=True)
            status, count = status | (not row["fully_searched"]), count + 1
    return status if count else 1


def _lines(document: Document, row: dict[str, Any]) -> Iterator[str]:
    yield one_line(f"{document.title}: {row['verdict']}")
    for passage in row["passages"]:
        for source in passage["sources"]:
            yield one_line(f"  {_place(passage)}: {in_words(row['answers'][source])}")
        if passage["copied_words"]:
            yield "  {copied_words} of its {words} words stood in the prompt".format(**passage)
        yield _quoted(passage["text"])
    for remark in (*row["changes"], *row["shared"]):
        if remark["kind"] == "cut":
            yield f"  character {remark['start']}: words of the answer are left out or moved"
        else:
            kind = "shared by many answers" if remark["kind"] == "shared" else remark["kind"]
            yield from (f"  {_place(remark)}: {kind}", _quoted(remark["text"]))
    for likeness in row["resembles"]:
        yield one_line(f"  resembles {in_words(likeness)}: {likeness['similarity']:.0%} alike")
    unread = [f"Not read: {', '.join(document.unread)}."] if document.unread else []
    for caveat in (*unread, *row["caveats"]):
        yield textwrap.fill(one_line(caveat), 96, initial_indent="  ", subsequent_indent="  ")


def _place(part: dict[str, Any]) -> str:
    return "characters {start}-{end}".format(**part)


def _quoted(text: str) -> str:
    if len(text) > _MOST_SHOWN:
        text = f"{text[: _MOST_SHOWN // 2]} [...] {text[-_MOST_SHOWN // 2 :]}"
    return textwrap.fill(printable(text), 96, initial_indent="  | ", subsequent_indent="  | ")
