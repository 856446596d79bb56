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

from dlmark.bench import host_step, timing
from dlmark.bench.context import Bench
from dlmark.bench.results import Cell, Section, Table
from dlmark.marking.batch.layout import SLOT

RELEASE = "b648f71"
BATCH, LATE = 64, 4000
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
    return Section(
        f"CPU time, with no model, {host_step.WORDS} words and blocks of {host_step.BLOCK}. What "
        "marking adds is a marked step less a plain one of the same release. Release "
        f"{RELEASE} runs `pair`, steered to 1e-8 or exact, and only in a clone that has it.",
        [_against_the_release(), _scaling()],
    )


def _against_the_release() -> Table:
    cases = [(name, size) for size in (BATCH, 1) for name in _MARKS]
    sides = [(size, "exact" in name) for name, size in cases]
    earlier = _of_the_release(list(dict.fromkeys(sides)))
    rows: list[list[Cell]] = []
    for (name, size), side in zip(cases, sides, strict=True):
        scheme, marking, sampling = _MARKS[name]
        plain, ours = host_step.added(scheme, size, marking, **sampling)
        theirs = earlier.get(side)
        against = [timing.duration(theirs), f"{theirs / ours:.0f}x less"] if theirs else ["", ""]
        rows.append([name, size, timing.duration(plain), timing.duration(ours), *against])
    columns = ["Mark", "Batch", "Plain step", "Marking adds", f"In {RELEASE}", "Ratio"]
    return Table("What marking adds to a step", columns, rows)


def _of_the_release(sides: list[tuple[int, bool]]) -> dict[tuple[int, bool], float]:
    clone = Path(__file__).parents[4]
    try:
        command = ["git", "-C", str(clone), "archive", RELEASE, "src"]
        archive = subprocess.run(command, capture_output=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError):
        return {}
    cases = [
        ("pair", size, *(({}, {}) if is_exact else (_TARGET, _GREEDY))) for size, is_exact in sides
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
