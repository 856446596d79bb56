"""The `dlmark` command. A subcommand imports its heavy dependencies only when it runs."""

import argparse
import io
import os
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module
from typing import Any, NoReturn

from dlmark import __version__
from dlmark.cli.help import add_short_help
from dlmark.cli.terminal import complain
from dlmark.errors import DlmarkError, first_line

COMMANDS = (
    "demo",
    "keygen",
    "key",
    "generate",
    "detect",
    "trace",
    "log",
    "calibrate",
    "serve",
    "verify",
    "scan",
    "bench",
    "audit",
)
# A later flag overrides an earlier one, but whoever repeats one of these means both.
_INPUTS = ("field", "id_field", "prompts", "key", "answer_log")


class _Store(argparse.Action):
    def __call__(self, parser: Any, namespace: Any, values: Any, flag: str | None = None) -> None:
        is_given = self.dest in vars(namespace).setdefault("given", set())
        if is_given and self.dest in _INPUTS and getattr(namespace, self.dest) != values:
            parser.error(f"{flag} takes one value, and was given twice; run the command for each")
        namespace.given.add(self.dest)
        setattr(namespace, self.dest, values)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        complain(f"error: {message} (see {self.prog} --help)")
        sys.exit(2)


def main(arguments: Sequence[str] | None = None) -> int:
    """0: done. 1: some inputs could not be read, and the rest were. 2: nothing could be done."""
    parser = _Parser(
        prog="dlmark",
        description="Watermark text from diffusion language models, and detect the mark.",
    )
    parser.add_argument("--version", action="version", version=f"dlmark {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    arguments = sys.argv[1:] if arguments is None else arguments
    # Only the command that is named is imported, which keeps its start short.
    for name in arguments[:1] if arguments and arguments[0] in COMMANDS else COMMANDS:
        module = import_module(f"dlmark.cli.{name}")
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        command.register("action", None, _Store)
        module.add_arguments(command)
        add_short_help(command, name)
        command.set_defaults(run=module.run, parser=command, arguments=list(arguments[1:]))
    options = parser.parse_args(arguments)

    # The libraries' advice would bury our one-line errors.
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: complain(f"warning: {message}")
            status = int(options.run(options))
        sys.stdout.flush()
        return status
    except DlmarkError as error:
        complain(f"error: {error}")
    except BrokenPipeError:  # as under `| head`; Python would complain again at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except OSError as error:
        complain(f"error: {error.filename or 'input or output'}: {first_line(error)}")
    except KeyboardInterrupt:
        return 130
    return 2
