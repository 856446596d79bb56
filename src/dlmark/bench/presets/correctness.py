"""Whether steering breaks answers, on a real chat model that writes left to right."""

from collections.abc import Callable, Sequence
from typing import Any

from dlmark.bench import programs, quality
from dlmark.bench.answers import gsm8k_is_right
from dlmark.bench.context import Arm, Bench
from dlmark.bench.results import Cell, Section, Table, found, mean, share
from dlmark.bench.rivals import Eth

_TARGET = 1e-4
_REQUEST = '\nWork it out briefly, and end with "The answer is" and your answer.'


def steered_arm(bench: Bench, **options: Any) -> Arm:
    """Greedy, on the baseline. A key that holds no policy is given a target."""
    target = {} if bench.key(model=bench.baseline).engine.policy else {"target_p": _TARGET}
    return Arm(bench.ours, {}, {**options, "temperature": 0, **target}, bench.baseline)


def run(bench: Bench) -> Section:
    if bench.run_model_code:
        programs.check_limits()
    problems, tasks = bench.data.gsm8k[: 2 * bench.side_count], programs.TASKS[: bench.count]
    sums = _answers(
        bench,
        "GSM8K",
        [question + _REQUEST for question, _ in problems],
        160,
        lambda number, text: gsm8k_is_right(text, problems[number][1]),
    )
    code = _answers(
        bench,
        "programs" if bench.run_model_code else "programs, syntax alone",
        [task.prompt for task in tasks],
        96,
        lambda number, text: (
            tasks[number].is_solved_by(text)
            if bench.run_model_code
            else programs.is_valid_python(text)
        ),
        unguarded=True,
    )
    columns = ["Task", "Marking", "Texts", "Correct", "Commits pushed", "Found at 1e-3"]
    test = (
        f"passes the task's test, within {programs.SECONDS} s and {programs.MEGABYTES} MB"
        if bench.run_model_code
        else "parses; --run-model-code runs it against the task's test"
    )
    return Section(
        f"{bench.baseline}, greedy unless stated, steered under a {bench.ours} key (an older key "
        f"to {_TARGET:g}). A program is correct if its first block of code {test}. The rise "
        "leaves out repeated trigrams.",
        [Table("Answers", columns, [*sums, *code]), _prose(bench)],
    )


def _answers(
    bench: Bench,
    task: str,
    prompts: Sequence[str],
    length: int,
    is_right: Callable[[int, str], bool],
    unguarded: bool = False,
) -> list[list[Cell]]:
    options = {"length": length, "temperature": 0}
    steered = steered_arm(bench, length=length)
    arms = {"no mark": Arm(None, {}, options, bench.baseline), "steered": steered}
    if unguarded:
        arms["steered, --no-guard"] = steered.using(guard=False)
    rows: list[list[Cell]] = []
    for name, arm in arms.items():
        samples = bench.samples(arm, len(prompts), prompts)
        texts = [sample["text"] for sample in samples]
        correct = share(is_right(*answer) for answer in enumerate(texts))
        pushed = f"{mean(sample['pushed'] or 0 for sample in samples).value:.1f}"
        detected = found(bench.log10_p(texts, bench.key_of(arm)), 1e-3)
        rows.append([task, name, len(texts), correct, pushed, detected])
    return rows


def _prose(bench: Bench) -> Table:
    greedy, count = {"length": 128, "temperature": 0}, bench.side_count
    plain = bench.texts(Arm(None, {}, greedy, bench.baseline), count)
    arms = {
        "steered": steered_arm(bench, **greedy),
        "ETH, delta 4": Arm(Eth.name, {}, greedy, bench.baseline),
        "exact pair, temperature 1": Arm("pair", {}, {**greedy, "temperature": 1}, bench.baseline),
    }
    rows: list[list[Cell]] = []
    for name, arm in arms.items():
        texts = bench.texts(arm, count)
        detected = found(bench.log10_p(texts, bench.key_of(arm)), 1e-3)
        rows.append([name, count, detected, quality.rises(bench, bench.judge, texts, plain)[0]])
    columns = ["Marking", "Texts", "Found at 1e-3", "Rise in log perplexity"]
    return Table("Open-ended answers of up to 128 tokens", columns, rows)
