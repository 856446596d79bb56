"""The parts of the report. It holds counts and rates, and no prompt, answer or secret."""

import hashlib
import json
import math
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, datetime

from dlmark import __version__
from dlmark.bench import attacks, quality, stepping
from dlmark.bench.audit import kinds
from dlmark.bench.audit.subject import Answer, Audit
from dlmark.bench.comparison import EXCERPT, excerpts, median_need
from dlmark.bench.data import Data
from dlmark.bench.edits import EDITS, REFORMATS
from dlmark.bench.journal import Record
from dlmark.bench.results import Cell, Estimate, Plot, Section, Table, mean, mean_share, share
from dlmark.bench.timing import duration
from dlmark.bench.windows import text_windows
from dlmark.detection.result import Detection
from dlmark.errors import InputError
from dlmark.marking.policy import Marking

_LONG = 200  # tokens
_BANDS = ((0, 50), (50, 100), (100, _LONG), (_LONG, math.inf))
_OPENINGS = (25, 50, 75, 100, 150, 200, 300, 400, 600, 800)
_HUMAN_LENGTHS, _MOST_WINDOWS, _LOOSE_FPR = (_LONG, 2000), 2000, 0.01
_TIMED_SETTINGS = ("temperature", "top_k", "top_p", "sharpen", "block_length")
_LIMITS = (
    "A text is found if the detector flags it, and confirmed if the key's seal, which is hard to "
    "forge, passes alone. The figures hold for this key, model, settings and prompts. Forgery and "
    "the correctness of answers were not tested, and no finding says who wrote the whole of a text."
)


@dataclass
class _Report:
    audit: Audit
    answers: list[Answer]
    summary: list[list[Cell]] = field(default_factory=list)

    def headline(self, measure: str, result: Cell, count: int | None = None) -> None:
        """A line of the summary."""
        if result != "":
            behind = result.count if isinstance(result, Estimate) else count
            self.summary.append([measure, result, "" if behind is None else f"{behind:,}"])

    def rates(self, results: Sequence[Detection]) -> list[Cell]:
        """The number of texts, and the shares that are found and confirmed."""
        has_seal = any(answer.result.seal_log10_p is not None for answer in self.answers)
        confirmed = share(result.confirmed for result in results) if has_seal else "no seal"
        return [len(results), _found(results), confirmed]

    def grouped(self, title: str, groups: dict[str, list[Answer]]) -> Table:
        rows: list[list[Cell]] = [
            [name, *self.rates([answer.result for answer in group]), _mean_tokens(group)]
            for name, group in groups.items()
            if group
        ]
        columns = ["", "Answers", "Found", "Confirmed", "Mean tokens"]
        return Table(title, columns, rows)


def sections(audit: Audit) -> tuple[dict[str, Section], list[Answer]]:
    """By title, and the answers that they rest on."""
    # Whatever can be refused is refused before the slow work.
    chosen, human = attacks.chosen(audit.attacks), _human_windows(audit)
    audit.model(audit.judge)
    report = _Report(audit, audit.answers())
    parts = {
        "What was tested": _setup(audit),
        "Found by length": _by_length(report),
        "Found by kind of answer": _by_kind(report),
        "After edits": _after_edits(report, chosen),
        "False alarms": _false_alarms(report, human),
        "Cost": _cost(report),
    }
    table = Table(
        f"At a false-positive rate of {audit.fpr:g}", ["", "Result", "Texts"], report.summary
    )
    return {"Summary": Section(_LIMITS, [table]), **parts}, report.answers


def _found(results: Sequence[Detection]) -> Estimate:
    return share(result.watermarked for result in results)


def _mean_tokens(answers: Sequence[Answer]) -> int:
    return round(mean(len(answer.token_ids) for answer in answers).value)


def _setup(audit: Audit) -> Section:
    def listed(settings: dict[str, object]) -> str:
        return ", ".join(f"{name} {value}" for name, value in settings.items() if value is not None)

    def checksum(value: object) -> str:
        return f"SHA-256 {hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]}"

    key, model, system = audit.tested, audit.model(), audit.prompting.get("system")
    facts = {
        "Date": f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC, with dlmark {__version__}",
        "Key": f"{key.id}: {key.scheme}, {listed(asdict(key.settings))}",
        "Marking": listed(audit.marking) or "as the key says",
        "Model": ", ".join(filter(None, [audit.model_name, audit.revision, str(model.device)])),
        "Sampling": listed({**audit.sampling_used, "seed": audit.seed}),
        **({"System message": checksum(system)} if system else {}),
        **{
            f"Prompts: {name}": f"{min(audit.count, len(some))} of {len(some)}, {checksum(some)}"
            for name, some in audit.prompts.items()
        },
        "Human texts": f"{', '.join(audit.data.human)}; {checksum(audit.data.human)}",
    }
    return Section(
        "The model answered each prompt once with the key and once without. Every verdict is "
        "taken from the text alone, by the rule of dlmark detect. A checksum is the start of that "
        "of the texts as a JSON value.",
        [Table("Setup", ["", ""], list(facts.items()))],
    )


