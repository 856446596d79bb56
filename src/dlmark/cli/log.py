"""Index answer logs, and remove answers from them."""

import argparse
from collections.abc import Callable
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path

from dlmark.cli import options as shared
from dlmark.cli.terminal import one_line, progress
from dlmark.core.checks import check_number
from dlmark.errors import InputError
from dlmark.trace.forgetting import Selection, forget
from dlmark.trace.index import IN_FOLDER, SUFFIX, Index
from dlmark.trace.secrets import Secret, known_secrets


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(required=True, metavar="ACTION")

    about = "Bring the index up to date now, so that the next trace need not wait."
    command = actions.add_parser("index", help=about, description=about)
    command.set_defaults(act=_index)
    add_keys(command)
    add_log(command)

    about = "Remove the lines that meet all that is given, from the logs and their index."
    command = actions.add_parser("forget", help=about, description=about)
    command.set_defaults(act=_forget)
    add_log(command)
    age = command.add_mutually_exclusive_group().add_argument
    age("--older-than", metavar="DAYS", type=float)
    age("--before", metavar="TIME", help="such as 2026-12-01; in UTC unless it names a zone")
    add = partial(command.add_argument, action="append", default=[])
    add("--caller", metavar="NAME", help="as in the log; repeat it for several")
    add("--user", metavar="USER", help="as requests name it; needs --key")
    add_keys(command)
    command.add_argument("--dry-run", action="store_true", help="only count them")

    about = "Print the hash that the log has for an OpenAI user: one for each secret."
    command = actions.add_parser("user", help=about, description=about)
    command.set_defaults(act=_user)
    command.add_argument("user", metavar="USER")
    add_keys(command)


def add_keys(parser: argparse.ArgumentParser) -> None:
    about = f"{shared.KEY_HELP}; name it as the server does"
    parser.add_argument("--key", metavar="KEYFILE", action="append", help=about)


def add_log(parser: argparse.ArgumentParser) -> None:
    add, usual = parser.add_argument, f"LOG{SUFFIX}, or {IN_FOLDER} in the folder"
    add("--answer-log", metavar="LOG", type=_path, required=True, help="a file or a folder of them")
    add("--index", metavar="FILE", type=_path, help=f"safe to delete (default: {usual})")


def run(options: argparse.Namespace) -> int:
    options.act(options)
    return 0


def updated_index(options: argparse.Namespace) -> Index:
    index = Index(options.answer_log, _secrets(options), options.index)
    with ExitStack() as stack:
        bars: list[Callable[[float], None]] = []  # none for a short wait

        def advance(share: float) -> None:
            if not bars and share < 0.5:
                bars.append(stack.enter_context(progress("indexing")))
            for bar in bars:
                bar(share)

        index.run(partial(index.update, advance))
    return index


def _path(name: str) -> Path:
    return Path(name).expanduser()


def _secrets(options: argparse.Namespace) -> list[Secret]:
    return known_secrets(options.key or (), shared.read_keys(options.key).values())


def _index(options: argparse.Namespace) -> None:
    index = updated_index(options)
    held = index.run(index.coverage)
    print(
        one_line(
            f"{index.path} holds {held.answers:,} answer(s): {held.whole_only:,} without a "
            f"fingerprint, and {held.unreadable:,} whose fingerprint cannot be read."
        )
    )


def _forget(options: argparse.Namespace) -> None:
    secrets = _secrets(options) if options.user else []
    users = [secret.user(user) for secret in secrets for user in options.user]
    selection = Selection(_limit(options), options.caller, users)
    if not (selection.before or selection.callers or selection.users):
        raise InputError("say what to remove: --older-than, --before, --caller or --user")
    count = forget(options.answer_log, selection, options.index, dry=options.dry_run)
    print(f"{'Would remove' if options.dry_run else 'Removed'} {count:,} line(s).")


def _limit(options: argparse.Namespace) -> datetime | None:
    if options.older_than is not None:
        check_number("--older-than", options.older_than, 0, 100_000)
        return datetime.now(UTC) - timedelta(days=options.older_than)
    if options.before is None:
        return None
    try:
        limit = datetime.fromisoformat(options.before)
    except ValueError:
        raise InputError("--before takes a day as YYYY-MM-DD, or a time in ISO 8601") from None
    return limit.replace(tzinfo=limit.tzinfo or UTC)


def _user(options: argparse.Namespace) -> None:
    for secret in _secrets(options):
        print(f"{secret.user(options.user)} under the secret {secret.id}")
