"""Finding marked passages inside human text, and telling a part from the whole."""

import re
from collections.abc import Iterator, Sequence
from itertools import chain, cycle, islice

from dlmark.bench.context import LONG, Arm, Bench
from dlmark.bench.results import Cell, Section, Table, mean, share
from dlmark.bench.windows import text_windows
from dlmark.detection.detector import detect, judge
from dlmark.key import Key

_HUMAN_TOKENS, _ESSAY_TOKENS = 5000, 1000
_BURIED_WORDS = (90, 150, 200, 250, 300, 400, 500, 600)
_EXCERPT_WORDS = (100, 150, 200, 250)
_WORD = re.compile(r"\s*\S+")


def run(bench: Bench) -> Section:
    hosts = cycle(text_windows(bench, _HUMAN_TOKENS))
    long = Arm(bench.ours, options={"length": LONG})
    cases = {
        f"{bench.ours}, one passage of {LONG} tokens": (long, 1),
        f"{bench.ours}, three passages of {LONG} tokens": (long, 3),
        "gumbel, one output of open-ended": (Arm("gumbel"), 1),
    }
    rows: list[list[Cell]] = []
    for name, (arm, each) in cases.items():
        texts, key = bench.texts(arm, bench.count), bench.key_of(arm)
        groups = [texts[first : first + each] for first in range(0, len(texts), each)]
        overlaps = [
            overlap
            for number, (group, host) in enumerate(zip(groups, hosts, strict=False))
            for overlap in _overlaps(bench, f"{name} {number}", group, host, key)
        ]
        rows.append(
            [
                name,
                len(overlaps),
                share(overlap > 0 for overlap in overlaps),
                share(overlap >= 0.8 for overlap in overlaps),
                mean(overlaps),
            ]
        )
    answers, key = bench.texts(long, bench.count), bench.key_of(long)
    essays = text_windows(bench, _ESSAY_TOKENS)
    return Section(
        f"Outputs are put at random places in {_HUMAN_TOKENS:,} tokens of human text, and "
        "searched for at 1e-3. Overlap is the intersection over the union, in characters, with "
        "the best single span, and 0 for a miss. The other tables use `judge`. So many words, from "
        f"the start of an output and on into the next ones, go in the middle of {_ESSAY_TOKENS:,} "
        "tokens of human text. Alone, outputs and their excerpts should never be partial.",
        [
            Table(
                "Passages",
                ["Case", "Passages", "Found", "Found with overlap 0.8", "Mean overlap"],
                rows,
            ),
            buried(answers, essays, key),
            untouched(answers, key),
        ],
    )


def buried(answers: Sequence[str], essays: Sequence[str], key: Key) -> Table:
    words = [_WORD.findall(f"\n\n{answer.strip()}") for answer in answers]
    rows: list[list[Cell]] = []
    for length in (length for length in _BURIED_WORDS if length <= sum(map(len, words))):
        texts = []
        for number, essay in zip(range(len(words)), cycle(essays)):
            passage = islice(chain(*words[number:], *words[:number]), length)
            middle = essay.rfind(" ", 0, len(essay) // 2)
            texts.append(f"{essay[:middle]}{''.join(passage)}\n\n{essay[middle + 1 :]}")
        results = judge(texts, key)
        found = [one for one in results if one.watermarked]
        rows.append(
            [
                length,
                share(one.watermarked for one in results),
                share(bool(one.spans) for one in results),
                share(one.confirmed for one in results),
                share(one.partial for one in found),
            ]
        )
    columns = ["Words", "Found", "Located", "Confirmed", "Partial, of those found"]
    return Table("Buried in an essay", columns, rows)


def untouched(answers: Sequence[str], key: Key) -> Table:
    words = [_WORD.findall(answer) for answer in answers]
    cases = {
        f"the last {length} words": ["".join(one[-length:]) for one in words if len(one) > length]
        for length in _EXCERPT_WORDS
    }
    rows: list[list[Cell]] = []
    for name, texts in {**cases, "whole": list(answers)}.items():
        results = judge(texts, key) if texts else []
        located = [one for one in results if one.spans]
        rows.append(
            [
                name,
                len(results),
                share(one.watermarked for one in results),
                share(one.confirmed for one in results),
                len(located),
                share(one.partial for one in located),
            ]
        )
    columns = ["Text", "Texts", "Found", "Confirmed", "With passages", "Partial, of those"]
    return Table("Untouched outputs", columns, rows)


def _overlaps(
    bench: Bench, purpose: str, passages: list[str], host: str, key: Key
) -> Iterator[float]:
    cuts = sorted(bench.rng(purpose).integers(len(host), size=len(passages)).tolist())
    document, truths, done = "", [], 0
    for cut, passage in zip(cuts, passages, strict=True):
        document += host[done:cut] + " "
        truths.append((len(document), len(document) + len(passage.strip())))
        document, done = document + passage.strip() + " ", cut
    spans = detect(document + host[done:], key, locate=True).spans or ()
    for start, end in truths:
        ratios = (
            (min(end, span.end) - max(start, span.start))
            / (max(end, span.end) - min(start, span.start))
            for span in spans
        )
        yield max([0.0, *ratios])
