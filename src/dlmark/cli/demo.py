"""Watch a small model write marked text, then see it detected."""

import argparse
from typing import TYPE_CHECKING, Any

from dlmark.cli import options as shared
from dlmark.cli.terminal import printable
from dlmark.core.extras import require_extras
from dlmark.detection.detector import detect
from dlmark.detection.result import format_p
from dlmark.key import Key
from dlmark.schemes import DEFAULT_SCHEME

if TYPE_CHECKING:
    from dlmark.generation.generate import Progress

_PROMPT = "The town council met on Tuesday to discuss the future of the old harbour, and"
_GREEDY = {"temperature": 0, "sharpen": 3}
_STEPS_BETWEEN_FRAMES = 21  # in a log; not a multiple of the block, so that masks show


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--model", metavar="NAME", default=shared.DEMO_MODEL, help="(default: %(default)s)"
    )
    parser.add_argument("--prompt", default=_PROMPT, help="the text to continue")
    parser.add_argument(
        "--length", metavar="N", type=int, default=256, help="(default: %(default)s)"
    )
    parser.add_argument("--seed", metavar="N", type=int)
    shared.add_loading(parser)


def run(options: argparse.Namespace) -> int:
    require_extras("generate", also="rich")
    import numpy as np
    from rich.console import Console
    from rich.live import Live
    from rich.table import Table
    from rich.text import Text

    from dlmark.bench.edits import EDITS, cut_start

    console = Console(markup=False, highlight=False, emoji=False)
    if options.model == shared.DEMO_MODEL:
        console.print(
            f"{options.model} is a small stand-in. For real use, take LLaDA.", style="dim"
        )
    is_plain_run = options.model == shared.DEMO_MODEL and options.preset is None
    model = shared.load(options.model, options, **({"preset": "story"} if is_plain_run else {}))
    from dlmark.generation.generate import generate

    rng = np.random.default_rng(None if options.seed is None else abs(options.seed))
    key = Key.create(
        DEFAULT_SCHEME, model.vocabulary, secret=None if options.seed is None else rng.bytes(32)
    )

    def write(title: str, key: Key | None, **settings: Any) -> str:
        console.print(f"\n{title}", style="bold")
        prompt, steps = Text(printable(options.prompt), style="dim"), 0

        def show(state: "Progress") -> None:
            nonlocal steps
            steps += 1
            draft = printable(state.draft())
            if console.is_terminal:
                live.update(prompt + Text(draft, style="not dim"), refresh=True)
            elif key and not settings and steps % _STEPS_BETWEEN_FRAMES == 0:
                head, mask, rest = draft.partition("\u2591")
                console.print(f"step {steps:3}: ...{head[-24:]}{mask}{rest[:36]}", soft_wrap=True)

        with Live(console=console, auto_refresh=False, transient=True) as live:
            text: str = generate(
                model,
                options.prompt,
                key,
                length=options.length,
                seed=options.seed,
                on_step=show,
                **settings,
            ).text
        console.print(prompt + Text(printable(text), style="not dim"))
        return text

    marked = write("Unmasking with the default watermark", key)
    unmarked = write("Unmasking without it", None)
    greedy = write(
        "The same key, with greedy decoding and logits as peaked as a real model's", key, **_GREEDY
    )
    pool = unmarked.split() or ["word"]
    texts = {
        "marked": marked,
        "unmarked": unmarked,
        "marked, 10% of words edited": EDITS["10% mixed"](marked, rng, pool),
        "marked, first third cut": cut_start(marked, rng, pool, share=1 / 3),
        "marked, in upper case": marked.upper(),
        "greedy, marked": greedy,
        "greedy, 10% of words edited": EDITS["10% mixed"](greedy, rng, pool),
    }
    table = Table("Text", "Verdict, from the text and key", "p-value", "Seal", box=None)
    for name, found in zip(texts, detect(list(texts.values()), key), strict=True):
        seal = "confirmed" if found.confirmed else ""
        table.add_row(
            name,
            found.verdict,
            format_p(found.log10_p),
            seal,
            style="green" if found.watermarked else "",
        )
    console.print()
    console.print(table)
    return 0
