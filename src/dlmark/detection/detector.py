"""From texts and keys to verdicts. Every key, reading and kind of search is paid for here."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from enum import Enum, auto
from itertools import chain
from typing import Any, TypeVar, overload

import numpy as np

from dlmark.core import batches
from dlmark.core.arrays import Ints
from dlmark.core.checks import check_number
from dlmark.detection.edges import at_whole_words
from dlmark.detection.passages import located
from dlmark.detection.readings import readings
from dlmark.detection.rest import MARKED_BELOW_P, is_unmarked, rest_of
from dlmark.detection.result import Detection
from dlmark.detection.tries import Outcomes, Plan, Try
from dlmark.detection.verdict import verdict
from dlmark.errors import InputError, TooLargeError
from dlmark.key import Key
from dlmark.keyring import reconciled, usable
from dlmark.schemes.base import ID_LIMIT, Scheme

DEFAULT_FPR = 1e-3
MOST_CHARACTERS = 20_000_000
# `judge` searches any text that is long enough to bury a passage. A search of all windows needs so
# much evidence that it hardly feels a small share of the level, and a weak whole text would.
MOST_UNSEARCHED_TOKENS, PASSAGES_SHARE = 128, 0.1
_BATCH_TEXTS, _BATCH_CHARACTERS = 256, 1_000_000

T = TypeVar("T")
Keys = Key | Sequence[Key]
Text = str | Sequence[int]


class _Search(Enum):
    NONE = auto()
    EVEN = auto()  # `locate`: the whole text and its windows get half of the level each
    STANDARD = auto()


_SHARES = {_Search.NONE: 0, _Search.EVEN: 0.5, _Search.STANDARD: PASSAGES_SHARE}


@overload
def detect(  # type: ignore[overload-overlap]
    texts: Text, key: Keys, *, fpr: float = ..., locate: bool = ..., tags: bool = ...
) -> Detection: ...
@overload
def detect(
    texts: Iterable[Text], key: Keys, *, fpr: float = ..., locate: bool = ..., tags: bool = ...
) -> list[Detection]: ...
def detect(
    texts: Any, key: Keys, *, fpr: float = DEFAULT_FPR, locate: bool = False, tags: bool = True
) -> Detection | list[Detection]:
    """Look for the mark of one key, or of any of several, in a text or in each of many.

    A text is a string, or token ids as a list, array or tensor. `fpr` is the share of texts
    written without the key that may be flagged. `locate` also searches for marked passages.
    A key whose tokenizer cannot be loaded is named in `keys_not_tried`, if another can be tried.
    `tags=False` saves reading the tag, which is slow under a key with thousands.
    """
    return _one_or_many(texts, key, fpr, _Search.EVEN if locate else _Search.NONE, tags)


@overload
def judge(texts: Text, key: Keys, *, fpr: float = ..., tags: bool = ...) -> Detection: ...  # type: ignore[overload-overlap]
@overload
def judge(
    texts: Iterable[Text], key: Keys, *, fpr: float = ..., tags: bool = ...
) -> list[Detection]: ...
def judge(
    texts: Any, key: Keys, *, fpr: float = DEFAULT_FPR, tags: bool = True
) -> Detection | list[Detection]:
    """Like `detect`, but with the verdict that the command, `scan` and the service would give.

    For a text of more than 128 tokens, nine tenths of `fpr` go to a test of the whole text, and one
    tenth to a search for passages. A shorter text is only tested whole.
    """
    return _one_or_many(texts, key, fpr, _Search.STANDARD, tags)


def detect_stream(
    texts: Iterable[Any], key: Keys, *, fpr: float = DEFAULT_FPR, locate: bool = False
) -> Iterator[Detection]:
    """Like `detect`, but yields as it reads, in constant memory."""
    if isinstance(texts, str | bytes) or not isinstance(texts, Iterable):
        raise InputError(
            f"detect_stream takes many texts, not one {type(texts).__name__}; use detect, or a list"
        )
    check_fpr(fpr)
    return _detections(texts, distinct_keys(key), fpr, _Search.EVEN if locate else _Search.NONE)


def _one_or_many(
    texts: Any, key: Keys, fpr: float, search: _Search, tags: bool
) -> Detection | list[Detection]:
    if hasattr(texts, "tolist"):
        texts = texts.tolist()
    if isinstance(texts, bytes) or not isinstance(texts, Iterable):
        raise InputError(
            f"expected a string, token ids or a list of them, not {type(texts).__name__}"
        )
    check_fpr(fpr)
    is_ids = isinstance(texts, Sequence) and texts and isinstance(texts[0], int | np.integer)
    if isinstance(texts, str) or is_ids:
        return next(_detections([texts], distinct_keys(key), fpr, search, tags))
    return list(_detections(texts, distinct_keys(key), fpr, search, tags))


def _detections(
    texts: Iterable[Any], keys: list[Key], fpr: float, search: _Search, tags: bool = True
) -> Iterator[Detection]:
    tried = keys if len(keys) == 1 else usable(keys)
    untried = tuple(key.id for key in keys if key not in tried)
    for batch in batched(map(_checked, texts), len):
        by_key = [_tries(batch, one, search) for one in tried]
        tries = [list(chain(*groups)) for groups in zip(*by_key, strict=True)]
        if not tags:
            tries = [[replace(one, reads_tag=False) for one in own] for own in tries]
        for text, found in zip(batch, _verdicts(tries, fpr, search), strict=True):
            if found.spans:
                found = _with_edges(text, found, tried)
            yield replace(found, keys_not_tried=untried) if untried else found


def _with_edges(text: str | Ints, found: Detection, keys: list[Key]) -> Detection:
    """The edges of passages are estimates, so what lies outside them is judged as well."""
    spans = found.spans or ()
    found = replace(
        found, spans=tuple(at_whole_words(text, spans) if isinstance(text, str) else spans)
    )
    if (rest := rest_of(text, found.spans or ())) is None:
        return found
    [outside] = _detections([rest], keys, MARKED_BELOW_P, _Search.NONE, tags=False)
    return replace(
        found, partial=is_unmarked(outside, found, sum(key.engine.tries for key in keys))
    )


def check_fpr(fpr: float) -> None:
    check_number("the false-positive rate", fpr, 0, 1)


def check_size(text: str) -> None:
    if len(text) > MOST_CHARACTERS:
        raise TooLargeError(
            f"the text has {len(text):,} characters; the limit is {MOST_CHARACTERS:,}"
        )


def distinct_keys(key: Keys) -> list[Key]:
    keys = list(key) if isinstance(key, list | tuple) else [key]
    if not keys or not all(isinstance(one, Key) for one in keys):
        raise InputError("key must be a dlmark.Key or a list of them; see Key.load")
    return list(dict.fromkeys(reconciled([one for one in keys if isinstance(one, Key)])))


def batched(items: Iterable[T], size_of: Callable[[T], int]) -> Iterator[list[T]]:
    """Batches that are large enough for the tokenizer's threads, and small enough for memory."""
    return batches.batched(items, size_of, _BATCH_CHARACTERS, _BATCH_TEXTS)


