"""The default key, with no marking option: what is found and confirmed, and at what cost."""

import textwrap
from collections.abc import Sequence
from typing import Any

from dlmark.bench import comparison, quality, tasks
from dlmark.bench.context import Arm, Bench
from dlmark.bench.journal import Record
from dlmark.bench.results import Cell, Section, Table, mean_share, share
from dlmark.detection.detector import judge
from dlmark.detection.result import Detection
from dlmark.schemes import DEFAULT_SCHEME

LONG, SHORT, EXCERPT = 400, 200, 100  # tokens
_WARM, _DELETIONS = 0.7, 20


def run(bench: Bench) -> Section:
    return Section(
        "A chat model is asked for essays, and a stand-in has its logits tripled unless --sharpen "
        "says otherwise. Every verdict is `judge`'s, on the text. A figure for a length is taken "
        "on the opening of each answer that is so long. Deletion takes 30% of the words, "
        f"{_DELETIONS} times for each text. {quality.GAP} A rise in log perplexity is taken prompt "
        "by prompt against the unmarked answer, without the tokens that repeat a trigram.",
        [cost(bench), lengths(bench)],
    )


def prompts_of(bench: Bench) -> list[Any]:
    prompts = bench.data.prompts
    if not bench.model().chats:
        return prompts
    return [tasks.essay(prompt) if isinstance(prompt, str) else prompt for prompt in prompts]


def plain_arm(bench: Bench, temperature: float = 0, length: int = SHORT) -> Arm:
    proxy = {"sharpen": bench.sampling.get("sharpen", 3)} if bench.model().preset else {}
    return Arm(None, options={"temperature": temperature, "length": length, **proxy})


def marked_arm(bench: Bench, temperature: float = 0, length: int = SHORT) -> Arm:
    return Arm(DEFAULT_SCHEME, options=plain_arm(bench, temperature, length).options)


def cost(bench: Bench, temperatures: Sequence[float] = (0, _WARM)) -> Table:
    """Each --scheme gets a row under greedy decoding."""
    rows: list[list[Cell]] = []
    for temperature in temperatures:
        plain, how = plain_arm(bench, temperature), f"at {temperature}" if temperature else "greedy"
        rivals = comparison.field_of(bench, () if temperature else bench.schemes, plain)
        writers = {"unmarked": plain, DEFAULT_SCHEME: marked_arm(bench, temperature)}
        writers |= {entry.name: entry.arm for entry in rivals}
        rows += [_cost_row(bench, f"{name}, {how}", arm, plain) for name, arm in writers.items()]
    columns = ["Writer", "Gap", "Tokens under a tenth of the best", "Rise in log perplexity"]
    columns += [f"Answers of {SHORT} tokens", "Found of those at 1e-3", "Found of all"]
    return Table(f"{bench.count} answers of up to {SHORT} tokens", columns, rows)


def _cost_row(bench: Bench, name: str, arm: Arm, plain: Arm) -> list[Cell]:
    samples = bench.samples(arm, bench.count, prompts_of(bench))
    texts = [sample["text"] for sample in samples]
    unmarked = bench.texts(plain, bench.count, prompts_of(bench))
    found = [one.watermarked for one in judge(texts, bench.key_of(arm))]
    long = [hit for hit, one in zip(found, samples, strict=True) if len(one["token_ids"]) == SHORT]
    rise = quality.rises(bench, bench.judge, texts, unmarked)[0] if arm.scheme else ""
    costs = quality.gap(samples), quality.under_a_tenth(samples), rise
    return [name, *costs, len(long), share(long), share(found)]


def lengths(bench: Bench) -> Table:
    arm = marked_arm(bench, length=LONG)
    samples, key = bench.samples(arm, bench.count, prompts_of(bench)), bench.key_of(arm)
    rows: list[list[Cell]] = []
    for length in range(EXCERPT, LONG + 1, EXCERPT):
        texts = openings(bench, samples, length)
        results: list[Detection] = judge(texts, key)
        wrapped = judge([textwrap.fill(text, 60) for text in texts], key)
        deleted = judge(bench.edited(texts * _DELETIONS, "30% deleted"), key, fpr=1e-2)
        outlasts = [deleted[at :: len(texts)] for at in range(len(texts))]
        rows.append(
            [
                length,
                len(texts),
                share(one.watermarked for one in results),
                share(one.confirmed for one in results),
                share(one.confirmed for one in wrapped),
                mean_share(sum(one.watermarked for one in some) / _DELETIONS for some in outlasts),
            ]
        )
    columns = ["Tokens", "Answers", "Found at 1e-3", "Confirmed", "Confirmed, wrapped"]
    return Table("Greedy answers by length", [*columns, "30% deleted, found at 1e-2"], rows)


def openings(bench: Bench, samples: Sequence[Record], length: int) -> list[str]:
    outputs = [sample["token_ids"] for sample in samples]
    return [bench.model().decode(ids[:length]) for ids in outputs if len(ids) >= length]