def _by_length(report: _Report) -> Section:
    audit, answers = report.audit, report.answers

    def verdicts(parts: Sequence[list[int]]) -> list[Detection]:
        return audit.verdicts(list(map(audit.model().decode, parts)))

    bands = {
        f"{low} to {high - 1} tokens" if high < math.inf else f"{low} tokens or more": [
            answer for answer in answers if low <= len(answer.token_ids) < high
        ]
        for low, high in _BANDS
    }
    outputs = [answer.token_ids for answer in answers]
    curves: dict[str, list[tuple[int, Cell]]] = {}
    for length in _OPENINGS:
        if openings := [ids[:length] for ids in outputs if len(ids) >= length]:
            rates = report.rates(verdicts(openings))[1:]
            for name, rate in zip(("found", "confirmed"), rates, strict=True):
                if isinstance(rate, Estimate):
                    curves.setdefault(name, []).append((length, rate))
    in_excerpts = mean_share(
        _found(verdicts(some)).value for some in map(excerpts, outputs) if some
    )

    long = [answer.result for answer in answers if len(answer.token_ids) >= _LONG]
    report.headline("All answers, found", _found([answer.result for answer in answers]))
    report.headline(f"Answers of {_LONG} tokens or more, found", _found(long))
    report.headline("The same, confirmed", report.rates(long)[2])
    report.headline(f"Excerpts of {EXCERPT} tokens, found when checked alone", in_excerpts)
    need = median_need(audit.model(), outputs, audit.tested, audit.fpr)
    report.headline("Tokens from which an answer is found, median", need, len(outputs))
    plot = Plot("In the first tokens of each answer that has so many", "tokens", "share", curves)
    return Section(
        "Evidence grows with length. Short answers carry too little of it under any watermark.",
        [report.grouped("Whole answers", bands), *([plot] if curves else [])],
    )


def _by_kind(report: _Report) -> Section:
    def table(title: str, names: Sequence[str], of: Callable[[Answer], str]) -> Table:
        groups = {name: [one for one in report.answers if of(one) == name] for name in names}
        return report.grouped(title, groups)

    return Section(
        f"Code, numbers and syntax have one right form, and so leave little room. {kinds.METHOD}",
        [
            table("By the form of the answer", kinds.KINDS, lambda answer: answer.kind),
            table("By the file of prompts", list(report.audit.prompts), lambda one: one.source),
        ],
    )


def _after_edits(report: _Report, chosen: dict[str, attacks.Attack]) -> Section:
    audit, answers = report.audit, report.answers
    texts = [answer.text for answer in answers]

    def row(name: str, versions: list[str], of: Sequence[Answer] = answers) -> list[Cell]:
        results = audit.verdicts(versions)
        long = [
            one for one, answer in zip(results, of, strict=True) if len(answer.token_ids) >= _LONG
        ]
        return [name, *report.rates(results), _found(long)]

    edits = {name: row(name, audit.edited(texts, name)) for name in EDITS}
    some = [
        answers[at] for at in audit.rng("attacked").permutation(len(answers))[: audit.side_count]
    ]
    by_models = {
        name: row(name, attack.apply(audit, [answer.text for answer in some]), some)
        for name, attack in chosen.items()
        if attack.takes_model
    }
    forms = [row(name, list(map(reformat, texts))) for name, reformat in REFORMATS.items()]

    report.headline("Found with 10% of the words edited", edits["10% mixed"][2])
    report.headline("Found with 30% of the words deleted", edits["30% deleted"][2])
    report.headline(
        "Found once a model has reworded it", by_models.get("rewritten", ["not tested"] * 3)[2]
    )
    columns = ["", "Answers", "Found", "Confirmed", f"Found, of {_LONG} tokens or more"]
    models = {
        "remasked": "30% of the words were written again by the model, without the key",
        "translated": f"{audit.translator} translated to German and back",
        "rewritten": f"{audit.rewriter} reworded about 80 words at a time",
    }
    return Section(
        "Words are deleted, replaced or inserted at random, and mixed edits are all three."
        + "".join(f" For {name}, {models[name]}." for name in by_models),
        [
            Table("Changed words", columns, [*edits.values(), *by_models.values()]),
            Table("Changed form", columns, forms),
        ],
    )


