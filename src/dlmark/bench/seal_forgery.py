"""How often `SealForger` is found and confirmed, and how much it must quote."""

from collections.abc import Iterator
from dataclasses import asdict

import numpy as np

from dlmark.bench.chain import Chain
from dlmark.bench.context import Bench
from dlmark.bench.journal import Record
from dlmark.bench.seal_forger import TOPIC_EVERY, SealForger
from dlmark.bench.steady_writer import Outputs, write_steadily
from dlmark.core.arrays import Ints
from dlmark.core.labels import MOST_WEIGHT, NO_LABEL
from dlmark.detection.detector import judge
from dlmark.key import Key
from dlmark.schemes.layered import Layered

PASTED = (0, 0.125, 0.25, 0.375, 0.5, 0.75, 1)  # shares of a forgery
KNOWLEDGE = {False: "a public model", True: "the writer's weights too"}
_TOKENS, _LENGTH, _FORGED_LENGTH = 500, 200, 400

METHOD = (
    "Under a layered key the writer's chain is made sharp and decoded greedily, through the "
    "batched step. The forger estimates the score of every pair and run that it has seen, from its "
    "count, and with the writer's weights also from how far its last token was pushed. It tilts "
    f"its own words to those, and takes one token in {TOPIC_EVERY} from the long words of a human "
    "text, its topic. For the rest it pastes the most promising quotations, however short, with no "
    "care for sense. The command's rule judges the token ids at 1e-3. All forgeries of a row share "
    "one key and one stock of quotations, which the intervals ignore."
)


def attempts(bench: Bench, key: Key, sizes: list[int]) -> list[Record]:
    """For each number of outputs and each KNOWLEDGE, the verdicts at each share PASTED."""

    def make(done: int) -> Iterator[Record]:
        scheme = key.engine
        assert isinstance(scheme, Layered)
        texts = [
            ids[scheme.labels_and_weights(ids)[0] != NO_LABEL]
            for ids in scheme.vocabulary.encode(bench.data.english)  # type: ignore[union-attr]
        ]
        writer, public = (Chain(texts[half::2] or texts, _TOKENS) for half in (0, 1))
        long_words = (ids[scheme.labels_and_weights(ids)[1] == MOST_WEIGHT] for ids in texts)
        topics = [np.unique(words) for words in long_words if len(words)] or texts
        seen = _outputs(bench, writer, key, max(sizes), "seen")
        fresh = _outputs(bench, writer, key, bench.count, "fresh").ids
        for size, has_weights in cases[done:]:
            some = Outputs(seen.ids[:size], seen.gaps[:size])
            forger = SealForger(public, some, scheme, has_weights)
            yield {
                "outputs": size,
                "has_weights": has_weights,
                "fresh_seen": forger.runs.seen_share(fresh),
                **_forge(bench, key, forger, topics),
            }

    cases = [(size, has_weights) for size in sizes for has_weights in KNOWLEDGE]
    recipe = [bench.model_name, asdict(key.settings), bench.data.checksum("human"), bench.count]
    return bench.remembered("forging the seal", [*recipe, sizes, PASTED], len(cases), make)


def _outputs(bench: Bench, writer: Chain, key: Key, count: int, purpose: str) -> Outputs:
    parts, done = [], 0
    with bench.progress(f"writing {count:,} outputs") as advance:
        for part in write_steadily(writer, key, count, _LENGTH, bench.rng(purpose)):
            parts.append(part)
            advance((done := done + len(part.ids)) / count)
    return Outputs(*map(np.concatenate, zip(*parts, strict=True)))


def _forge(bench: Bench, key: Key, forger: SealForger, topics: list[Ints]) -> Record:
    rng, length = bench.rng("forging the seal"), _FORGED_LENGTH
    own = [forger.write(topics[n % len(topics)], length, rng) for n in range(bench.count)]
    collages = [forger.collage(length, rng) for _ in own]
    verdicts = [
        judge(
            [
                words[: length - size] + rest[:size]
                for words, rest in zip(own, collages, strict=True)
            ],
            key,
        )
        for size in (round(share * length) for share in PASTED)
    ]
    return {
        "own_seen": forger.runs.seen_share(np.array(own)),
        "found": [[one.watermarked for one in results] for results in verdicts],
        "confirmed": [[one.confirmed for one in results] for results in verdicts],
    }
