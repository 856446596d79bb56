"""How far one key's false alarms stray: a provider holds one key, and not the mean over keys."""

import hashlib
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any, cast

from scipy import stats

from dlmark.bench.context import Bench
from dlmark.bench.genres import genres
from dlmark.bench.journal import Record
from dlmark.bench.results import Cell, Table
from dlmark.core.arrays import Ints
from dlmark.core.vocabulary import Vocabulary
from dlmark.detection.detector import Text, detect, judge
from dlmark.schemes.older.profiles import PROFILES

_MOST_KEYS, _RATE = 24, 0.01
_LENGTH, _NEWS_LENGTHS = 200, (200, 1000, 5000)
_BY_RULE = "layered, the command's rule"
_SCHEMES: dict[str, tuple[str, dict[str, Any]]] = {
    "layered": ("layered", {}),
    _BY_RULE: ("layered", {}),
    "pair": ("pair", {}),
    "pair, one stream": ("pair", {"streams": 1}),
    **PROFILES,
    **{name: (name, {}) for name in ("stem", "far", "gumbel", "redgreen")},
}
_SLOW, _SLOW_STRIDE = ("gumbel", "redgreen"), 5

METHOD = (
    f"For the worst key, each key reads the same disjoint windows, as token ids. Maths "
    "is GSM8K, code is from Python's standard library, and the tables hold random numbers. The "
    f"last row is what the worst stays within, 19 times in 20, if every key flags "
    f"exactly {_RATE:.0%}. {' and '.join(_SLOW)} are slow, and read one short window in "
    f"{_SLOW_STRIDE}, so their sampling error is larger."
)


def table(bench: Bench) -> Table:
    windows, keys = dict(_windows(bench)), min(_MOST_KEYS, bench.count)
    schemes = dict(_SCHEMES)
    schemes.update((name, (name, {})) for name in bench.schemes)
    rows: list[list[Cell]] = [["Texts", *map(len, windows.values())]]
    for part, name in bench.stages("single keys", list(schemes)):
        rows.append([name])
        for texts in windows.values():
            if name in _SLOW and len(texts[0]) > _LENGTH:
                rows[-1].append("not run")
                continue
            stride = _SLOW_STRIDE if name in _SLOW else 1
            rates = _rates(part, name, *schemes[name], texts[::stride], keys)
            rows[-1].append(f"{max(rates):.1%} ({sum(rates) / keys:.1%})")
    counts = map(len, windows.values())
    by_chance = (stats.binom.ppf(0.95 ** (1 / keys), n, _RATE) / n for n in counts)
    rows.append(["sampling error alone", *(f"{rate:.1%}" for rate in by_chance)])
    title = f"Flagged at {_RATE:.0%} by the worst of {keys} keys, and by their mean"
    return Table(title, ["Scheme", *windows], rows)


def _windows(bench: Bench) -> Iterator[tuple[str, list[Ints]]]:
    vocabulary = Vocabulary.of(bench.model_name)
    for genre, texts in genres(bench).items():
        [ids] = vocabulary.encode(["\n\n".join(texts)])
        for length in _NEWS_LENGTHS if genre == "News" else [_LENGTH]:
            count = min(whole := len(ids) // length, 10 * bench.count)
            starts = [whole * number // count * length for number in range(count)]
            if starts:
                name = f"{genre}, {length:,} tokens" if genre == "News" else genre
                yield name, [ids[start : start + length] for start in starts]


def _rates(
    bench: Bench, name: str, scheme: str, settings: dict[str, Any], texts: list[Ints], keys: int
) -> list[float]:
    def make(done: int) -> Iterator[Record]:
        for number in range(done, keys):
            key = bench.key(scheme, number=number, **settings)
            results = (judge if name == _BY_RULE else detect)(
                cast(list[Text], texts), key, fpr=_RATE
            )
            yield {"flagged": sum(result.watermarked for result in results)}

    digest = hashlib.sha256(b"".join(ids.tobytes() for ids in texts)).hexdigest()
    recipe = [bench.model_name, asdict(bench.key(scheme, **settings).settings), len(texts), digest]
    records = bench.remembered(f"single keys, {name}", recipe, keys, make)
    return [record["flagged"] / len(texts) for record in records]
