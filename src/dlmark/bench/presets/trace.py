"""`dlmark trace` among a million logged answers: what it names, how fast, and at what cost."""

import io
import re
import statistics
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import cycle, islice
from pathlib import Path

from dlmark.bench import rewriting
from dlmark.bench.context import Arm, Bench
from dlmark.bench.crowd import Crowd
from dlmark.bench.edits import EDITS
from dlmark.bench.office import as_docx, as_pdf
from dlmark.bench.results import Cell, Section, Table, share
from dlmark.bench.timing import CPU, duration, in_turns, megabytes, seconds
from dlmark.core.arrays import Rng
from dlmark.decoding.serving import Treatment
from dlmark.documents import Document, read_stream
from dlmark.generation.answer_log import AnswerLog, Entry
from dlmark.generation.generate import generate
from dlmark.key import Key
from dlmark.marking.policy import Marking
from dlmark.models.base import Model
from dlmark.trace.index import Index
from dlmark.trace.result import Trace
from dlmark.trace.secrets import Secret
from dlmark.trace.tracing import trace

_CROWD_FOR_EACH_TEXT = 10_000  # so a million by default
_LENGTH, _EXCERPT, _LOGGED_TOKENS = 256, 40, 400
_TIMED, _BATCH, _TIMED_TOKENS = 30, 16, 16


@dataclass(frozen=True)
class Material:
    prompts: Sequence[str]
    answers: Sequence[str]  # the model's, which are logged
    reworded: dict[int, str]  # by the answer's number
    human: Sequence[str]
    other: Sequence[str]  # texts for the crowd to be made of, beside the answers


def run(bench: Bench) -> Section:
    pairs = bench.data.finance
    prompts = ([question for question, _ in pairs] or bench.data.prompts)[: 2 * bench.count]
    arm = Arm(bench.ours, options={"length": bench.sampling.get("length", _LENGTH)})
    answers = bench.texts(arm, len(prompts), prompts)
    reworded = rewriting.rewritten(bench, answers[: 2 * bench.side_count], bench.rewriter)
    english = bench.data.english
    human = [answer for _, answer in pairs[: len(prompts)]] or english[::2][: len(prompts)]
    unseen = {
        text for name, texts in bench.data.human.items() if "finance" in name for text in texts
    }
    other = [text for text in english if text not in unseen and text not in human]
    material = Material(list(map(str, prompts)), answers, dict(enumerate(reworded)), human, other)

    total, key = _CROWD_FOR_EACH_TEXT * bench.count, bench.key()
    with tempfile.TemporaryDirectory(dir=bench.out) as scratch:
        tables = among_a_crowd(material, total, key, Path(scratch), bench.rng("trace"))
        writing = time_of_writing(bench.model(), material.prompts)
        cost = cost_of_logging(material, key, Path(scratch), writing)
    return Section(
        f"The log holds {len(answers)} answers of {bench.model_name}, spread evenly among "
        f"{total:,} lines. The others come from a chain that follows each word as it is followed "
        "in news articles and in those answers, so every pair of words in a real answer is in "
        "many others too. They are as long as the real ones. Traced means that the right answer "
        f"is named. {bench.rewriter} rewords. Times are CPU time with the index in memory, and a "
        "look-up includes opening it and checking the logs for news.",
        [*tables, cost],
    )


