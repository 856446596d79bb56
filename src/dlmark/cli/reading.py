"""What `detect` and `scan` share: how files are read, and the exit status."""

import argparse
from typing import Any

from dlmark.documents import FORMATS, Options
from dlmark.key import Key

FOUND = 3


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--fail-on-find", action="store_true", help=f"exit with {FOUND} if any text is flagged"
    )
    add_file_arguments(parser, "reading files")


def add_file_arguments(parser: argparse.ArgumentParser, title: str) -> None:
    add = parser.add_argument_group(title).add_argument
    add(
        "--field",
        help="the one column to read, such as body or meta.body (default: text if that holds "
        "prose, or else all prose but a user's, the system's and tools' input)",
    )
    add("--id-field", metavar="FIELD", help="the column that names a row (default: id, if any)")
    add(
        "--format",
        choices=FORMATS,
        metavar="FORMAT",
        help=f"{', '.join(FORMATS)} (default: told from the file)",
    )
    add("--encoding", metavar="NAME", help="such as utf-8 or cp1252 (default: told from the file)")


def options_of(arguments: argparse.Namespace) -> Options:
    return Options(arguments.field, arguments.id_field, arguments.format, arguments.encoding)


def status(arguments: argparse.Namespace, summary: dict[str, Any], keys: list[Key]) -> int:
    if summary["flagged"] and arguments.fail_on_find:
        return FOUND
    has_failed = summary["problems"] or summary.get("not_fully_checked") or not summary["documents"]
    return 1 if has_failed or any(key.fault for key in keys) else 0
