"""Whether steering breaks programs, on a real chat model that writes left to right."""

from dlmark.bench import programs
from dlmark.bench.context import Arm, Bench
from dlmark.bench.results import Cell, Section, Table, mean, share

_LENGTH = 256


def steered_arm(bench: Bench, length: int) -> Arm:
    """Greedy, on the baseline. An older key is told to steer."""
    told = {} if bench.key(model=bench.baseline).engine.policy else {"policy": "steer"}
    return Arm(bench.ours, {}, {"length": length, "temperature": 0, **told}, bench.baseline)


def run(bench: Bench) -> Section:
    if bench.run_model_code:
        programs.check_limits()
    tasks, steered = programs.TASKS[: bench.count], steered_arm(bench, _LENGTH)
    arms = {
        "no mark": Arm(None, {}, {"length": _LENGTH, "temperature": 0}, bench.baseline),
        "steered": steered,
        "steered, --no-guard": steered.using(guard=False),
    }
    rows: list[list[Cell]] = []
    for name, arm in arms.items():
        samples = bench.samples(arm, len(tasks), [task.prompt for task in tasks])
        correct = share(
            (task.is_solved_by if bench.run_model_code else programs.is_valid_python)(one["text"])
            for task, one in zip(tasks, samples, strict=True)
        )
        pushed = mean(sample["pushed"] or 0 for sample in samples).value
        rows.append([name, len(tasks), correct, f"{pushed:.1f}"])
    test = (
        f"passes the task's test, within {programs.SECONDS} s and {programs.MEGABYTES} MB"
        if bench.run_model_code
        else "parses; --run-model-code runs it against the task's test"
    )
    title = "Programs" if bench.run_model_code else "Programs, syntax alone"
    return Section(
        f"{bench.baseline}, greedy, steered under a {bench.ours} key. A program is correct if its "
        f"first block of code {test}.",
        [Table(title, ["Marking", "Texts", "Correct", "Commits pushed"], rows)],
    )