def among_a_crowd(material: Material, total: int, key: Key, folder: Path, rng: Rng) -> list[Table]:
    crowd = Crowd([*material.other, *material.answers], material.answers, Secret.of(key))
    sizes, indexes, builds = (total // 10, total), [], []
    for size in sizes:
        _write(log := folder / f"{size}.jsonl", material, crowd.lines, size, key, rng)
        indexes.append(index := Index(log, [Secret.of(key)]))
        builds.append(seconds(partial(index.run, index.update), CPU))
    rounds = in_turns([partial(_look_up_time, index, material) for index in indexes], 3)
    times = [statistics.median(own) for own in zip(*rounds, strict=True)]
    rows: list[list[Cell]] = [
        [
            size,
            *(megabytes(path.stat().st_size) for path in (index.log, index.path)),
            *map(duration, (build, time)),
            f"{time / times[0]:.2f}x",
        ]
        for size, index, build, time in zip(sizes, indexes, builds, times, strict=True)
    ]
    columns = ["Answers", "Log", "Index", "Building it", "Tracing a whole answer", "Ratio"]
    found = list(findings(material, partial(look_up, indexes[-1]), rng))
    return [
        Table(f"Among {total:,} answers", ["Text", "Measure", "Texts", "Share"], found),
        Table("Size and speed", columns, rows),
    ]


def look_up(index: Index, text: str) -> Trace:
    def work() -> Trace:
        index.update()
        return trace(text, index)

    return index.run(work)


def findings(material: Material, traced: Callable[[str], Trace], rng: Rng) -> Iterator[list[Cell]]:
    def row(text: str, measure: str, outcomes: Sequence[bool]) -> list[Cell]:
        return [text, measure, f"{sum(outcomes)} of {len(outcomes)}", share(outcomes)]

    def excerpt(number: int) -> str:
        words = material.answers[number].split()
        start = rng.integers(len(words) - _EXCERPT + 1)
        return " ".join(words[start : start + _EXCERPT])

    numbers = range(len(material.answers))
    long = [number for number in numbers if len(material.answers[number].split()) >= _EXCERPT]
    readers: dict[str, Callable[[str], str]] = {"": str, ", DOCX": _from_docx, ", PDF": _from_pdf}
    for name, read in readers.items():
        found = {number: traced(read(excerpt(number))) for number in long}
        title = f"{_EXCERPT} words{name}"
        yield row(title, "traced", [number in _named(one) for number, one in found.items()])
        yield row(title, "verbatim", [one.verbatim for one in found.values()])

    pool = " ".join(material.other[:200] or material.answers).split()
    changed = {number: _with_one_change(material.answers[number], rng) for number in long}
    found = {number: traced(text) for number, (text, _) in changed.items()}
    yield row("One word changed", "verbatim", [one.verbatim for one in found.values()])
    is_named = [
        [remark.start <= changed[number][1] < remark.end for remark in one.changes] == [True]
        for number, one in found.items()
    ]
    yield row("One word changed", "its sentence is named, and no other", is_named)

    sizes = [min(len(long), 2 + number % 4) for number in range(len(long) if len(long) > 1 else 0)]
    chosen = [rng.choice(long, size, replace=False).tolist() for size in sizes]
    collages = [(set(some), traced(" ".join(map(excerpt, some)))) for some in chosen]
    title = f"Collage of 2 to 5, of {_EXCERPT} words each"
    yield row(title, "every source is named", [some <= _named(one) for some, one in collages])
    yield row(title, "another is named", [not _named(one) <= some for some, one in collages])
    yield row(title, "verbatim", [one.verbatim for _, one in collages])

    edited = [traced(EDITS["30% replaced"](text, rng, pool)) for text in material.answers]
    yield row("30% replaced", "traced", [n in _named(one) for n, one in enumerate(edited)])

    found = {number: traced(text) for number, text in material.reworded.items()}
    firsts = {n: [one.id for one in (*own.answers, *own.resembles)][:1] for n, own in found.items()}
    yield row("Reworded", "the right source first", [[str(n)] == one for n, one in firsts.items()])
    yield row("Reworded", "traced, by words it kept", [n in _named(x) for n, x in found.items()])

    human = list(map(traced, material.human))
    yield row("Human answers", "traced", [bool(one.answers) for one in human])
    yield row("Human answers", "resemble an answer", [bool(one.resembles) for one in human])


def _write(
    log: Path,
    material: Material,
    lines: Callable[[int, Rng], Iterator[bytes]],
    total: int,
    key: Key,
    rng: Rng,
) -> None:
    count, real = len(material.answers), AnswerLog(log)
    others = lines(total - count, rng)
    for number, (prompt, answer) in enumerate(zip(material.prompts, material.answers, strict=True)):
        entry = Entry(str(number), 0, "real", Treatment(key, None), None, partial(str, prompt))
        real.record(entry, answer, 0, False, "stop")
        with log.open("ab") as file:
            file.writelines(others if number == count - 1 else islice(others, total // count - 1))


def _named(found: Trace) -> set[int]:
    """One of the crowd is -1."""
    return {int(one.id) if one.caller == "real" else -1 for one in found.answers}


def _read_back(name: str, write: Callable[[str], bytes], text: str) -> str:
    [item] = read_stream(io.BytesIO(write(text)), name)
    return item.text if isinstance(item, Document) else ""


_from_docx, _from_pdf = partial(_read_back, "a.docx", as_docx), partial(_read_back, "a.pdf", as_pdf)


def _with_one_change(text: str, rng: Rng) -> tuple[str, int]:
    """And where it is."""
    words = list(re.finditer(r"\w+", text))
    word = words[rng.integers(len(words))]
    return f"{text[: word.start()]}otherwise{text[word.end() :]}", word.start()


def _look_up_time(index: Index, material: Material) -> float:
    texts = material.answers[:_TIMED]
    return statistics.mean(seconds(partial(look_up, index, text), CPU) for text in texts)


def time_of_writing(model: Model, prompts: Sequence[str]) -> float:
    """For one answer in a batch, without the reading of its prompt."""
    batch = list(islice(cycle(prompts), _BATCH))
    write = partial(generate, model, batch, ban_end=True, batch_size=_BATCH)
    _, short, long = (seconds(partial(write, length=n), CPU) for n in (1, 1, 1 + _TIMED_TOKENS))
    return (long - short) / (_BATCH * _TIMED_TOKENS) * _LOGGED_TOKENS


def cost_of_logging(material: Material, key: Key, folder: Path, writing: float) -> Table:
    """`writing` is the time that the model takes for such an answer."""
    assert key.vocabulary
    tokenizer, log = key.vocabulary.tokenizer, AnswerLog(path := folder / "cost.jsonl")
    ids = tokenizer.encode("\n\n".join(material.answers), add_special_tokens=False).ids
    starts = range(0, max(1, len(ids) - _LOGGED_TOKENS + 1), _LOGGED_TOKENS)
    texts = [tokenizer.decode(ids[start : start + _LOGGED_TOKENS]) for start in starts]
    treatment, times = Treatment(key, Marking().plan(key)), []
    for text, prompt in zip(texts, cycle(material.prompts)):
        entry = Entry(f"chatcmpl-{0:024}", 0, "a-customer", treatment, "ann", partial(str, prompt))
        times.append(seconds(partial(log.record, entry, text, _LOGGED_TOKENS, True, "length"), CPU))
    sizes, time = list(map(len, path.read_bytes().splitlines(True))), statistics.median(times)
    columns = ["Mean bytes", "Most bytes", "Time", f"Share of writing it in a batch of {_BATCH}"]
    row: list[Cell] = [round(statistics.mean(sizes)), max(sizes), duration(time)]
    return Table(f"Logging {_LOGGED_TOKENS} tokens", columns, [[*row, f"{time / writing:.3%}"]])
