"""Reading a tag back."""

from dlmark.bench.context import LONG, Arm, Bench
from dlmark.bench.edits import EDITS
from dlmark.bench.results import Cell, Section, Table, share
from dlmark.detection.detector import detect
from dlmark.schemes.tables import MOST_TAGS

_TAGS = (0, MOST_TAGS // 3, 2 * MOST_TAGS // 3, MOST_TAGS - 1)


def run(bench: Bench) -> Section:
    arm = Arm(bench.ours, {"tags": MOST_TAGS}, {"length": LONG})
    each = max(1, bench.count // len(_TAGS))
    outputs = [
        (tag, text)
        for number, tag in enumerate(_TAGS)
        for text in bench.texts(arm.using(tag=tag), each, bench.data.prompts[number * each :])
    ]
    rows: list[list[Cell]] = []
    for edit in ("untouched", "10% mixed"):
        rng = bench.rng(edit)
        results = detect(
            [EDITS[edit](text, rng, bench.data.words) for _, text in outputs], bench.key_of(arm)
        )
        read = [(tag, result.tag) for (tag, _), result in zip(outputs, results, strict=True)]
        wrong = sum(named not in (None, tag) for tag, named in read)
        rows.append(
            [
                edit,
                len(read),
                share(result.watermarked for result in results),
                share(tag == named for tag, named in read),
                wrong,
            ]
        )
    return Section(
        f"{bench.ours} outputs of {LONG} tokens under a key for {MOST_TAGS:,} tags, in equal "
        f"parts with the tags {_TAGS}.",
        [
            Table(
                "Tags",
                ["Edit", "Texts", "Found at 1e-3", "Right tag named", "Wrong tags named"],
                rows,
            )
        ],
    )
