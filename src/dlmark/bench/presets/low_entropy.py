"""Samplers with little randomness, and what a target p-value does for them."""

from typing import Any

from dlmark.bench import quality
from dlmark.bench.context import Arm, Bench
from dlmark.bench.results import Cell, Plot, Section, Table, found, mean

TARGET = 1e-4
DIFFUSION = {
    "length": 128,
    "steps": 64,
    "block_length": 8,
    "temperature": 0.5,
    "remasking": "random",
}
LEFT_TO_RIGHT = {"length": 200, "temperature": 0.3}


def run(bench: Bench) -> Section:
    blocks: list[Table | Plot] = []
    for model, options in ((None, DIFFUSION), (bench.baseline, LEFT_TO_RIGHT)):
        plain, pair = Arm(None, {}, options, model), Arm("pair", {}, options, model)
        arms = {
            "no mark": (plain, bench.count),
            "pair with a target": (pair.using(target_p=TARGET), bench.count),
            "pair": (pair, bench.side_count),
        }
        if model is None:
            arms["gumbel"] = (Arm("gumbel", {}, options), bench.side_count)
            arms |= {
                f"redgreen, delta {delta:g}": (
                    Arm("redgreen", {"delta": delta}, options),
                    bench.side_count,
                )
                for delta in (1.0, 2.0, 3.0)
            }
        rows, points = _compare(bench, arms, plain)
        columns = [
            "Scheme",
            *quality.COLUMNS,
            "Log perplexity over no mark",
            "Tokens pushed",
            "Found at 1e-4",
        ]
        title = f"{model or bench.model_name}, " + ", ".join(
            f"{name} {value}" for name, value in options.items()
        )
        blocks += [
            Table(title, columns, rows),
            Plot(
                "Detection against perplexity",
                "log perplexity over no mark",
                "found at 1e-4",
                points,
            ),
        ]
    return Section(
        f"The target is {TARGET:g}. The rise in log perplexity is taken prompt by prompt, against "
        f"the unmarked output. {quality.METHOD}",
        blocks,
    )


def _compare(
    bench: Bench, arms: dict[str, tuple[Arm, int]], plain: Arm
) -> tuple[list[list[Cell]], dict[str, list[tuple[Any, Any]]]]:
    unmarked = quality.log_perplexities(bench, bench.texts(plain, bench.count))
    rows: list[list[Cell]] = []
    points: dict[str, list[tuple[Any, Any]]] = {}
    for name, (arm, count) in arms.items():
        samples = bench.samples(arm, count)
        texts = [sample["text"] for sample in samples]
        losses = zip(quality.log_perplexities(bench, texts), unmarked, strict=False)
        rise = mean(loss - base for loss, base in losses if loss is not None and base is not None)
        detected = found(bench.log10_p(texts, bench.key_of(arm)), TARGET)
        pushed = f"{mean(sample['pushed'] or 0 for sample in samples).value:.1f}"
        rows.append(
            [
                name,
                *quality.cells(bench, arm, count),
                rise if arm.scheme else "",
                pushed if "target_p" in arm.options else "",
                detected,
            ]
        )
        points.setdefault(name.split(",")[0], []).append((rise, detected))
    return rows, points
