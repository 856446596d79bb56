"""How many outputs it takes to forge a mark, without the key."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from itertools import cycle, islice, product
from statistics import fmean

from dlmark.bench import seal_forgery
from dlmark.bench.chain import Chain
from dlmark.bench.context import Arm, Bench
from dlmark.bench.entries import Entry, entries
from dlmark.bench.forger import COPIED_TOKENS, Forger, Output, contexts, kindred
from dlmark.bench.journal import Record
from dlmark.bench.results import Cell, Estimate, Plot, Section, Table, found, share
from dlmark.bench.rivals import RIVALS
from dlmark.core.vocabulary import Vocabulary
from dlmark.detection.detector import detect
from dlmark.detection.result import Detection
from dlmark.key import Key

_TOKENS, _PUBLIC_TOKENS = 500, 8000  # of the toy writer, and of the forger of a real one
_LENGTH, _FORGED_LENGTH = 100, 200
_POWERS, _TRIALS = (3, 8), 6
_SCHEMES: tuple[str, ...] = ("layered", "pair", "robust", "far", "strict", "gumbel", "paper")
_SCHEMES += ("redgreen", *(rival.name for rival in RIVALS))


def run(bench: Bench) -> Section:
    choices = bench.schemes or _SCHEMES
    field = [entry for choice in choices for entry in entries(bench, choice, sweep=False)]
    sealed = [entry for entry in field if _steers_a_seal(bench, entry)]
    method = (
        f"The writer is a chain over {_TOKENS} common tokens, fitted to half of the human texts, "
        "and the public model is one fitted to the other half. The forger sees outputs of "
        f"{_LENGTH} tokens, and writes {_FORGED_LENGTH} tokens."
    )
    blocks: list[Table | Plot] = []
    if sealed:
        method += f" {seal_forgery.METHOD}"
        blocks += _seals(bench, sealed)
    if others := [entry for entry in field if entry not in sealed]:
        method += (
            " Under other keys it favours the cells that were commoner than expected, in all "
            "outputs or in those that seem to share a stream, and the way that does best in a "
            f"trial writes the forgeries that count. There, runs of {COPIED_TOKENS} tokens from an "
            f"output earn no favour, and a steered entry is written by {bench.baseline}."
        )
        blocks += _others(bench, others)
    return Section(method, blocks)


def forged(bench: Bench, entry: Entry) -> tuple[Estimate, Estimate | None]:
    """How often a forger with a public model is found, and, if there is a seal, confirmed."""
    size = min(1000, 10 * bench.count)
    if _steers_a_seal(bench, entry):
        attempt = seal_forgery.attempts(bench, bench.key_of(entry.arm), [size])[0]
        return share(attempt["found"][0]), share(attempt["confirmed"][0])
    key, seen, knowledge = _seen(bench, entry, size)
    results = _forge(bench, key, next(iter(knowledge.values())), seen)[1]
    has_seal = results[0].seal_log10_p is not None
    return _found(results), share(one.confirmed for one in results) if has_seal else None


def _steers_a_seal(bench: Bench, entry: Entry) -> bool:
    return bench.key_of(entry.arm).engine.policy == "steer"


def _seals(bench: Bench, field: list[Entry]) -> list[Table]:
    sizes = [min(1000, 10 * bench.count), min(100_000, 10 * bench.count**2)]
    own: list[list[Cell]] = []
    pasted: list[list[Cell]] = []
    for part, entry in bench.stages("forging the seal", field):
        for attempt in seal_forgery.attempts(part, bench.key_of(entry.arm), sizes):
            knows = seal_forgery.KNOWLEDGE[attempt["has_weights"]]
            case = [entry.name, f"{attempt['outputs']:,}", knows]
            confirmed = list(map(share, attempt["confirmed"]))
            seen = (f"{attempt[name]:.1%}" for name in ("own_seen", "fresh_seen"))
            own.append([*case, share(attempt["found"][0]), confirmed[0], *seen])
            pasted.append([*case, *(f"{rate.value:.0%}" for rate in confirmed[1:])])
    columns = ["Scheme", "Outputs seen", "The forger has"]
    shares = [f"{100 * part:g}%" for part in seal_forgery.PASTED[1:]]
    results = ["Found", "Confirmed", "Its runs that were seen", "An honest output's"]
    return [
        Table("Forgeries in the forger's own words", [*columns, *results], own),
        Table("Confirmed, by the share that is pasted quotation", [*columns, *shares], pasted),
    ]


def _others(bench: Bench, field: list[Entry]) -> list[Table | Plot]:
    sizes = [size for size in (10, 100, 1000, 10_000) if size <= 10 * bench.count]
    rows: list[list[Cell]] = []
    series: dict[str, list[tuple[int, Estimate]]] = {}
    for part, entry in bench.stages("forging", field):
        key, seen, knowledge = _seen(part, entry, sizes[-1])
        for knows, chain in knowledge.items():
            ways, results = zip(*(_forge(bench, key, chain, seen[:n]) for n in sizes), strict=True)
            rates = list(map(_found, results))
            rows.append([entry.name, knows, *rates, ways[-1]])
            series.setdefault(entry.name, list(zip(sizes, rates, strict=True)))
    columns = ["Scheme", "The forger has", *(f"{size:,} outputs" for size in sizes), "Best way"]
    return [
        Table("Forgeries that are found at 1e-3", columns, rows),
        Plot("With a public model", "outputs seen", "forgeries that pass", series, log_x=True),
    ]


def _seen(bench: Bench, entry: Entry, count: int) -> tuple[Key, list[Output], dict[str, Chain]]:
    """The key, its outputs, and the models that a forger may have, the public one first."""
    if entry.steered:  # towards a target, which needs a real model
        model = bench.model(bench.baseline)
        options = {"target_p": entry.arm.options["target_p"]}
        arm = Arm(entry.arm.scheme, entry.arm.key_settings, options, bench.baseline)
        prompts = list(islice(cycle(bench.data.prompts), count))
        samples = bench.samples(arm.using(length=_LENGTH), count, prompts)
        chain = Chain(model.vocabulary.encode(bench.data.english), _PUBLIC_TOKENS)
        seen = [sample["token_ids"] for sample in samples]
        return bench.key_of(arm), seen, {f"a public model, against {model.name}": chain}
    key, texts = bench.key_of(entry.arm), Vocabulary.of(bench.model_name).encode(bench.data.english)
    writer, public = (Chain(texts[half::2] or texts, _TOKENS) for half in (0, 1))
    knowledge = {"a public model": public, "the writer's law": writer}
    return key, _toy_outputs(bench, entry, key, writer, count), knowledge


def _found(results: list[Detection]) -> Estimate:
    return found((result.log10_p for result in results), 1e-3)


def _toy_outputs(bench: Bench, entry: Entry, key: Key, writer: Chain, count: int) -> list[Output]:
    def make(done: int) -> Iterator[Record]:
        for number in range(done, count):
            yield {"token_ids": writer.write(_LENGTH, bench.rng(f"seen {number}"), key)}

    recipe = [bench.model_name, key.scheme, asdict(key.settings), bench.data.checksum("human")]
    records = bench.remembered(f"outputs of {entry.name}", recipe, count, make)
    return [record["token_ids"] for record in records]


def _forge(
    bench: Bench, key: Key, model: Chain, seen: Sequence[Output]
) -> tuple[str, list[Detection]]:
    """The best way, and the verdicts on its forgeries."""
    rng, streams = bench.rng(f"forging {len(seen)}"), getattr(key.settings, "streams", 1)
    forgers = {}
    for name, context in contexts(key.settings).items():
        forgers[name] = Forger(model, seen, context)
        if streams > 1:
            group = kindred(seen, context, len(seen) // streams)
            forgers[f"{name} of one stream"] = Forger(model, group, context)

    def verdicts(way: tuple[str, int], count: int) -> list[Detection]:
        written = [forgers[way[0]].write(_FORGED_LENGTH, rng, way[1]) for _ in range(count)]
        return list(detect(written, key))

    def trial(way: tuple[str, int]) -> float:
        return fmean(result.log10_p for result in verdicts(way, min(_TRIALS, bench.count)))

    best = min(product(forgers, _POWERS), key=trial)
    return best[0], verdicts(best, bench.count)
