"""Finding marked passages inside human text."""

from collections.abc import Iterator
from itertools import cycle

from dlmark.bench.context import LONG, Arm, Bench
from dlmark.bench.results import Cell, Section, Table, mean, share
from dlmark.bench.windows import text_windows
from dlmark.detection.detector import detect
from dlmark.key import Key

_HUMAN_TOKENS = 5000


def run(bench: Bench) -> Section:
    hosts = cycle(text_windows(bench, _HUMAN_TOKENS))
    long = Arm(bench.ours, options={"length": LONG})
    cases = {
        f"{bench.ours}, one passage of {LONG} tokens": (long, 1),
        f"{bench.ours}, three passages of {LONG} tokens": (long, 3),
        "gumbel, one output of open-ended": (Arm("gumbel"), 1),
    }
    rows: list[list[Cell]] = []
    for name, (arm, each) in cases.items():
        texts, key = bench.texts(arm, bench.count), bench.key_of(arm)
        groups = [texts[first : first + each] for first in range(0, len(texts), each)]
        overlaps = [
            overlap
            for number, (group, host) in enumerate(zip(groups, hosts, strict=False))
            for overlap in _overlaps(bench, f"{name} {number}", group, host, key)
        ]
        rows.append(
            [
                name,
                len(overlaps),
                share(overlap > 0 for overlap in overlaps),
                share(overlap >= 0.8 for overlap in overlaps),
                mean(overlaps),
            ]
        )
    return Section(
        f"Outputs are put at random places in {_HUMAN_TOKENS:,} tokens of human text, and "
        "searched for at 1e-3. Overlap is the intersection over the union, in characters, with "
        "the best single span, and 0 for a miss.",
        [
            Table(
                "Passages",
                ["Case", "Passages", "Found", "Found with overlap 0.8", "Mean overlap"],
                rows,
            )
        ],
    )


def _overlaps(
    bench: Bench, purpose: str, passages: list[str], host: str, key: Key
) -> Iterator[float]:
    cuts = sorted(bench.rng(purpose).integers(len(host), size=len(passages)).tolist())
    document, truths, done = "", [], 0
    for cut, passage in zip(cuts, passages, strict=True):
        document += host[done:cut] + " "
        truths.append((len(document), len(document) + len(passage.strip())))
        document, done = document + passage.strip() + " ", cut
    spans = detect(document + host[done:], key, locate=True).spans or ()
    for start, end in truths:
        ratios = (
            (min(end, span.end) - max(start, span.start))
            / (max(end, span.end) - min(start, span.start))
            for span in spans
        )
        yield max([0.0, *ratios])
