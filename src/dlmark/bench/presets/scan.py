"""Scanning a large corpus, against tokenising it on the same cores."""

import json
import subprocess
import sys
import tempfile
from functools import partial
from itertools import cycle
from pathlib import Path

from dlmark.bench import workloads
from dlmark.bench.context import Bench
from dlmark.bench.results import Section, Table
from dlmark.bench.timing import duration, megabytes, seconds
from dlmark.core.processes import Workers
from dlmark.scan.runners import usable_cores

_FILES = 32


def run(bench: Bench) -> Section:
    size = 10**7 * bench.count
    documents = [text for texts in bench.data.human.values() for text in texts]
    lines = cycle(
        json.dumps({"text": text}, ensure_ascii=False).encode() + b"\n" for text in documents
    )
    bench.out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=bench.out) as name:
        folder = Path(name)
        (corpus := folder / "corpus").mkdir()
        files = [corpus / f"{number}.jsonl" for number in range(_FILES)]
        for path in files:
            with path.open("wb") as file:
                while file.tell() < size / _FILES:
                    file.write(next(lines))
        bench.key().save(key_file := folder / "bench.key")

        def tokenise(paths: list[Path]) -> float:
            with Workers(usable_cores()) as pool:
                begin = partial(pool.submit, workloads.tokenise_file, bench.model_name)
                return seconds(lambda: [one.result() for one in list(map(begin, paths))])

        # Half before and half after, in case the machine's speed drifts.
        baseline = tokenise(files[::2])
        command = [sys.executable, "-m", "dlmark", "scan", f"--key={key_file}", str(corpus)]
        with (
            subprocess.Popen([*command, folder / "out"], stdout=subprocess.DEVNULL) as process,
            workloads.peak_memory(process.pid) as peak,
        ):
            taken = seconds(process.wait)
        baseline += tokenise(files[1::2])
        summary = json.loads((folder / "out" / "summary.json").read_bytes())
    row = [
        f"{summary['documents']:,}",
        duration(taken),
        duration(baseline),
        f"{baseline / taken:.0%}",
        megabytes(peak[0]),
    ]
    return Section(
        f"{size / 1e9:g} GB of JSON Lines in {_FILES} files, made by repeating the human texts, "
        f"under a {bench.ours} key, on {usable_cores()} cores. The baseline parses each line and "
        "tokenises its text. Memory is the peak over all the scan's processes together.",
        [
            Table(
                "Scanning",
                ["Documents", "Scan", "Tokenising", "Share of tokenising speed", "Memory"],
                [row],
            )
        ],
    )
