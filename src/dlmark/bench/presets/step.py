"""What marking adds to a step on the host, which a slow forward pass hides."""

import json
import os
import subprocess
import sys
import tarfile
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch

from dlmark.bench import host_step, timing
from dlmark.bench.context import Bench
from dlmark.bench.results import Cell, Section, Table
from dlmark.marking.batch.layout import SLOT

RELEASE = "b648f71"
BATCH, LATE = 64, 4000
# A steady mark works hardest in its opening, so the length matters.
_SIZES = [(BATCH, 64), (BATCH, 256), (1, 64)]
_Side = tuple[int, int, bool]  # a batch, a length, and whether the mark is exact
_GREEDY: dict[str, Any] = {"temperature": 0}
_TARGET = {"target_p": 1e-8}
# Each with its scheme, marking and sampling. The release has only `pair`, so that is its side.
_MARKS: dict[str, tuple[str, dict[str, Any], dict[str, Any]]] = {
    "steady, with the guard": ("layered", {}, _GREEDY),
    "exact": ("layered", {"policy": "exact"}, {}),
    "pair, steered": ("pair", _TARGET, _GREEDY),
    "pair, exact": ("pair", {}, {}),
}


def run(bench: Bench) -> Section:
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # an idle thread spins, and that counts as CPU time
    try:
        tables = [_against_the_release(), _scaling()]
    finally:
        torch.set_num_threads(threads)
    return Section(
        f"CPU time on one thread, with no model, {host_step.WORDS} words and blocks of "
        f"{host_step.BLOCK}: the mean over an output's steps. What marking adds is a marked step "
        f"less a plain one of the same release. Release {RELEASE} runs `pair`, steered to 1e-8 or "
        "exact, and only in a clone that has it.",
        [*tables],
    )


def _against_the_release() -> Table:
    cases = [(name, *size) for size in _SIZES for name in _MARKS]
    sides = [(batch, length, "exact" in name) for name, batch, length in cases]
    earlier = _of_the_release(list(dict.fromkeys(sides)))
    rows: list[list[Cell]] = []
    for (name, batch, length), side in zip(cases, sides, strict=True):
        scheme, marking, sampling = _MARKS[name]
        times = host_step.added(scheme, batch, marking, length=length, **sampling)
        theirs = earlier.get(side)
        against = (
            [timing.duration(theirs), f"{theirs / times[1]:.0f}x less"] if theirs else [""] * 2
        )
        rows.append([name, batch, length, *map(timing.duration, times), *against])
    columns = ["Mark", "Batch", "Tokens", "Plain step", "Marking adds", f"In {RELEASE}", "Ratio"]
    return Table("What marking adds to a step", columns, rows)


def _of_the_release(sides: list[_Side]) -> dict[_Side, float]:
    clone = Path(__file__).parents[4]
    try:
        command = ["git", "-C", str(clone), "archive", RELEASE, "src"]
        archive = subprocess.run(command, capture_output=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError):
        return {}
    cases = [
        (
            "pair",
            batch,
            {} if is_exact else _TARGET,
            {"length": length} | ({} if is_exact else _GREEDY),
        )
        for batch, length, is_exact in sides
    ]
    with TemporaryDirectory() as folder, tarfile.open(fileobj=BytesIO(archive)) as files:
        files.extractall(folder, filter="data")
        printed = subprocess.run(
            [sys.executable, "-P", host_step.__file__],
            input=json.dumps(cases).encode(),
            env={**os.environ, "PYTHONPATH": f"{folder}/src"},
            stdout=subprocess.PIPE,
            check=True,
        ).stdout
    return {side: added for side, (_, added) in zip(sides, json.loads(printed), strict=True)}


def _scaling() -> Table:
    block, rounds = host_step.BLOCK, timing.ROUNDS
    late = host_step.start("layered", BATCH, {}, LATE + block * rounds, **_GREEDY)
    host_step.seconds(late, LATE)

    def early() -> float:
        decoder = host_step.start("layered", BATCH, {}, LATE + block * rounds, **_GREEDY)
        host_step.seconds(decoder, block)
        return host_step.seconds(decoder, block)

    by_length = timing.in_turns([lambda: host_step.seconds(late, block), early], rounds)
    three, one = (
        host_step.added("layered", BATCH, {}, steps=steps, **_GREEDY)[1]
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
    return Table(f"The steady mark at batch {BATCH}", ["Measure", "Result"], rows)