def _human_windows(audit: Audit) -> dict[str, list[str]]:
    windows = {}
    for name, texts in audit.data.human.items():
        part = replace(audit, data=Data(None, human={name: texts}))
        for length in _HUMAN_LENGTHS:
            try:
                windows[f"{name}, {length:,} tokens"] = text_windows(part, length)[:_MOST_WINDOWS]
            except InputError:
                break
    if not windows:
        raise InputError(f"the human texts hold fewer than {_HUMAN_LENGTHS[0]} tokens")
    return windows


def _false_alarms(report: _Report, human: dict[str, list[str]]) -> Section:
    audit, own = report.audit, "the model's unmarked answers"
    groups = human | {own: [answer.plain for answer in report.answers]}
    results = {
        name: audit.verdicts(groups[name]) for _, name in audit.stages("human text", [*groups])
    }
    rows: list[list[Cell]] = [
        [name, *report.rates(results[name]), _found(audit.verdicts(texts, _LOOSE_FPR))]
        for name, texts in groups.items()
    ]
    report.headline("Human texts flagged", _found([one for name in human for one in results[name]]))
    report.headline("Unmarked answers flagged", _found(results[own]))
    columns = ["", "Texts", f"Flagged at {audit.fpr:g}", "Confirmed", f"Flagged at {_LOOSE_FPR}"]
    return Section(
        "Texts that were written without the key are read under it. The human texts are cut into "
        "windows that do not overlap. A rate can be checked only on many more texts than its "
        f"inverse, so the last column repeats the test at {_LOOSE_FPR}.",
        [Table("Under this key", columns, rows)],
    )


def _cost(report: _Report) -> Section:
    audit, answers = report.audit, report.answers
    texts, plain = [answer.text for answer in answers], [answer.plain for answer in answers]
    rise, raw_rise = quality.rises(audit, audit.judge, texts, plain)
    changed = mean((one.pushed / len(one.token_ids) for one in answers if one.token_ids), True)
    both = list(zip(*(answer.samples for answer in answers), strict=True))
    gaps = list(map(quality.gap, both))
    # Sampled answers differ from the unmarked ones anyway.
    is_sampled = audit.sampling_used["temperature"] > 0
    differ = share(one.pushed if is_sampled else one.text != one.plain for one in answers)
    rows: list[list[Cell]] = [
        ["Answers that the mark changed", differ, ""],
        ["Gap", *gaps],
        ["Tokens under a tenth of the best", *map(quality.under_a_tenth, both)],
        ["Rise in log perplexity, loops aside", rise, ""],
        ["Rise in log perplexity, raw", raw_rise, ""],
        ["Tokens that steering chose", changed, ""],
        [
            "Word triples that repeat",
            *(mean(map(quality.repetition, t), True) for t in (texts, plain)),
        ],
        ["Words in an answer", *(mean(len(one.split()) for one in t) for t in (texts, plain))],
    ]
    times = [_time(audit, batch) for batch in dict.fromkeys((1, audit.batch_size))]
    report.headline("Answers that the mark changed", differ)
    report.headline("Gap", gaps[0])
    report.headline("Gap without the mark", gaps[1])
    report.headline("Rise in log perplexity, loops aside", rise)
    report.headline(f"Time of a step against unmarked, at batch {audit.batch_size}", times[-1][2])
    return Section(
        "A greedy answer is changed if it differs from the unmarked one, and a sampled one if "
        f"steering replaced a draw. {quality.GAP} "
        f"A rise is taken prompt by prompt against the unmarked answer, as the loss of "
        f"{audit.judge} on the answer alone; 0.1 is about 10% more perplexity. Loops flatter a "
        "text, so tokens that repeat an earlier trigram count only in the raw rise. Time is taken "
        f"over {stepping.STEPS} steps. {stepping.METHOD}",
        [
            Table("Quality", ["", "Marked", "Unmarked"], rows),
            Table("Time", ["Batch", "Unmarked step", "Marked", "Marked, raw"], times),
        ],
    )


def _time(audit: Audit, batch: int) -> list[Cell]:
    model = audit.model()
    sampling = {name: value for name, value in audit.sampling.items() if name in _TIMED_SETTINGS}

    def measure(_done: int) -> list[Record]:
        prompts = stepping.random_prompts(model, batch, 8)
        markings = [Marking(**audit.marking)]
        return [asdict(stepping.cost(model, prompts, audit.tested, markings, **sampling))]

    recipe = [audit.model_name, audit.identity, str(model.device), model.cached, batch]
    [cost] = audit.remembered("timing", [*recipe, sampling, audit.marking], 1, measure)
    return [batch, duration(cost["step"]), *(f"{cost[kind][0]:.3f}x" for kind in ("even", "raw"))]