def _checked(text: Any) -> str | Ints:
    if isinstance(text, str):
        check_size(text)
        return text
    try:
        ids = np.asarray(text.cpu() if hasattr(text, "cpu") else text)
    except ValueError:  # ragged
        ids = np.array(None)
    if ids.ndim != 1 or (len(ids) and ids.dtype.kind not in "iu"):
        raise InputError(
            f"a text is a string or a flat list of token ids, not {type(text).__name__}"
        )
    if len(ids) and not 0 <= ids.min() <= ids.max() < ID_LIMIT:
        raise InputError(f"token ids must lie between 0 and {ID_LIMIT - 1:,}")
    return ids.astype(np.int64)


def _tries(batch: list[str | Ints], key: Key, search: _Search) -> list[list[Try]]:
    vocabulary = key.vocabulary
    strings = [text for text in batch if isinstance(text, str)]
    groups: list[list[Try]] = []
    if strings:
        if vocabulary is None:
            raise InputError("this key has no tokenizer, so it reads token ids and not text")
        thorough = search is _Search.EVEN or not key.engine.tolerates_noise
        passages = search is not _Search.NONE
        views = [readings(text, thorough=thorough, passages=passages) for text in strings]
        flat = [view.text for group in views for view in group]
        encoded = iter(vocabulary.encode_with_offsets(flat))
        groups = [
            [Try(key, one.ids, view, one) for view, one in zip(group, encoded, strict=False)]
            for group in views
        ]
    remaining = map(_without_echoes, groups)
    return [next(remaining) if isinstance(text, str) else [Try(key, text)] for text in batch]


def _without_echoes(tries: list[Try]) -> list[Try]:
    """A reading with the cells of the text as it stands is no further try, and is not paid for."""
    first, *others = tries
    return [first, *(one for one in others if not first.key.engine.reads_alike(first.ids, one.ids))]


def _verdicts(texts: list[list[Try]], fpr: float, search: _Search) -> list[Detection]:
    """Of texts that are given as their tries."""
    plans = [_plan(tries, fpr, search) for tries in texts]
    outcomes, verdicts = _outcomes(plans), []
    for tries, plan in zip(texts, plans, strict=True):
        passages = located(plan, outcomes)
        if search is _Search.STANDARD and not plan.share and plan.finds_whole(outcomes):
            for_show = _plan(tries, fpr, _Search.EVEN)
            passages = located(for_show, _outcomes([for_show]))
        verdicts.append(verdict(plan, outcomes, passages, has_spans=search is not _Search.NONE))
    return verdicts


def _plan(tries: list[Try], fpr: float, search: _Search) -> Plan:
    wholes = [one for one in tries if search is _Search.EVEN or not one.is_for_passages]
    if search is _Search.STANDARD and len(tries[0].ids) <= MOST_UNSEARCHED_TOKENS:
        return Plan(wholes, wholes, 0, fpr)
    return Plan(tries, wholes, _SHARES[search], fpr)


def _outcomes(plans: list[Plan]) -> Outcomes:
    """Each scheme is given all its tries at once."""
    work: defaultdict[tuple[Scheme, bool], dict[Try, float]] = defaultdict(dict)
    for plan in plans:
        log_level = math.log(plan.fpr) - math.log(plan.passage_count) if plan.share else 0.0
        for attempt in plan.tries:
            work[attempt.key.engine, plan.share > 0][attempt] = log_level
    outcomes: Outcomes = {}
    for (engine, is_searched), levels in work.items():
        texts = [attempt.ids for attempt in levels]
        found = (
            engine.search_all(texts, list(levels.values()))
            if is_searched
            else [(score, []) for score in engine.score_all(texts)]
        )
        outcomes.update(zip(levels, found, strict=True))
    return outcomes
