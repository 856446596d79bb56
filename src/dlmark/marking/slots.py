"""Slots, which outputs join and leave, and the mark that lives in one."""

import weakref
from collections.abc import Collection, Iterable, Sequence
from functools import lru_cache

import numpy as np

from dlmark.core.compiled import Record
from dlmark.core.vocabulary import Vocabulary
from dlmark.errors import InputError
from dlmark.marking.base import Mark
from dlmark.marking.policy import Plan
from dlmark.schemes.layered import Layered
from dlmark.schemes.layered.cells import CELL_BITS
from dlmark.schemes.layered.kernel import calls
from dlmark.schemes.layered.kernel.layout import MOST_ENDS, NOWHERE, SLOT, UNKNOWN, Tables
from dlmark.steering import guard, rule

Shared = tuple[Record, Tables, guard.Classes]  # the first arguments of a kernel call

_SLAB_SLOTS = 256  # memory is taken only as slots are used


class Slab:
    """It never moves, so threads may step different slots of it while others join."""

    def __init__(self) -> None:
        self.slots = np.zeros(_SLAB_SLOTS, SLOT)
        self.free = list(reversed(range(_SLAB_SLOTS)))

    def release(self, index: int) -> None:
        self.slots[index : index + 1].view(np.uint8)[:] = 0  # the subkeys too
        self.free.append(index)


_slabs: "weakref.WeakValueDictionary[int, Slab]" = weakref.WeakValueDictionary()


def _join() -> tuple[Slab, int]:
    for reference in _slabs.valuerefs():
        if slab := reference():
            try:
                return slab, slab.free.pop()
            except IndexError:
                continue
    slab = Slab()
    index = slab.free.pop()
    _slabs[id(slab)] = slab
    return slab, index


class SlotMark(Mark):
    """Under the default key. Its slot is free again once nothing holds it."""

    def __init__(
        self, plan: Plan, length: int, prompt: Sequence[int], end_ids: Collection[int]
    ) -> None:
        if len(end_ids) > MOST_ENDS:
            raise InputError(f"there are {len(end_ids):,} end tokens; the limit is {MOST_ENDS}")
        scheme, self.plan = plan.scheme, plan
        assert isinstance(scheme, Layered)
        self.slab, self.index = _join()
        weakref.finalize(self, self.slab.release, self.index).atexit = False
        self._slot = slot = self.slab.slots[self.index]
        slot["end"] = slot["unread"] = NOWHERE
        slot["ends"][: len(end_ids)], slot["end_count"] = list(end_ids), len(end_ids)
        slot["subkeys"], slot["multipliers"] = scheme.cells.subkeys, scheme.cells.multipliers
        slot["shift"], slot["width"] = 64 - CELL_BITS, scheme.cells.width
        slot["tag"], slot["steers"] = -1 if plan.tag is None else plan.tag, plan.steers
        self.steering = slot["steering"]
        guarded = scheme.vocabulary if plan.steers and plan.guard else None
        if plan.steers:
            rule.start(self.steering, plan.strength_within(length), scheme.weights(plan.tag))
            guard.start(guarded, prompt, slot["guard"])
        self.shared = self.slab.slots, _tables(scheme.vocabulary), guard.classes_of(guarded)
        self.company = tuple(map(id, self.shared))

    def begin_at(self, position: int) -> None:
        calls.begin_at(self.slab.slots, self.index, position)

    def token_at(self, position: int) -> int | None:
        token = calls.token_at(self.slab.slots, self.index, position)
        return None if token == UNKNOWN else token

    def _write(self, position: int, token: int, is_due: bool) -> None:
        calls.write(self.slab.slots, self.index, self.shared[1], position, token, is_due)


def companies(marks: Sequence[Mark | None]) -> Iterable[tuple[Shared, list[int]]]:
    """The numbers of the marks that can share a kernel call. Unmarked outputs have one too."""
    found: dict[object, tuple[Shared, list[int]]] = {}
    for number, mark in enumerate(marks):
        if isinstance(mark, SlotMark):
            found.setdefault(mark.company, (mark.shared, []))[1].append(number)
        elif mark is None:
            found.setdefault(None, (calls.unmarked(), []))[1].append(number)
    return found.values()


@lru_cache(maxsize=8)
def _tables(vocabulary: Vocabulary | None) -> Tables:
    return Tables(*vocabulary.all_labels_and_weights) if vocabulary else calls.NO_TABLES
