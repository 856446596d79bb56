"""Time and memory at ten times the usual batch, length, corpus and document."""

from typing import Any

from dlmark.bench import workloads
from dlmark.bench.context import Bench
from dlmark.bench.results import Cell, Section, Table
from dlmark.bench.timing import duration, megabytes
from dlmark.bench.windows import text_windows


def run(bench: Bench) -> Section:
    key, windows = bench.key(), text_windows(bench, 200)[:1000]
    text, texts, characters = (
        "\n\n".join(bench.data.english),
        20 * bench.count,
        10_000 * bench.count,
    )
    cases: dict[str, list[Any]] = {
        "Sampling 32 tokens, batch 8 and 80": [
            (workloads.sampling, key, rows, 32) for rows in (8, 80)
        ],
        "Sampling one row, 128 and 1,280 tokens": [
            (workloads.sampling, key, 1, length) for length in (128, 1280)
        ],
        f"Detecting {texts:,} and {10 * texts:,} texts": [
            (workloads.corpus, key, windows, texts * times) for times in (1, 10)
        ],
        **{
            f"{verb} in {characters / 1e6:g} and {characters / 1e5:g} million characters": [
                (workloads.document, key, text, characters * times, locate) for times in (1, 10)
            ]
            for verb, locate in (("Detecting", False), ("Locating", True))
        },
    }
    rows: list[list[Cell]] = []
    for name, sizes in cases.items():
        (time, memory), (large_time, large_memory) = (workloads.measure(*size) for size in sizes)
        growth = f"{large_time / time:.1f}x"
        rows.append([name, duration(time), growth, megabytes(memory), megabytes(large_memory)])
    columns = ["Work", "Time", "Time at ten times", "Memory", "Memory at ten times"]
    return Section(
        f"Each size runs once, in a process of its own, under a {bench.ours} key. Memory is the "
        "process's peak, libraries included. Sampling is over fixed logits of width 50,000, "
        "without a model.",
        [Table("Ten times the work", columns, rows)],
    )
