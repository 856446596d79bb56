"""Make a key for a model. Only its tokenizer is fetched."""

import argparse
from dataclasses import fields

from dlmark.cli.terminal import one_line
from dlmark.key import Key
from dlmark.schemes import SCHEMES


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("keyfile", metavar="KEYFILE", help="a new file; an existing one is never overwritten")
    add("--model", metavar="NAME", required=True, help="a hub name or a folder")
    add("--scheme", choices=list(SCHEMES), default="pair", help="(default: %(default)s)")
    add = parser.add_argument_group("pair").add_argument
    add("--tags", metavar="N", type=int, help="allow the tags 0 to N-1; N is at most 65536")
    add("--buckets", metavar="N", type=int)
    add("--streams", metavar="N", type=int)
    add = parser.add_argument_group("gumbel and redgreen").add_argument
    add("--m", metavar="N", type=int, help="slots (default: 512)")
    add(
        "--every-step",
        action="store_const",
        const=True,
        help="gumbel as the paper wrote it; not exact",
    )
    add("--gamma", metavar="G", type=float, help="redgreen's green share (default: 0.25)")
    add("--delta", metavar="D", type=float, help="redgreen's boost (default: 4)")
    add("--steps", metavar="RANGES", help="redgreen's steps, such as 1-200 (default: all)")


def run(options: argparse.Namespace) -> int:
    names = {setting.name for scheme in SCHEMES.values() for setting in fields(scheme.Settings)}
    settings = {name: value for name in names if (value := getattr(options, name)) is not None}
    key = Key.create(options.scheme, options.model, **settings)
    key.save(options.keyfile)
    exact = "exact" if key.engine.exact and not options.every_step else "not exact"
    print(
        one_line(
            f"Wrote {options.keyfile}: key {key.id}, {key.scheme} ({exact}), for {key.tokenizer}"
        )
    )
    print("Keep it secret, and back it up: without it, nothing it marked can be detected.")
    return 0
