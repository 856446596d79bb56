"""Writing to a terminal, where users' text must not act as a command."""

import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_CONTROL = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """With control characters spelled out, but for tabs and line breaks."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def one_line(text: object) -> str:
    return printable(str(text)).replace("\n", "\\n")


def complain(message: str) -> None:
    print(f"dlmark: {one_line(message)}", file=sys.stderr)


@contextmanager
def progress(title: str) -> Iterator[Callable[[float], None]]:
    """Gives a function to call with the share done. In a log, it prints a line for each tenth."""
    if not sys.stderr.isatty():
        tenths = -1

        def log(share: float) -> None:
            nonlocal tenths
            if int(share * 10) > tenths:
                tenths = int(share * 10)
                print(f"{title}: {tenths * 10}%", file=sys.stderr, flush=True)

        yield log
        return

    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    console = Console(stderr=True)
    with Progress(console=console, transient=True, redirect_stdout=sys.stdout.isatty()) as bar:
        task = bar.add_task(escape(title), total=1)
        yield lambda share: bar.update(task, completed=share)
