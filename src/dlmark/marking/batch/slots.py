"""Slots, which outputs join and leave, and the mark that lives in one."""

import weakref
from collections.abc import Collection, Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from dlmark.core.arrays import Rng
from dlmark.core.labels import MOST_WEIGHT
from dlmark.core.vocabulary import Vocabulary
from dlmark.marking import guard
from dlmark.marking.base import BaseMark, Tally
from dlmark.marking.batch import kernel
from dlmark.marking.batch.cells import known_tokens
from dlmark.marking.batch.layout import MOST_ENDS, NOWHERE, SLOT, UNKNOWN, Tables
from dlmark.marking.policy import Plan
from dlmark.marking.steering import start_pace
from dlmark.schemes.base import Marker, Scheme
from dlmark.schemes.layered import Layered
from dlmark.schemes.layered.cells import CELL_BITS
from dlmark.schemes.pair import Pair
from dlmark.schemes.tables import TableMarker

_SLAB_SLOTS = 256  # memory is taken only as slots are used
# Entries of a `pair` table: one that a key's outputs share, and one for a tag or a lone output.
_MOST_SHARED, _MOST_OWN, _MOST_FOR_NOTHING = 2**22, 2**18, 2**10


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


def has_fast_path(plan: Plan, end_ids: Collection[int], is_key_shared: bool) -> bool:
    scheme = plan.scheme
    if len(end_ids) > MOST_ENDS or type(scheme) not in (Layered, Pair):
        return False
    if isinstance(scheme, Layered):
        return True
    size = scheme.cell_count * (scheme.settings.streams if _has_all_streams(plan) else 1)
    most = _MOST_SHARED if plan.tag is None else _MOST_OWN
    return size <= (most if is_key_shared else _MOST_FOR_NOTHING)


def _has_all_streams(plan: Plan) -> bool:
    return plan.steers or plan.tag is None


class SlotMark(BaseMark):
    """Its slot is free again once nothing holds it."""

    def __init__(
        self,
        plan: Plan,
        rng: Rng,
        *,
        length: int = 0,
        prompt: Sequence[int] = (),
        end_ids: Collection[int] = (),
    ) -> None:
        self.plan, self._marker = plan, plan.scheme.marker(rng, plan.tag)
        self.slab, self.index = _join()
        weakref.finalize(self, self.slab.release, self.index).atexit = False
        self._slot = slot = self.slab.slots[self.index]
        slot["end"] = slot["unread"] = NOWHERE
        slot["ends"][: len(end_ids)], slot["end_count"] = list(end_ids), len(end_ids)
        slot["keyed_share"], slot["tag"], slot["steers"] = self._marker.keyed_share, -1, plan.steers
        self._lanes = self._take_key(plan.scheme)
        vocabulary = plan.scheme.vocabulary if plan.steers and plan.guard else None
        self._classes = guard.classes_of(vocabulary)
        if plan.steers:
            start_pace(slot, plan, len(self._lanes), length, end_ids)
            guard.start(vocabulary, prompt, slot["guard"])
            self.share = float(slot["share"])
        self._reach = -1
        self.company(0)

    def company(self, largest_token: int) -> object:
        """Marks that agree in this have the same `shared` arguments, and share a kernel call.

        Only `pair` without a tokenizer has tables that must grow to reach a token.
        """
        if largest_token > self._reach:
            scheme = self.plan.scheme
            is_open_ended = self._lanes and not scheme.vocabulary
            self._reach = 2 ** largest_token.bit_length() if is_open_ended else NOWHERE
            self.shared = self.slab.slots, _tables(scheme, self._lanes, self._reach), self._classes
            self._company = tuple(map(id, self.shared))
        return self._company

    @property
    def marker(self) -> Marker:
        """A plain view, for looking only."""
        self._marker.known = known_tokens(self._slot["canvas"])
        return self._marker

    @property
    def tally(self) -> Tally:
        slot = self._slot
        return Tally(int(slot["pushed"]), int(slot["guarded"]), float(slot["given_up"]))

    def begin_at(self, position: int) -> None:
        if self._marker.start is None:
            self._marker.start = position
            self._slot["unread"] = min(self._slot["unread"], position)

    def token_at(self, position: int) -> int | None:
        token = kernel.token_at(self.slab.slots, self.index, position)
        return None if token == UNKNOWN else token

    def _write(self, position: int, token: int, is_due: bool) -> None:
        self.company(token)
        kernel.write(self.slab.slots, self.index, self.shared[1], position, token, is_due)

    def _take_key(self, scheme: Scheme) -> range:
        """Gives the lanes of the table that it reads its scores from, if it does."""
        slot, marker, tag = self._slot, self._marker, self.plan.tag
        if isinstance(scheme, Layered):
            slot["subkeys"], slot["multipliers"] = scheme.cells.subkeys, scheme.cells.multipliers
            slot["shift"], slot["width"] = 64 - CELL_BITS, scheme.cells.width
            slot["tag"] = -1 if tag is None else tag
            return range(0)
        assert isinstance(marker, TableMarker)
        slot["multipliers"][:2] = scheme.settings.buckets, 1
        lanes = (
            marker.tables if _has_all_streams(self.plan) else range(marker.table, marker.table + 1)
        )
        slot["stream"] = marker.table - lanes.start
        return lanes


def _tables(scheme: Scheme, lanes: range, reach: int) -> Tables:
    if not lanes:
        return _of_vocabulary(scheme.vocabulary)
    assert isinstance(scheme, Pair)
    return _of_pair(scheme, lanes, len(scheme.vocabulary.tokens) if scheme.vocabulary else reach)


@lru_cache(maxsize=8)
def _of_vocabulary(vocabulary: Vocabulary | None) -> Tables:
    if vocabulary is None:
        return kernel.NO_TABLES
    return Tables(*vocabulary.all_labels_and_weights, kernel.NO_TABLES.scores)


@lru_cache(maxsize=16)
def _of_pair(scheme: Pair, lanes: range, last_token: int) -> Tables:
    """A label is the bucket + 1, so the cells start at `buckets` + 1."""
    buckets = scheme.buckets(np.arange(last_token + 1))
    labels = np.where(buckets == scheme.blank, 0, buckets + 1).astype(np.uint64)
    return Tables(labels, np.full(len(labels), MOST_WEIGHT), _pair_scores(scheme, lanes))


@lru_cache(maxsize=8)
def _pair_scores(scheme: Pair, lanes: range) -> NDArray[np.float32]:
    scores = -np.log(scheme.noise.grid(np.arange(scheme.cell_count), lanes))
    return np.pad(scores.astype(np.float32), ((scheme.blank + 1, 0), (0, 0)))
