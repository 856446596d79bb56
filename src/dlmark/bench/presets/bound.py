"""The paper's bound on false positives, and its defence against a deleted prefix."""

import math
from typing import Any

from dlmark.bench.context import Arm, Bench
from dlmark.bench.edits import cut_start
from dlmark.bench.results import Cell, Plot, Section, Table, found, share
from dlmark.bench.windows import token_windows
from dlmark.core.tails import best_of, log_chernoff_bound, log_gamma_tail
from dlmark.schemes.older.slots import SlotScheme

_THRESHOLD, _SLOTS, _KEYS = 1.3, 512, 20
_LENGTHS = (50, 100, 150, 200, 250, 300)
_CUTS = (0, 0.25, 0.5, 0.75)


def run(bench: Bench) -> Section:
    keys = [bench.key("gumbel", number=number, m=_SLOTS).engine for number in range(_KEYS)]
    engines = [engine for engine in keys if isinstance(engine, SlotScheme)]
    windows = token_windows(bench, max(_LENGTHS))[: 20 * bench.count]
    rows: list[list[Cell]] = []
    curves: dict[str, list[tuple[Any, Any]]] = {"the paper's bound": [], "exact tail, times m": []}
    for length in _LENGTHS:
        totals = (
            engines[number % _KEYS].best_offset(ids[:length])[0]
            for number, ids in enumerate(windows)
        )
        measured = share(total > _THRESHOLD * length for total in totals)
        bound = math.exp(log_chernoff_bound(_THRESHOLD, length, _SLOTS))
        exact = math.exp(best_of(log_gamma_tail(_THRESHOLD * length, length), _SLOTS))
        rows.append([length, f"{100 * bound:.3g}%", f"{100 * exact:.3g}%", measured])
        curves["the paper's bound"].append((length, bound))
        curves["exact tail, times m"].append((length, exact))
        if measured.value:
            curves.setdefault("measured", []).append((length, measured))

    prefix_rows: list[list[Cell]] = []
    for slots in (8, 64, 512):
        arm, rng = Arm("gumbel", {"m": slots}), bench.rng("prefix")
        texts, key = bench.texts(arm, bench.side_count), bench.key_of(arm)
        cut = ([cut_start(text, rng, (), share=part) for text in texts] for part in _CUTS)
        prefix_rows.append([slots, *(found(bench.log10_p(rest, key), 1e-3) for rest in cut)])
    return Section(
        f"{len(windows)} windows of human text, spread over {_KEYS} keys with m = {_SLOTS}, are "
        f"flagged if their mean score at the best offset is above {_THRESHOLD}. Prefix deletion is "
        f"measured on {bench.side_count} gumbel outputs for each m.",
        [
            Table(
                "False positives at one threshold",
                ["Tokens", "The paper's bound", "Exact tail, times m", "Measured"],
                rows,
            ),
            Plot(
                "False positives fall exponentially",
                "tokens",
                "false-positive rate",
                curves,
                log_y=True,
            ),
            Table(
                "Found at 1e-3 after a prefix is deleted",
                ["m", *(f"{part:.0%} deleted" for part in _CUTS)],
                prefix_rows,
            ),
        ],
    )
