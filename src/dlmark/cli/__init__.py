"""The `dlmark` command. A subcommand imports its heavy dependencies only when it runs."""

import argparse
import io
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from dlmark import __version__
from dlmark.cli import bench, calibrate, demo, detect, generate, keygen, scan, serve, verify
from dlmark.cli.terminal import complain
from dlmark.errors import DlmarkError, first_line

COMMANDS = [demo, keygen, generate, detect, calibrate, serve, verify, scan, bench]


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
    for module in COMMANDS:
        name = module.__name__.rsplit(".", 1)[1]
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    options = parser.parse_args(arguments)

    # The libraries' advice would bury our one-line errors.
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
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
