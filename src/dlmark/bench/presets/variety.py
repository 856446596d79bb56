"""How much the outputs for one prompt differ under one key."""

from itertools import combinations

from dlmark.bench.context import Arm, Bench
from dlmark.bench.quality import triples
from dlmark.bench.results import Cell, Section, Table, mean

_LENGTH, _OPENING = 32, 8
_ARMS = {
    "no mark": Arm(None),
    "gumbel": Arm("gumbel"),
}


def run(bench: Bench) -> Section:
    count = max(2, bench.side_count)
    prompts = [bench.data.prompts[1]] * count
    rows: list[list[Cell]] = []
    for name, arm in (_ARMS | {bench.ours: Arm(bench.ours)}).items():
        samples = bench.samples(arm.using(length=_LENGTH), count, prompts)
        outputs = [tuple(sample["token_ids"]) for sample in samples]
        sets = [set(triples(sample["text"])) for sample in samples]
        shared = mean(
            len(one & other) / max(1, len(one | other)) for one, other in combinations(sets, 2)
        )
        rows.append(
            [
                name,
                len(set(outputs)),
                len({ids[:_OPENING] for ids in outputs}),
                f"{shared.value:.1%}",
            ]
        )
    return Section(
        f"{count} outputs of {_LENGTH} tokens for one prompt. Shared triples is the mean, over all "
        "pairs of outputs, of the word triples in both over those in either.",
        [
            Table(
                "Variety",
                [
                    "Scheme",
                    "Distinct outputs",
                    f"Distinct first {_OPENING} tokens",
                    "Shared triples",
                ],
                rows,
            )
        ],
    )
