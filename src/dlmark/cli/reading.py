"""What `detect` and `scan` share: how files are read, and the exit status."""

import argparse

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
        default=Options.field,
        help="the column to read, such as body or meta.body; of a chat, the assistant's turns are "
        "read (default: %(default)s, or else messages)",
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


def status(arguments: argparse.Namespace, flagged: int, problems: int, keys: list[Key]) -> int:
    if flagged and arguments.fail_on_find:
        return FOUND
    return int(problems > 0 or any(key.fault for key in keys))
