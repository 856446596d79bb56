"""`--help` shows the options that most people need, and `--help-all` all of them."""

import argparse
from typing import Any

_SAMPLING = "--length --temperature"
_COMMON = {
    "demo": "--model --prompt",
    "keygen": "--model --policy --strength --tags --stage",
    "generate": f"--key --model --prompts --json --system --seed --tag --policy {_SAMPLING}",
    "calibrate": f"--key --model --prompts --tokens --judge {_SAMPLING}",
    "audit": f"--key --model --human --out --count --attack {_SAMPLING}",
    "serve": "--key --model --host --port --tokens --policy --batch-size --answer-log",
    "bench": f"--out --data --model --scheme --attack --count --sharpen {_SAMPLING}",
}


def add_short_help(parser: argparse.ArgumentParser, command: str) -> None:
    """A command with few options shows them all."""
    common = {"--help", "--help-all", *_COMMON.get(command, "").split()}
    helps = {action: action.help for action in parser._actions}
    rare = [
        action
        for action in helps
        if command in _COMMON and action.option_strings and not common & set(action.option_strings)
    ]

    class ShowAll(argparse.Action):
        def __call__(self, *_: Any, **__: Any) -> None:
            for action in rare:
                action.help = helps[action]
            parser.print_help()
            parser.exit()

    for action in rare:
        action.help = argparse.SUPPRESS
    # Python 3.11 cannot wrap a usage line that has a hidden option in an exclusive group.
    places = [one.metavar or one.dest.upper() for one in helps if not one.option_strings]
    if rare and parser.usage is None:
        parser.usage = " ".join(["%(prog)s [options]", *map(str, places)])
    text = f"show {len(rare)} more options" if rare else argparse.SUPPRESS
    parser.add_argument("--help-all", action=ShowAll, nargs=0, help=text)
