"""Options that several commands share."""

import argparse
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from dlmark import keyring
from dlmark.cli.flags import add_settings, settings_from
from dlmark.cli.terminal import complain
from dlmark.core.extras import require_extras
from dlmark.core.loading import Loading
from dlmark.detection.detector import DEFAULT_FPR
from dlmark.errors import InputError
from dlmark.key import Key

if TYPE_CHECKING:
    from dlmark.models.base import Model

DEMO_MODEL = "answerdotai/ModernBERT-base"
KEY_VARIABLE = "DLMARK_KEY"
KEY_HELP = f"a key file, or a folder of *.key (default: the key's JSON in {KEY_VARIABLE})"
MODEL_HELP = f"a name on Hugging Face, or a folder (default: the key's, or else {DEMO_MODEL})"
_OF_ONE_MODEL = ("revision", "family", "tuning", "cache")


def add_detection(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--key",
        metavar="KEYFILE",
        action="append",
        help=f"{KEY_HELP}; repeat it to try several keys",
    )
    add_fpr(parser)
    parser.add_argument(
        "--tokenizer",
        metavar="NAME",
        help="where the key's tokenizer is, if not where the key says",
    )


def add_fpr(parser: argparse.ArgumentParser) -> None:
    about = "the false-positive rate to allow (default: %(default)s)"
    parser.add_argument("--fpr", metavar="P", type=float, default=DEFAULT_FPR, help=about)


def read_keys(paths: Sequence[str] | None) -> dict[str, Key]:
    """Each under the name of its source."""
    if paths:
        return keyring.read_keys(*paths)
    if not (content := os.environ.get(KEY_VARIABLE)):
        raise InputError(f"name a key file with --key, or put the key's JSON in {KEY_VARIABLE}")
    return {KEY_VARIABLE: Key.from_json(content, source=KEY_VARIABLE)}


def marking_key(path: str | None, model: str | None = None, revision: str | None = None) -> Key:
    """Of a folder's keys, the one that marks for this model, or else for any."""
    keys = read_keys([path] if path else None).values()
    return keyring.marking_key(keys, model if len(keys) > 1 else None, revision=revision)


def named_keys(options: argparse.Namespace) -> dict[str, Key]:
    """The tokenizers are loaded and checked now, before any input is read."""
    keys = keyring.with_tokenizers(read_keys(options.key), options.tokenizer or None)
    for name, key in keys.items():
        if key.fault:
            complain(f"warning: key {key.id} ({name}) is not tried: {key.fault}")
    return keys


def load_keys(options: argparse.Namespace) -> list[Key]:
    return list(named_keys(options).values())


def add_loading(parser: argparse.ArgumentParser) -> None:
    add_settings(parser, "loading the model", Loading)


def load(name: str, options: argparse.Namespace, **changes: Any) -> "Model":
    """What the flags say about one model holds for `--model`, and not for a judge."""
    require_extras("generate")
    from dlmark.models import load_model

    settings = settings_from(options, Loading)
    if name != options.model:
        settings = {one: value for one, value in settings.items() if one not in _OF_ONE_MODEL}
    return load_model(name, **{**settings, **changes})


def load_writer(name: str, key: Key | None, options: argparse.Namespace) -> "Model":
    """The key's own model is loaded at the key's revision."""
    revision = options.revision or (key and key.revision_of(name))
    return load(name, options, **{**settings_from(options, Loading), "revision": revision})


def add_sampling(parser: argparse.ArgumentParser) -> None:
    from dlmark.decoding.settings import Sampling

    add_settings(parser, "sampling (each model has its own defaults)", Sampling)


def sampling(options: argparse.Namespace) -> dict[str, Any]:
    from dlmark.decoding.settings import Sampling

    return settings_from(options, Sampling)
