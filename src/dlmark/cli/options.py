"""Options that several commands share."""

import argparse
from dataclasses import fields
from typing import TYPE_CHECKING, Any

from dlmark.detection.detector import DEFAULT_FPR
from dlmark.errors import require_extra
from dlmark.generation.settings import ORDER_NAMES, SCHEDULES, Sampling
from dlmark.key import Key

if TYPE_CHECKING:
    from dlmark.models.base import Model

DEMO_MODEL = "answerdotai/ModernBERT-base"


def add_detection(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--key",
        metavar="KEYFILE",
        required=True,
        action="append",
        help="repeat it to try several keys",
    )
    parser.add_argument(
        "--fpr",
        metavar="P",
        type=float,
        default=DEFAULT_FPR,
        help="false-positive rate (default: %(default)s)",
    )
    parser.add_argument(
        "--tokenizer",
        metavar="NAME",
        help="where the key's tokenizer is, if not where the key says",
    )


def load_keys(options: argparse.Namespace) -> list[Key]:
    keys = [Key.load(path) for path in options.key]
    # Naming the tokenizer loads and checks it now, before any input is read.
    return [
        key.with_tokenizer(options.tokenizer or key.tokenizer)
        if key.tokenizer or options.tokenizer
        else key
        for key in keys
    ]


def add_loading(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("loading the model")
    group.add_argument("--device", help="such as cpu or cuda:0 (default: the accelerator, if any)")
    group.add_argument("--dtype", choices=("float32", "bfloat16", "float16"))
    group.add_argument("--trust-remote-code", action="store_true", help="run the model's own code")


def load(name: str, options: argparse.Namespace) -> "Model":
    require_extra("generate", "torch")
    from dlmark.models import load_model

    return load_model(
        name,
        device=options.device,
        dtype=options.dtype,
        trust_remote_code=options.trust_remote_code,
    )


def add_sampling(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("sampling (each model has its own defaults)").add_argument
    add("--length", metavar="N", type=int, help="tokens to write")
    add("--steps", metavar="N", type=int, help="over the whole run (default: one for each token)")
    add("--block-length", metavar="N", type=int)
    add("--temperature", metavar="T", type=float)
    add("--remasking", metavar="ORDER", choices=ORDER_NAMES, help=", ".join(ORDER_NAMES))
    add("--top-k", metavar="K", type=int, help="0 keeps all tokens")
    add("--top-p", metavar="P", type=float)
    add("--cfg-scale", metavar="S", type=float, help="classifier-free guidance")
    add("--threshold", metavar="C", type=float, help="confidence, for the threshold order")
    add("--schedule", choices=SCHEDULES, help="how many tokens each step commits")
    add("--alg-temp", metavar="T", type=float, help="Dream's noise on the choice of positions")
    add("--repeat-penalty", metavar="R", type=float, help="taken off a logit for each recent use")
    add("--ban-end", action="store_const", const=True, help="never write the end token")
    add("--end-last", action="store_const", const=True, help="give end tokens no confidence")


def sampling(options: argparse.Namespace) -> dict[str, Any]:
    """The settings that were given, checked before a model is loaded."""
    values = {setting.name: getattr(options, setting.name) for setting in fields(Sampling)}
    Sampling().changed(**values)
    return {name: value for name, value in values.items() if value is not None}
