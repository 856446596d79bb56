"""The paper's baseline over its three settings."""

from typing import Any

from dlmark.bench import quality
from dlmark.bench.context import Arm, Bench
from dlmark.bench.results import Cell, Plot, Section, Table, found, mean
from dlmark.detection.detector import detect


def run(bench: Bench) -> Section:
    settings = bench.model().settings(**bench.sampling)
    steps = max(2, settings.steps or settings.length)
    grid: dict[str, list[dict[str, Any]]] = {
        "delta": [{"delta": delta} for delta in (0.0, 2.0, 4.0, 6.0, 8.0)],
        "gamma": [{"gamma": gamma} for gamma in (0.025, 0.5)],
        "steps": [{"steps": f"1-{steps // 2}"}, {"steps": f"{steps // 2 + 1}-{steps}"}],
    }
    rows: list[list[Cell]] = []
    samples: list[list[Cell]] = []
    points: dict[str, list[tuple[Any, Any]]] = {}
    for varied, changes in grid.items():
        for change in changes:
            arm = Arm("redgreen", change)
            key, texts = bench.key_of(arm), bench.texts(arm, bench.side_count)
            detections = detect(texts, key)
            labels = [f"{key.settings.delta:g}", f"{key.settings.gamma:g}", key.settings.steps]
            cells, z = (
                quality.cells(bench, arm, bench.side_count),
                mean(result.z or 0 for result in detections),
            )
            rows.append(
                [*labels, *cells, z, found((result.log10_p for result in detections), 1e-3)]
            )
            samples.append([*labels, f"{detections[0].z or 0:.1f}", texts[0]])
            points.setdefault(
                "delta 0 to 8" if varied == "delta" else f"{varied} {change[varied]}", []
            ).append((cells[1], z))
    labels = ["Delta", "Gamma", "Steps"]
    return Section(
        "One setting is changed at a time. Steps are counted over the whole run. z is taken at the "
        f"best of 512 offsets, so it is about 3 without a mark. {quality.METHOD}",
        [
            Table("Settings of redgreen", [*labels, *quality.COLUMNS, "z", "Found at 1e-3"], rows),
            Plot("What detection costs", "log perplexity", "z", points),
            Table("The output for the first prompt", [*labels, "z", "Text"], samples),
        ],
    )
