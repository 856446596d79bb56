"""What marking adds to a step on the host, which a slow forward pass hides."""

from typing import Any

import numpy as np
import torch

from dlmark.bench import host_step, timing
from dlmark.bench.context import Bench
from dlmark.bench.results import Cell, Section, Table
from dlmark.schemes.layered.kernel.layout import SLOT

BATCH, LATE = 64, 4000
_SIZES = [(BATCH, 64), (BATCH, 256), (1, 256)]  # the opening is not steered, so the length matters
_GREEDY: dict[str, Any] = {"temperature": 0}
# Each with its marking and sampling.
_MARKS: dict[str, tuple[dict[str, Any], dict[str, Any]]] = {
    "steered, greedy": ({}, _GREEDY),
    "steered, sampled": ({}, {}),
    "exact": ({"policy": "exact"}, {}),
}


def run(bench: Bench) -> Section:
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # an idle thread spins, and that counts as CPU time
    try:
        tables = [_added(), _scaling()]
    finally:
        torch.set_num_threads(threads)
    return Section(
        f"CPU time on one thread, with no model, {host_step.WORDS} words and blocks of "
        f"{host_step.BLOCK}: the mean over an output's steps. What marking adds is a step under "
        "the default key less a plain one. Cutting the logits down to shortlists is left out, "
        "since that is the device's work.",
        [*tables],
    )


def _added() -> Table:
    rows: list[list[Cell]] = []
    for batch, length in _SIZES:
        for name, (marking, sampling) in _MARKS.items():
            plain, added = host_step.added(batch, marking, length=length, **sampling)
            times = map(timing.duration, (plain, added))
            rows.append([name, batch, length, *times, f"{added / plain:.2f}x"])
    columns = ["Mark", "Batch", "Tokens", "Plain step", "Marking adds", "Ratio"]
    return Table("What marking adds to a step", columns, rows)


def _scaling() -> Table:
    block, rounds = host_step.BLOCK, timing.ROUNDS
    late = host_step.start(BATCH, {}, LATE + block * rounds, **_GREEDY)
    host_step.seconds(late, LATE)

    def early() -> float:
        decoder = host_step.start(BATCH, {}, LATE + block * rounds, **_GREEDY)
        host_step.seconds(decoder, block)
        return host_step.seconds(decoder, block)

    by_length = timing.in_turns([lambda: host_step.seconds(late, block), early], rounds)
    three, one = (
        host_step.added(BATCH, {}, steps=steps, **_GREEDY)[1]
        for steps in (host_step.LENGTH // 3, host_step.LENGTH)
    )
    rows: list[list[Cell]] = [
        [
            f"A step at token {LATE:,} against token {block}",
            f"{np.median([a / b for a, b in by_length]):.2f}x",
        ],
        ["What marking adds at three commits a step against one", f"{three / one:.2f}x"],
        ["State of one output, at any length", f"{SLOT.itemsize / 1e6:.2f} MB"],
    ]
    return Table(f"Steering at batch {BATCH}", ["Measure", "Result"], rows)
