"""Look at keys, change their states, and keep their tokenizers."""

import argparse
import json
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from dlmark import keyring
from dlmark.cli import options as shared
from dlmark.cli.terminal import complain, one_line
from dlmark.core.files import replacing
from dlmark.core.hub import is_folder
from dlmark.core.states import State
from dlmark.errors import InputError, KeyFileError, ModelError
from dlmark.key import Key, has_kept_tokenizer
from dlmark.steering.strength import LIFTS_THE_LIMITS

_CHANGES = {
    "stage": (State.DETECTING, "Let a key only detect, until every replica knows it."),
    "mark": (State.MARKING, "Let a key mark from now on, in place of others for its model."),
    "retire": (State.RETIRED, "Stop a key from marking. Its texts are still found."),
    "compromise": (State.COMPROMISED, "Record a leak: the key never marks, and findings say so."),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(required=True, metavar="ACTION")

    def action(name: str, about: str, act: Any, **defaults: Any) -> Any:
        command = actions.add_parser(name, help=about, description=about)
        command.set_defaults(act=act, **defaults)
        return command.add_argument

    add = action("info", "Show all of a key but its secret. Its tokenizer is not loaded.", _info)
    add("key", metavar="KEYFILE", nargs="*", help=shared.KEY_HELP)
    add("--json", action="store_true", help="print JSON Lines")
    for name, (state, about) in _CHANGES.items():
        add = action(name, about, _change, state=state, since=None)
        add("key", metavar="KEYFILE")
        if state is State.COMPROMISED:
            about = "the first day on which others may have held it"
            add("--since", metavar="YYYY-MM-DD", required=True, help=about)
    add = action("keep", "Copy a key's tokenizer to KEYFILE.tokenizer, for good.", _keep)
    add("key", metavar="KEYFILE", nargs="+", help="a key file, or a folder of *.key")
    add("--tokenizer", metavar="NAME", help="where the tokenizer is, if not where the key says")
    about = "Replace the key that signs receipts. Earlier receipts stay valid."
    add = action("rotate-signing", about, _rotate_signing)
    add("file", metavar="FILE", type=Path, help="the service's signing key")
    add("--revoke", action="store_true", help="after a leak: disown what the old key signed")


def run(options: argparse.Namespace) -> int:
    return options.act(options) or 0


def say_which_marks(path: str, key: Key) -> None:
    """After this key's file has changed: what its folder now does for its model."""
    folder = Path(path).parent
    if Path(path).suffix != ".key":
        return
    with suppress(KeyFileError):  # a faulty neighbour is reported to whoever uses the folder
        keys = keyring.read_keys(folder)
        if name := _marking(keys).get(key.fingerprint):
            if len(keys) > 1:
                print(one_line(f"Of this folder's keys for that model, {name} marks."))
        else:
            complain("warning: no key of this folder marks for that model; see dlmark key mark")


def note_lifted_limits(key: Key) -> None:
    settings = asdict(key.settings)
    if settings.get("policy") == "steer" and (strength := settings.get("strength", 1)) > 1:
        complain(f"note: key {key.id} has the strength {strength:g}. {LIFTS_THE_LIMITS}")


def _marking(keys: dict[str, Key]) -> dict[str | None, str]:
    """By a tokenizer's fingerprint, the source of the key that marks for it."""
    found = {}
    for fingerprint, key in {key.fingerprint: key for key in keys.values()}.items():
        alike = {name: other for name, other in keys.items() if other.reads_like(key)}
        with suppress(keyring.NoMarkingKeyError):
            marking = keyring.marking_key(alike.values())
            found[fingerprint] = next(name for name, other in alike.items() if other == marking)
    return found


def _change(options: argparse.Namespace) -> None:
    if is_folder(options.key):
        raise InputError(f"{options.key} is a folder; name one of its keys")
    with replacing(Path(options.key)) as replace:
        key = Key.load(options.key).with_state(options.state, since=options.since)
        replace(key.to_json().encode())
    print(one_line(f"{options.key}: key {key.id} is {key.state} since {key.history[-1].since}."))
    say_which_marks(options.key, key)


def _keep(options: argparse.Namespace) -> int:
    """One tokenizer that is gone does not keep the others from being saved."""
    keys, status = keyring.read_keys(*options.key), 0
    if options.tokenizer:
        keys = keyring.with_tokenizers(keys, options.tokenizer)
    for name, key in keys.items():
        try:
            kept = Path(name).with_name(key.keep_tokenizer(name).name)
            print(one_line(f"Wrote {kept}; copy it wherever {name} goes."))
        except ModelError as error:
            if len(keys) == 1:
                raise
            complain(f"cannot keep the tokenizer of {name}: {error}")
            status = 1
    return status


def _rotate_signing(options: argparse.Namespace) -> None:
    from dlmark.receipts import Signer

    mode = options.file.exists() and options.file.stat().st_mode
    signer = Signer.rotate(options.file, revoke=options.revoke)
    print(one_line(f"{options.file}: signing key {signer.id} signs from now on."))
    if options.file.stat().st_mode != mode:
        complain(f"note: {options.file} was open to all, and now only its owner can read it")


def _info(options: argparse.Namespace) -> None:
    keys = shared.read_keys(options.key)
    marking = _marking(keys).values()
    records = [_facts(name, key, name in marking) for name, key in keys.items()]
    print(
        "\n".join(map(json.dumps, records)) if options.json else "\n\n".join(map(_lines, records))
    )
    for key in keys.values():
        note_lifted_limits(key)


def _facts(source: str, key: Key, marks: bool) -> dict[str, Any]:
    scheme = Key.create(key.scheme, **asdict(key.settings)).engine  # without the tokenizer
    return {
        "source": source,
        "id": key.id,
        "state": key.state,
        "history": [change._asdict() for change in key.history],
        "marks": marks,
        "scheme": key.scheme,
        "exact": scheme.exact and scheme.policy != "steer",
        "settings": asdict(key.settings),
        "tokenizer": key.tokenizer,
        "revision": key.revision,
        "fingerprint": key.fingerprint,
        "kept": has_kept_tokenizer(source),
    }


def _lines(record: dict[str, Any]) -> str:
    shown = record | {
        **{name: "yes" if record[name] else "no" for name in ("marks", "exact", "kept")},
        "history": ", ".join("{state} since {since}".format(**one) for one in record["history"]),
        "settings": ", ".join(f"{name} {value}" for name, value in record["settings"].items()),
    }
    return "\n".join(one_line(f"{name:<12} {value or 'none'}") for name, value in shown.items())
