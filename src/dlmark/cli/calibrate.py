"""Recommend a strength for your model and prompts, or the exact policy if that is enough."""

import argparse
import hashlib
import json
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from dlmark.cli import options as shared
from dlmark.cli.flags import add_settings, settings_from
from dlmark.cli.prompts import read_prompts
from dlmark.cli.terminal import progress
from dlmark.core.checks import check_integer
from dlmark.detection.detector import check_fpr
from dlmark.errors import InputError
from dlmark.generation.settings import Prompting
from dlmark.key import Key
from dlmark.schemes import DEFAULT_SCHEME, scheme_names
from dlmark.steering.strength import LIFTS_THE_LIMITS, USUAL_TOKENS

if TYPE_CHECKING:
    from dlmark.generation.calibration import Need
    from dlmark.generation.outputs import Output

_FEWEST_OUTPUTS = 8


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("prompt", metavar="PROMPT", nargs="*", help="a few prompts that are typical of your use")
    add("--prompts", metavar="FILE", help="a file of prompts, as for generate")
    add("--field", default="prompt", help="the column of --prompts (default: %(default)s)")
    add("--model", metavar="NAME", help=shared.MODEL_HELP)
    marking = parser.add_mutually_exclusive_group()
    marking.add_argument("--key", metavar="KEYFILE", help="a key file (default: a throwaway key)")
    marking.add_argument("--scheme", choices=scheme_names(), default=DEFAULT_SCHEME)
    add(
        "--tokens",
        metavar="N",
        type=int,
        help=f"the length at which answers must be found (default: {USUAL_TOKENS})",
    )
    shared.add_fpr(parser)
    add(
        "--rate",
        metavar="SHARE",
        type=float,
        default=0.9,
        help="the share of answers that must be found (default: 0.9)",
    )
    add(
        "--judge",
        metavar="NAME",
        help="a left-to-right model, to give steering's cost in perplexity",
    )
    add_settings(parser, "prompts", Prompting, only=("system", "chat", "seed", "batch_size"))
    add("--json", action="store_true", help="print JSON Lines")
    shared.add_sampling(parser)
    shared.add_loading(parser)


def run(options: argparse.Namespace) -> int:
    check_fpr(options.fpr)
    if not 0 < options.rate <= 1:
        raise InputError("--rate must be above 0 and at most 1")
    if options.tokens is not None:
        check_integer("--tokens", options.tokens, 10, 10_000)
    sampling, prompting = shared.sampling(options), settings_from(options, Prompting)
    prompts = options.prompt + [
        row.prompt
        for row in (read_prompts(options.prompts, options.field) if options.prompts else [])
    ]
    if not prompts:
        raise InputError("give a few prompts, as arguments or with --prompts")
    prompts *= -(-_FEWEST_OUTPUTS // len(prompts))
    key = shared.marking_key(options.key, options.model, options.revision) if options.key else None
    name = options.model or (key and key.tokenizer) or shared.DEMO_MODEL
    model = shared.load_writer(name, key, options)
    from dlmark.generation.calibration import calibrate
    from dlmark.generation.generate import generate_stream

    secret = None if options.seed is None else hashlib.sha256(str(options.seed).encode()).digest()
    key = (
        key.with_tokenizer(model.vocabulary)
        if key
        else Key.create(options.scheme, model.vocabulary, secret=secret)
    )
    tokens = options.tokens or min(USUAL_TOKENS, sampling.get("length", USUAL_TOKENS))
    if "steps" not in sampling:
        sampling.setdefault("length", tokens)
    if tokens > (length := model.settings(**sampling).length):
        raise InputError(f"--tokens is more than an answer has; raise --length above {length}")

    def write(name: str, key: Key | None, settings: dict[str, Any]) -> list["Output"]:
        with progress(name) as advance:
            return list(
                generate_stream(
                    model,
                    prompts,
                    key,
                    on_step=lambda state: advance(state.rows_done / len(prompts)),
                    **(prompting | settings),
                )
            )

    judge = shared.load(options.judge, options, preset="auto") if options.judge else None
    needs = calibrate(
        model,
        key,
        sampling,
        write,
        fpr=options.fpr,
        rate=options.rate,
        tokens=tokens,
        judge=judge,
    )
    if options.json:
        print("\n".join(json.dumps(asdict(need)) for need in needs))
    else:
        _describe(needs, options.fpr, tokens)
        _recommend(needs, options.rate)
    return 0


def _describe(needs: list["Need"], fpr: float, tokens: int) -> None:
    print(f"Tokens needed for a detection at p <= {fpr:g}, from {needs[0].outputs} answers each:\n")
    print(f"{'':32}{'typical':>12}{'worst':>12}   found in the first {tokens}")
    for need in needs:
        typical, most = (
            count or "no evidence" for count in (need.typical_tokens, need.most_tokens)
        )
        print(f"{need.variant:32}{typical:>12}{most:>12}   {need.found} of {need.outputs}")
    print("\nCounts past an answer's length are extrapolated. Edits raise the need.")
    if not needs[0].exact:
        print("The exact policy was not tried, because it cannot mark at temperature 0.")


def _recommend(needs: list["Need"], rate: float) -> None:
    [best] = [need for need in needs if need.recommended]
    found = f"{best.found} of {best.outputs} answers were found"
    kind = "distortion-free" if best.exact else "not distortion-free"
    print(f"\nRecommended: {best.variant}, which is {kind}; {found}.")
    print("Give that to generate or serve, or to keygen.", end=" ")
    print("Its texts are seldom confirmed." if best.exact else "The default strength is 1.")
    if best.strength is None:
        return
    if best.strength > 1:
        print(LIFTS_THE_LIMITS)
    rise = best.log_perplexity_rise
    print(
        f"Steering changed {best.pushed_share:.0%} of the tokens, and gave up "
        f"{best.log_probability_per_token:.2f} of log probability for each token written"
        + (". --judge adds perplexity." if rise is None else f"; log perplexity {rise:+.2f}.")
    )
    if best.found < rate * best.outputs:
        print(f"That is still short of {rate:.0%}: these answers are too short or too predictable.")
