"""Evidence against the gap, for the default key, ETH's scheme and plain sampling."""

from dlmark.bench import comparison, quality
from dlmark.bench.context import Arm, Bench
from dlmark.bench.presets.steady import SHORT, marked_arm, plain_arm, prompts_of
from dlmark.bench.results import Cell, Panels, Plot, Section, Table, median, share
from dlmark.detection.detector import judge

_STRENGTHS, _DELTAS, _TEMPERATURES = (0.5, 1, 1.5, 2), (2, 3.2, 4.5, 6), (0.4, 0.7)
_GAP = "cost: the gap, in log probability"


def run(bench: Bench) -> Section:
    evidence = Plot(f"Evidence in {SHORT} tokens", _GAP, "median of -log10 p", {})
    found = Plot("Answers in which the mark is found", _GAP, "found at p ≤ 0.001", {})
    rows: list[list[Cell]] = []
    for (writer, setting), arms in _writers(bench).items():
        label = f"{writer} ({setting} {', '.join(map(str, arms))})"
        for value, arm in arms.items():
            samples = bench.samples(arm, bench.count, prompts_of(bench))
            results = judge([sample["text"] for sample in samples], bench.key_of(arm))
            gap, digits = quality.gap(samples), median(abs(one.log10_p) for one in results)
            hits = share(one.watermarked for one in results)
            evidence.series.setdefault(label, []).append((gap, digits))
            found.series.setdefault(label, []).append((gap, hits))
            rare = quality.under_a_tenth(samples)
            rows.append([writer, f"{setting} {value}", gap, rare, digits, hits])
    columns = ["Writer", "Setting", "Gap", "Tokens under a tenth of the best"]
    columns += ["Median of -log10 p", "Found at 1e-3"]
    return Section(
        f"Each writer answers the prompts of `steady` in up to {SHORT} tokens, greedily unless it "
        f"names a temperature. {quality.GAP}",
        [
            Panels("Evidence against the gap", [evidence, found]),
            Table(f"{bench.count} answers each", columns, rows),
        ],
    )


def _writers(bench: Bench) -> dict[tuple[str, str], dict[float, Arm]]:
    default, plain = marked_arm(bench), plain_arm(bench)
    rivals = comparison.field_of(bench, [f"eth:delta={delta}" for delta in _DELTAS], plain)
    return {
        ("dlmark, greedy", "strength"): {
            one: default if one == 1 else default.using(strength=one) for one in _STRENGTHS
        },
        ("ETH's scheme, greedy", "delta"): {
            delta: entry.arm for delta, entry in zip(_DELTAS, rivals, strict=True)
        },
        ("Sampling with dlmark's exact policy", "temperature"): {
            one: marked_arm(bench, one).using(policy="exact") for one in _TEMPERATURES
        },
        ("Plain sampling, unmarked", "temperature"): {
            one: plain_arm(bench, one) for one in _TEMPERATURES
        },
    }
