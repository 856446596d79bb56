"""Make a key for a model. Only its tokenizer is fetched."""

import argparse
from contextlib import suppress

from dlmark.cli.flags import flag_options
from dlmark.cli.key import note_lifted_limits, say_which_marks
from dlmark.cli.terminal import one_line
from dlmark.core.settings import Setting, declared
from dlmark.errors import InputError
from dlmark.key import Key
from dlmark.schemes import DEFAULT_SCHEME, find_scheme, scheme_names
from dlmark.schemes.older.profiles import PROFILES

_PREFIX = "setting "  # keeps a plug-in's names apart from our own options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("keyfile", metavar="KEYFILE", help="a new file; an existing one is never overwritten")
    add("--model", metavar="NAME", required=True, help="a name on Hugging Face, or a folder")
    add("--revision", metavar="REV", help="a branch, tag or commit; the key remembers the commit")
    add("--stage", action="store_true", help="use it only to detect, until dlmark key mark")
    choice = parser.add_mutually_exclusive_group().add_argument
    choice("--scheme", choices=scheme_names(), help=f"(default: {DEFAULT_SCHEME})")
    choice(
        "--profile",
        choices=PROFILES,
        help="older keys: robust, when steered, best survives paraphrasing; strict resists forgery",
    )
    owners: dict[str, dict[str, Setting]] = {}
    for name in scheme_names():
        with suppress(InputError):  # a broken plug-in is reported to whoever asks for it
            for setting in declared(find_scheme(name).Settings):
                owners.setdefault(setting.name, {})[name] = setting
    group = parser.add_argument_group("settings of the schemes")
    for name, by_scheme in owners.items():
        first = next(iter(by_scheme.values()))
        flag = flag_options(
            first, with_default=len({one.default for one in by_scheme.values()}) == 1
        )
        if DEFAULT_SCHEME not in by_scheme or name == "width":
            flag["help"] = f"{', '.join(by_scheme)}: {flag['help']}"
        if first.kind is not bool:  # schemes may share a name and differ in its type
            flag |= {"type": str, "choices": None, "metavar": flag["metavar"] or name.upper()}
        with suppress(argparse.ArgumentError):
            group.add_argument(first.flag, dest=_PREFIX + name, **flag)


def run(options: argparse.Namespace) -> int:
    asked = {
        name.removeprefix(_PREFIX): value
        for name, value in vars(options).items()
        if name.startswith(_PREFIX) and value is not None
    }
    scheme, settings = PROFILES.get(options.profile, (options.scheme or DEFAULT_SCHEME, {}))
    settings = settings | asked
    for setting in declared(find_scheme(scheme).Settings):
        if setting.name in settings:
            with suppress(ValueError):  # the scheme's own check then says what is allowed
                settings[setting.name] = setting.kind(settings[setting.name])
    key = Key.create(scheme, options.model, revision=options.revision, **settings)
    key = key.with_state("detecting") if options.stage else key
    key.save(options.keyfile)
    kind = "distortion-free" if key.engine.exact else "not distortion-free"
    kind = "steers, so not distortion-free" if key.engine.policy == "steer" else kind
    print(
        one_line(
            f"Wrote {options.keyfile}: key {key.id}, {key.scheme} ({kind}), for {key.tokenizer}"
        )
    )
    print("Keep it secret, and back it up: without it, nothing it marked can be detected.")
    note_lifted_limits(key)
    say_which_marks(options.keyfile, key)
    return 0
