"""Steering under greedy decoding at a real model's sharpness, beside ETH's scheme."""

from dlmark.bench import comparison, quality
from dlmark.bench.context import Arm, Bench
from dlmark.bench.results import Cell, Section, Table

GREEDY = {"length": 192, "temperature": 0, "sharpen": 3}


def run(bench: Bench) -> Section:
    few, targets = max(1, bench.count // 3), "target_p=1e-4,1e-8"
    choices = [bench.ours, f"pair:{targets}", f"pair:streams=1:{targets}", f"eth:count={few}"]
    runs = comparison.measure(bench, comparison.field_of(bench, choices, Arm(None, {}, GREEDY)))
    rows: list[list[Cell]] = [
        [run.entry.name, few, *quality.rises(bench, bench.second_judge, run.texts[:few], run.plain)]
        for run in runs
    ]
    columns = ["Scheme", "Texts", "Rise in log perplexity", "Raw rise"]
    second = Table(f"The same by {bench.second_judge}", columns, rows)
    return Section(comparison.METHOD, [*comparison.in_brief(bench, runs), second])
