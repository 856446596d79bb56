"""The default key, with no marking option: what is found and confirmed, and at what cost."""

import textwrap
from collections.abc import Sequence
from typing import Any

from dlmark.bench import quality
from dlmark.bench.context import Arm, Bench
from dlmark.bench.journal import Record
from dlmark.bench.results import Cell, Estimate, Section, Table, mean, share
from dlmark.detection.detector import judge
from dlmark.schemes import DEFAULT_SCHEME

GREEDY: dict[str, Any] = {"temperature": 0, "sharpen": 3}
LONG, SHORT, EXCERPT, TAGGED = 400, 200, 100, 300  # tokens
_OTHER_SETTINGS: dict[str, dict[str, Any]] = {
    "x 1.5": {"sharpen": 1.5},
    "temperature 1": {"temperature": 1},
    "threshold order": {"remasking": "threshold"},
}
_STRIDE, _DELETIONS, _TAGS = 10, 20, 1024
_COST = ["Rise in log perplexity", "Raw rise", "Repetition", "Unmarked"]


def run(bench: Bench) -> Section:
    return Section(
        f"Every verdict is `judge`'s, on the text. An excerpt is {EXCERPT} tokens in a row, from "
        f"every {_STRIDE}th token on, and its share is the mean over texts. Deletion takes 30% of "
        f"the words, {_DELETIONS} times for each text. {quality.METHOD} A rise is taken prompt "
        "by prompt, without the tokens that repeat a trigram; the raw rise keeps them.",
        [headline(bench, bench.count), other_settings(bench), tags(bench)],
    )


def headline(
    bench: Bench, count: int, length: int = LONG, prompts: Sequence[str] | None = None
) -> Table:
    arm, model = Arm(DEFAULT_SCHEME, options={**GREEDY, "length": length}), bench.model()
    samples, key = bench.samples(arm, count, prompts), bench.key_of(arm)
    excerpts = _excerpts(bench, arm, samples)
    # A steady mark has no length, so its opening is what a shorter output would be.
    texts = [model.decode(sample["token_ids"][:SHORT]) for sample in samples]
    deleted = judge(bench.edited(texts * _DELETIONS, "30% deleted"), key, fpr=1e-2)
    wrapped = [textwrap.fill(text, 60) for text in texts]
    plain = bench.texts(Arm(None, options={**GREEDY, "length": SHORT}), count, prompts)
    rows: dict[str, Cell] = {
        "An excerpt, found at 1e-3": _mean_share(excerpts),
        "The first": share(found[0] for found in excerpts),
        "The last": share(found[-1] for found in excerpts),
        "Every excerpt of a text": share(map(all, excerpts)),
        f"{SHORT} tokens with 30% deleted, found at 1e-2": _mean_share(
            [[one.watermarked for one in deleted[at::count]] for at in range(count)]
        ),
        f"{SHORT} tokens, confirmed": share(one.confirmed for one in judge(texts, key)),
        "The same, wrapped": share(one.confirmed for one in judge(wrapped, key)),
        "Commits pushed": mean(one["pushed"] / len(one["token_ids"]) for one in samples),
        **dict(zip(_COST, _cost(bench, texts, plain), strict=True)),
    }
    title = f"{count} outputs of {length} tokens, greedy, x {GREEDY['sharpen']}"
    return Table(title, ["Measure", "Result"], [[name, cell] for name, cell in rows.items()])


def other_settings(bench: Bench) -> Table:
    options = {**GREEDY, "length": SHORT}
    arms = {name: Arm(None, options=options | own) for name, own in _OTHER_SETTINGS.items()}
    arms[bench.baseline] = Arm(None, {}, {"temperature": 0, "length": SHORT}, bench.baseline)
    rows = [setting_row(bench, name, plain) for name, plain in arms.items()]
    columns = ["Setting", "Texts", "An excerpt", "Confirmed", *_COST]
    return Table(f"Other settings, {SHORT} tokens", columns, rows)


def setting_row(bench: Bench, name: str, plain: Arm) -> list[Cell]:
    """An answer that is shorter than an excerpt is judged whole."""
    arm, count = Arm(DEFAULT_SCHEME, {}, plain.options, plain.model), bench.side_count
    samples = bench.samples(arm, count)
    texts = [sample["text"] for sample in samples]
    return [
        name,
        count,
        _mean_share(_excerpts(bench, arm, samples)),
        share(found.confirmed for found in judge(texts, bench.key_of(arm))),
        *_cost(bench, texts, bench.texts(plain, count)),
    ]


def tags(bench: Bench) -> Table:
    tag, count = _TAGS * 2 // 3, bench.side_count
    arm = Arm(DEFAULT_SCHEME, {"tags": _TAGS}, {**GREEDY, "length": TAGGED, "tag": tag})
    samples = bench.samples(arm, count)
    named = [found.tag for found in judge([one["text"] for one in samples], bench.key_of(arm))]
    openings = [bench.model().decode(one["token_ids"][:SHORT]) for one in samples]
    plain = bench.texts(Arm(None, options={**GREEDY, "length": SHORT}), count)
    row: list[Cell] = [count, share(one == tag for one in named)]
    row += [sum(one not in (tag, None) for one in named), *_cost(bench, openings, plain)]
    title = f"One of {_TAGS:,} tags, in {TAGGED} tokens"
    return Table(title, ["Texts", "Named", "Named wrongly", *_COST], [row])


def _excerpts(bench: Bench, arm: Arm, samples: Sequence[Record]) -> list[list[bool]]:
    model, key, found = bench.model(arm.model), bench.key_of(arm), []
    for ids in (sample["token_ids"] for sample in samples):
        last = max(len(ids) - EXCERPT, 0)
        texts = [model.decode(ids[at : at + EXCERPT]) for at in (*range(0, last, _STRIDE), last)]
        found.append([one.watermarked for one in judge(texts, key)])
    return found


def _mean_share(by_text: Sequence[Sequence[bool]]) -> Estimate:
    return mean((sum(found) / len(found) for found in by_text), is_share=True)


def _cost(bench: Bench, texts: Sequence[str], plain: Sequence[str]) -> list[Cell]:
    repetition = (f"{mean(map(quality.repetition, some)).value:.1%}" for some in (texts, plain))
    return [*quality.rises(bench, bench.judge, texts, plain), *repetition]
