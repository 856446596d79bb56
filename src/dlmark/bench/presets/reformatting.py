"""How much evidence survives changes of form."""

import math

from dlmark.bench.chain import Chain
from dlmark.bench.context import LONG, Arm, Bench
from dlmark.bench.edits import REFORMATS
from dlmark.bench.results import Cell, Section, Table
from dlmark.core.vocabulary import Vocabulary
from dlmark.key import Key

_MULTILINGUAL = "FacebookAI/xlm-roberta-base"
_LANGUAGES = {"Russian": "rus", "Japanese": "jpn"}


def run(bench: Bench) -> Section:
    long = Arm(bench.ours, options={"length": LONG})
    chat = Arm(bench.ours, options={"length": LONG}, model=bench.baseline)
    sources = {
        bench.model_name: (bench.texts(long, bench.count), bench.key_of(long)),
        bench.baseline: (bench.texts(chat, bench.side_count), bench.key_of(chat)),
        **_other_languages(bench),
    }
    names = ["untouched, against one reading alone", *REFORMATS]
    rows: list[list[Cell]] = [[name] for name in names]
    for texts, key in sources.values():
        before = bench.log10_p(texts, key)
        one_reading = [
            key.engine.score(ids).log_p for ids in Vocabulary.of(key.vocabulary).encode(texts)
        ]
        rows[0].append(_kept(sum(before), sum(one_reading) / math.log(10), len(texts)))
        for row, reformat in zip(rows[1:], REFORMATS.values(), strict=True):
            changed = {
                index: new for index, text in enumerate(texts) if (new := reformat(text)) != text
            }
            after = bench.log10_p(list(changed.values()), key)
            row.append(_kept(sum(after), sum(before[index] for index in changed), len(changed)))
    return Section(
        f"The share of -log p that is kept, summed over the {bench.ours} outputs of {LONG} tokens "
        "that the change alters, with their number in brackets. The Russian and Japanese texts "
        "are written by a chain of token pairs learnt from human text, under the tokenizer of "
        f"{_MULTILINGUAL}.",
        [Table("Evidence kept", ["Change", *sources], rows)],
    )


def _kept(after: float, before: float, count: int) -> str:
    return (
        f"{after / before:.0%} ({count})"
        if before
        else "none altered"
        if not count
        else "no evidence"
    )


def _other_languages(bench: Bench) -> dict[str, tuple[list[str], Key]]:
    sources = {}
    for language, code in _LANGUAGES.items():
        if human := next((texts for name, texts in bench.data.human.items() if code in name), None):
            key, vocabulary, rng = (
                bench.key(model=_MULTILINGUAL),
                Vocabulary.of(_MULTILINGUAL),
                bench.rng(code),
            )
            chain = Chain(vocabulary.encode(human))
            written = [chain.write(LONG, rng, key) for _ in range(bench.side_count)]
            sources[language] = (vocabulary.tokenizer.decode_batch(written), key)
    return sources
