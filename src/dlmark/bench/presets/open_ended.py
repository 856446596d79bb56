"""The paper's open-ended experiment: quality and detection, the scores, and the threshold."""

import numpy as np

from dlmark.bench import quality
from dlmark.bench.context import Arm, Bench
from dlmark.bench.results import Plot, Section, Table, found, share
from dlmark.detection.detector import detect
from dlmark.marking.policy import Marking

_PAPER_THRESHOLD = 1.11
_PAPER = Table(
    "The paper's figures (LLaDA-8B, temperature 1, threshold 1.11), not measured here",
    ["Watermark", "Perplexity", "Detected"],
    [["no", "5.715", "11%"], ["yes", "5.070", "77%"]],
)


def arms(bench: Bench) -> dict[str, tuple[Arm, int]]:
    ours = bench.ours if Marking().plan(bench.key()).exact else f"{bench.ours} (not exact)"
    return {
        "no mark": (Arm(None), bench.count),
        ours: (Arm(bench.ours), bench.count),
        "gumbel": (Arm("gumbel"), bench.count),
        "gumbel, every step (not exact)": (Arm("gumbel", {"every_step": True}), bench.side_count),
        "redgreen (not exact)": (Arm("redgreen"), bench.side_count),
        **{name: (Arm(name), bench.count) for name in bench.schemes},
    }


def run(bench: Bench) -> Section:
    rows, scores = [], {}
    for name, (arm, count) in arms(bench).items():
        key = bench.key_of(arm) if arm.scheme else bench.key("gumbel")
        detections = detect(bench.texts(arm, count), key)
        if key.scheme == "gumbel":
            scores[name] = np.array([result.mean_score or 0 for result in detections])
        log10_ps = [result.log10_p for result in detections]
        evidence = f"{np.median(log10_ps):.1f}"
        rows.append([name, *quality.cells(bench, arm, count), found(log10_ps, 1e-3), evidence])

    edges = np.linspace(0.9, max(values.max() for values in scores.values()) + 0.1, 40)
    centres = ((edges[1:] + edges[:-1]) / 2).tolist()
    histograms = {
        name: list(
            zip(centres, (np.histogram(values, edges)[0] / len(values)).tolist(), strict=True)
        )
        for name, values in scores.items()
    }
    sweep = {
        name: [(float(tau), share(values > tau)) for tau in edges[::2]]
        for name, values in scores.items()
    }
    thresholds = (_PAPER_THRESHOLD, 1.3, 1.4, 1.5)
    return Section(
        "Outputs for real prompts. The unmarked ones are read with the gumbel key. "
        f"{quality.METHOD}",
        [
            Table(
                "Quality and detection",
                ["Scheme", *quality.COLUMNS, "Found at 1e-3", "Median log10 p"],
                rows,
            ),
            Plot(
                "The paper's score, at the best offset",
                "mean score",
                "share of texts",
                histograms,
                style="steps",
            ),
            Plot("One threshold for all texts", "threshold", "above the threshold", sweep),
            Table(
                "Texts whose mean score is above a threshold",
                ["Scheme", *map(str, thresholds)],
                [
                    [name, *(share(values > tau) for tau in thresholds)]
                    for name, values in scores.items()
                ],
            ),
            _PAPER,
        ],
    )
