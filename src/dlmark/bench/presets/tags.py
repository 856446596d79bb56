"""How much text it takes to read a tag back."""

from dlmark.bench import quality
from dlmark.bench.context import Arm, Bench
from dlmark.bench.presets import steady
from dlmark.bench.results import Cell, Section, Table, share
from dlmark.detection.detector import judge

_TAGS, _TAG, _LENGTH, _STRENGTHS = 1024, 682, 1000, (1, 2)


def run(bench: Bench) -> Section:
    length = bench.sampling.get("length", _LENGTH)
    return Section(
        f"Greedy outputs of up to {length:,} tokens under a {bench.ours} key for {_TAGS:,} tags, "
        "written as in the preset steady. A figure for a length is taken on the opening of each "
        f"answer that is so long. {quality.GAP}",
        [table(bench, strength, length) for strength in _STRENGTHS],
    )


def table(bench: Bench, strength: float, length: int) -> Table:
    options = steady.plain_arm(bench, length=length).options | {"tag": _TAG, "strength": strength}
    arm = Arm(bench.ours, {"tags": _TAGS}, options)
    samples = bench.samples(arm, bench.side_count, steady.prompts_of(bench))
    rows: list[list[Cell]] = []
    for tokens in (length * part // 5 for part in range(1, 6)):
        results = judge(steady.openings(bench, samples, tokens), bench.key_of(arm))
        found = share(result.watermarked for result in results)
        named = [result.tag for result in results]
        wrong = sum(tag not in (None, _TAG) for tag in named)
        rows.append([tokens, len(named), found, share(tag == _TAG for tag in named), wrong])
    columns = ["Tokens", "Answers", "Found at 1e-3", "Right tag named", "Wrong tags named"]
    return Table(f"Strength {strength:g}, at a gap of {quality.gap(samples)}", columns, rows)
