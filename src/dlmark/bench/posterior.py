"""Variants of `pair`, compared on the same texts.

An exact scheme leaves the law of the text alone. So an unwatermarked text, with the law of each
of its tokens, is a marked text of any exact design once the clocks are drawn from their posterior:
every race lasted an Exp(1) time, the winner's clock ran out then, and the others outlasted it.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from dlmark.bench.edits import EDITS
from dlmark.core.labels import NO_LABEL
from dlmark.core.tails import best_of, log_excess_tail
from dlmark.core.vocabulary import Vocabulary
from dlmark.schemes.pair import PairSettings

Cell = tuple[int, ...]
_DEFAULT = PairSettings()


@dataclass(frozen=True)
class Design:
    buckets: int = _DEFAULT.buckets
    streams: int = _DEFAULT.streams
    floor: float = 0  # a cell scores max(0, -ln u - floor), which ignores what forced tokens add
    token_cells: str = "never"  # or "alone": with no known neighbour; "also"; "only"


DESIGNS = {
    "pair as shipped": Design(),
    **{f"score floor {floor}": Design(floor=floor) for floor in (0.5, 1, 2)},
    **{f"{count} buckets": Design(buckets=count) for count in (64, 128, 4096)},
    **{f"{count} streams": Design(streams=count) for count in (4, 32, 128)},
    "token cell when no neighbour is known": Design(token_cells="alone"),
    "token cell beside the pair cells": Design(token_cells="also"),
    "token cells only": Design(buckets=2**16, token_cells="only"),
}
COMPARED_EDITS = ("untouched", "10% mixed", "30% deleted", "30% replaced")


def compare(
    recordings: Sequence[dict[str, Any]], vocabulary: Vocabulary, pool: Sequence[str], keys: int
) -> dict[str, dict[str, list[float]]]:
    """log p by design and edit, for each text under each of `keys` simulated keys."""
    labels = vocabulary.labels(np.arange(len(vocabulary.tokens)))
    _, kinds = np.unique(labels, return_inverse=True)
    results: dict[str, dict[str, list[float]]] = {name: defaultdict(list) for name in DESIGNS}
    for key in range(keys):
        hashes = np.random.default_rng(key).integers(2**32, size=len(labels))[kinds]
        for number, recording in enumerate(recordings):
            rng = np.random.default_rng([key, number])
            edited = vocabulary.encode(
                [EDITS[edit](recording["text"], rng, pool) for edit in COMPARED_EDITS]
            )
            for name, design in DESIGNS.items():
                buckets = np.where(labels == NO_LABEL, -1, hashes % design.buckets)
                clocks = _Posterior(design, np.random.default_rng([key, number, 1]))
                for race in recording["races"]:
                    outcomes = [
                        (at, int(buckets[token]), chance) for at, token, chance in race["outcomes"]
                    ]
                    clocks.race(race["position"], int(buckets[race["token"]]), outcomes)
                for edit, ids in zip(COMPARED_EDITS, edited, strict=True):
                    results[name][edit].append(clocks.log_p(buckets[ids].tolist()))
    return results


class _Posterior:
    def __init__(self, design: Design, rng: np.random.Generator) -> None:
        self._design, self._rng = design, rng
        self._known: dict[int, int] = {}
        self._outlasted: dict[Cell, float] = defaultdict(float)
        self._clocks: dict[Cell, float] = {}

    def race(self, position: int, winner: int, outcomes: list[tuple[int, int, float]]) -> None:
        time = self._rng.exponential()
        for at, bucket, chance in outcomes:
            cells = self._cells(bucket, self._neighbour(at, -1), self._neighbour(at, 1))
            for cell in cells:
                self._outlasted[cell] += chance / len(cells) * time
        sides = self._neighbour(position, -1), self._neighbour(position, 1)
        if cells := self._cells(winner, *sides):
            cell = cells[int(self._rng.random() * len(cells))]
            self._clocks.setdefault(cell, self._outlasted[cell])
        self._known[position] = winner

    def log_p(self, buckets: list[int]) -> float:
        design = self._design
        solid = [bucket for bucket in buckets if bucket >= 0]
        cells: list[Cell] = [] if design.token_cells == "only" else list(pairwise(solid))
        if design.token_cells != "never":
            cells += [(bucket,) for bucket in solid]
        cells = list(dict.fromkeys(cells))
        clocks = [
            self._clocks.get(cell, self._outlasted[cell] + fresh)
            for cell, fresh in zip(cells, self._rng.exponential(size=len(cells)), strict=True)
        ]
        total = sum(max(0, -math.log(-math.expm1(-clock)) - design.floor) for clock in clocks)
        return best_of(log_excess_tail(total, len(cells), design.floor), design.streams)

    def _cells(self, bucket: int, left: int | None, right: int | None) -> list[Cell]:
        use = self._design.token_cells
        if bucket < 0:
            return [] if left is None or right is None or use == "only" else [(left, right)]
        cells: list[Cell] = []
        if use != "only":
            cells += [] if left is None else [(left, bucket)]
            cells += [] if right is None else [(bucket, right)]
        if use == "also" or (use != "never" and not cells):
            cells.append((bucket,))
        return cells

    def _neighbour(self, position: int, direction: int) -> int | None:
        while (position := position + direction) in self._known:
            if self._known[position] >= 0:
                return self._known[position]
        return None
