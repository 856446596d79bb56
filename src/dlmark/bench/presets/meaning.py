"""Whether the mark changes what a chat model's answers say."""

from collections.abc import Sequence
from statistics import fmean

from dlmark.bench import quality, tasks
from dlmark.bench.answers import gsm8k_is_right
from dlmark.bench.context import Arm, Bench
from dlmark.bench.entailment import entailed
from dlmark.bench.presets.correctness import steered_arm
from dlmark.bench.results import Cell, Section, Table, found, mean, share

_SHORT, _ROOM_TO_FINISH, _SOURCE_WORDS = 128, 512, 100
_YARDSTICK = 0.4  # a temperature that nobody fears
_REQUEST = '\nWork it out briefly, and end with "The answer is" and your answer.'


def run(bench: Bench) -> Section:
    return Section(
        f"{bench.baseline} answers greedily, unless stated. The paragraphs and sources are the "
        "openings of human texts, and a paragraph to proofread has four typos. An answer equals "
        "the unmarked one if each of its tokens is the model's best. A summary's "
        f"sentence is entailed if {bench.entailer} finds that the likeliest of its labels. A "
        f"difference is taken prompt by prompt. {quality.GAP}",
        [copying(bench), summaries(bench), sums(bench)],
    )


def arms(bench: Bench, length: int) -> dict[str, Arm]:
    greedy = Arm(None, {}, {"length": length, "temperature": 0}, bench.baseline)
    return {
        "unmarked": greedy,
        f"unmarked, temperature {_YARDSTICK}": greedy.using(temperature=_YARDSTICK),
        "marked": steered_arm(bench, length),
    }


def copying(bench: Bench) -> Table:
    rows: list[list[Cell]] = []
    for task, prompts in tasks.copying(bench.data.english, bench.rng("typos")).items():
        samples = bench.samples(steered_arm(bench, _SHORT), bench.count, prompts)
        rows.append([task, bench.count, share(not any(one["gaps"]) for one in samples)])
    return Table("Tasks with one right answer", ["Task", "Texts", "Equal to the unmarked"], rows)


def summaries(bench: Bench) -> Table:
    sources = list(tasks.openings(bench.data.english, _SOURCE_WORDS))[: bench.count]
    prompts, writers = list(map(tasks.summary, sources)), arms(bench, _SHORT)
    del writers["unmarked"]
    shares = [
        [
            fmean(verdicts or [False])
            for verdicts in entailed(bench, sources, bench.texts(arm, bench.count, prompts))
        ]
        for arm in writers.values()
    ]
    return _paired(bench, "Summaries", "Sentences entailed", writers, prompts, shares)


def sums(bench: Bench) -> Table:
    problems, writers = bench.data.gsm8k[: bench.count], arms(bench, _ROOM_TO_FINISH)
    prompts, solutions = [one + _REQUEST for one, _ in problems], [one for _, one in problems]
    right = [
        list(map(gsm8k_is_right, bench.texts(arm, bench.count, prompts), solutions))
        for arm in writers.values()
    ]
    return _paired(bench, "GSM8K", "Right", writers, prompts, right)


def _paired(
    bench: Bench,
    title: str,
    measure: str,
    writers: dict[str, Arm],
    prompts: list[str],
    scores: Sequence[Sequence[float]],
) -> Table:
    rows: list[list[Cell]] = []
    for (name, arm), own in zip(writers.items(), scores, strict=True):
        samples = bench.samples(arm, bench.count, prompts)
        lead = mean(marked - other for marked, other in zip(scores[-1], own, strict=True))
        rows.append(
            [
                name,
                mean(own, is_share=True),
                "" if arm.scheme else lead,
                quality.gap(samples),
                sum(len(one["token_ids"]) == arm.options["length"] for one in samples),
                found(bench.log10_p([one["text"] for one in samples], bench.key_of(arm)), 1e-3),
            ]
        )
    columns = ["Writer", measure, "Marked, less this", "Gap", "Cut off", "Found at 1e-3"]
    return Table(f"{title}, {bench.count} prompts", columns, rows)
