"""Write watermarked text."""

import argparse
import json
import sys
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from dlmark.cli import options as shared
from dlmark.cli.flags import add_settings, settings_from
from dlmark.cli.prompts import PromptRow, read_prompts
from dlmark.cli.terminal import complain, printable, progress
from dlmark.core.extras import require_extras
from dlmark.detection.detector import DEFAULT_FPR
from dlmark.detection.result import format_p
from dlmark.errors import InputError
from dlmark.generation.settings import Prompting
from dlmark.marking.policy import Marking
from dlmark.steering.strength import LIFTS_THE_LIMITS, USUAL_TOKENS

if TYPE_CHECKING:
    from dlmark.generation.generate import Progress
    from dlmark.generation.outputs import Output


def add_arguments(parser: argparse.ArgumentParser) -> None:
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument(
        "prompt", metavar="PROMPT", nargs="?", help="what to ask; - reads it from standard input"
    )
    source.add_argument(
        "--prompts",
        metavar="FILE",
        help="JSON Lines, CSV, or one prompt a line; - is standard input",
    )
    marking = parser.add_mutually_exclusive_group()
    marking.add_argument("--key", metavar="KEYFILE", help=shared.KEY_HELP)
    marking.add_argument("--no-watermark", action="store_true", help="write unmarked text")
    add = parser.add_argument
    add("--model", metavar="NAME", help=shared.MODEL_HELP)
    add("--json", action="store_true", help="print JSON Lines")
    add("--field", default="prompt", help="the column of --prompts (default: %(default)s)")
    add_settings(parser, "prompts", Prompting)
    add_settings(parser, "marking", Marking)
    shared.add_sampling(parser)
    shared.add_loading(parser)


def run(options: argparse.Namespace) -> int:
    key = (
        None
        if options.no_watermark
        else shared.marking_key(options.key, options.model, options.revision)
    )
    sampling, marking = shared.sampling(options), settings_from(options, Marking)
    prompting, rows = settings_from(options, Prompting), _prompts(options)
    # Without a key, a column of tags is only data.
    tags = [options.tag if row.tag is None or not key else row.tag for row in rows]
    require_extras("generate")
    from dlmark.generation.generate import generate_stream

    name = options.model or (key and key.tokenizer) or shared.DEMO_MODEL
    # Fail now, and not after gigabytes have been loaded.
    key = key and key.with_tokenizer(name, revision=options.revision)
    for tag in set(tags):
        replace(Marking(**marking), tag=tag).check(key, sampling.get("temperature", 1))
    model, exact = shared.load_writer(name, key, options), True

    with progress("generating") as advance:

        def on_step(state: "Progress") -> None:
            advance(state.rows_done / len(rows))

        prompts, settings = [row.prompt for row in rows], prompting | marking | sampling
        outputs = generate_stream(model, prompts, key, tags=tags, on_step=on_step, **settings)
        for row, tag, output in zip(rows, tags, outputs, strict=True):
            if options.json:
                print(json.dumps(_record(row.id, output)), flush=True)
            else:
                text = printable(output.text) if sys.stdout.isatty() else output.text
                print(text, end="\n\n" if len(rows) > 1 else "\n", flush=True)
            _remark(row.id, output, tag)
            exact &= output.exact
    if key and Marking(**marking).plan(key).lifts_limits(model.settings(**sampling).length):
        complain(f"note: {LIFTS_THE_LIMITS}")
    elif not exact:
        complain("note: this mark is not distortion-free: it can change what the model writes")
    return 0


def _prompts(options: argparse.Namespace) -> list[PromptRow]:
    if options.prompts:
        return read_prompts(options.prompts, options.field)
    if options.prompt != "-":
        return [PromptRow(0, options.prompt)]
    from dlmark.documents import Document, read_items

    [item] = read_items("-", field=options.field, format="text")
    if not isinstance(item, Document):
        raise InputError(str(item))
    return [PromptRow(0, item.text.strip())]


def _record(id_: str | int, output: "Output") -> dict[str, Any]:
    record: dict[str, Any] = {
        "id": id_,
        "prompt": output.prompt,
        "text": output.text,
        "token_ids": output.token_ids,
    }
    record |= {"p_value": output.p_value, "exact": output.exact}
    if output.detection:
        record["confirmed"] = output.detection.confirmed
    if output.pushed is not None:
        record |= {name: getattr(output, name) for name in ("pushed", "target_met", "guarded")}
    return record


def _remark(id_: str | int, output: "Output", tag: int | None) -> None:
    found = output.detection
    if found is None:
        return
    p = format_p(found.log10_p)
    if output.target_met is not None:
        met = "met" if output.target_met else "NOT met"
        if output.guarded and not output.target_met:
            met += f"; {output.guarded} tokens have one right form, and were left alone"
        complain(f"answer {id_}: steering changed {output.pushed} tokens, p = {p}, target {met}")
    if found.p_value > DEFAULT_FPR and not output.target_met:
        why = "it needs a longer answer, a higher --temperature, or steering"
        if output.pushed is not None:
            why = (
                f"it takes about {USUAL_TOKENS} tokens of free text, since the mark leaves the "
                "opening, code, numbers and copies of the prompt alone; a higher --strength finds "
                "shorter ones, but changes answers more"
            )
        complain(
            f"warning: answer {id_} carries too little evidence to be found (p = {p} from "
            f"{found.tokens} tokens); {why}"
        )
    elif tag is not None and found.tag != tag:
        complain(f"warning: answer {id_} is too weak for its tag to be read; a longer one helps")
