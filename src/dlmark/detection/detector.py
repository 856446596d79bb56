"""From texts and keys to verdicts. Every key, reading and kind of search is paid for here."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from itertools import chain
from typing import Any, TypeVar, overload

import numpy as np

from dlmark.core.arrays import Ints
from dlmark.core.checks import check_number
from dlmark.core.encoding import Encoded
from dlmark.core.tails import best_of
from dlmark.detection.readings import Reading, as_seen, readings
from dlmark.detection.result import FEWEST_SCORED, Detection, Span, p_values
from dlmark.errors import InputError, TooLargeError
from dlmark.key import Key
from dlmark.keyring import reconciled, usable
from dlmark.schemes.base import ID_LIMIT, Passage, Scheme, Score

DEFAULT_FPR = 1e-3
MOST_CHARACTERS = 20_000_000
WRONG_TAG_RATE = 1e-6
# `judge` searches any text that is long enough to bury a passage. A search of all windows needs so
# much evidence that it hardly feels a small share of the level, and a weak whole text would.
MOST_UNSEARCHED_TOKENS, PASSAGES_SHARE = 128, 0.1
_LEAST_REST, _UNMARKED_FROM_P = 0.2, 0.05  # for calling a text marked only in part
_BATCH_TEXTS, _BATCH_CHARACTERS = 256, 1_000_000

T = TypeVar("T")
Keys = Key | Sequence[Key]
Text = str | Sequence[int]


class _Search(Enum):
    NONE = auto()
    EVEN = auto()  # `locate`: the whole text and its windows get half of the level each
    STANDARD = auto()


@dataclass(frozen=True, eq=False, slots=True)
class _Try:
    """One reading of a text under one key."""

    key: Key
    ids: Ints
    reading: Reading | None = None
    encoded: Encoded | None = None
    reads_tag: bool = True

    @property
    def is_for_passages(self) -> bool:
        return self.reading is not None and self.reading.is_for_passages


_SHARES = {_Search.NONE: 0, _Search.EVEN: 0.5, _Search.STANDARD: PASSAGES_SHARE}
_Outcomes = dict[_Try, tuple[Score, list[Passage]]]


@overload
def detect(
    texts: Text, key: Keys, *, fpr: float = ..., locate: bool = ..., tags: bool = ...
) -> Detection: ...  # type: ignore[overload-overlap]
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
    A key whose tokenizer is not to be had is named in `keys_not_tried`, unless all are so.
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
    """Like `detect`, by the one rule of the command, of `scan` and of the service.

    A text of more than 128 tokens is judged whole at nine tenths of `fpr`, and searched for
    passages at one tenth. A shorter one is judged whole.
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
    leaks = {key.id: since for key in keys if (since := key.compromised_since)}
    for batch in batched(map(_checked, texts), len):
        by_key = [_tries(batch, one, search) for one in tried]
        tries = [list(chain(*groups)) for groups in zip(*by_key, strict=True)]
        if not tags:
            tries = [[replace(one, reads_tag=False) for one in own] for own in tries]
        for text, found in zip(batch, _verdicts(tries, fpr, search), strict=True):
            is_partial = _is_partial(text, found, tried)
            if is_partial or untried:
                found = replace(found, partial=is_partial, keys_not_tried=untried)
            yield _after_leaks(found, leaks) if leaks else found


def _after_leaks(found: Detection, leaks: dict[str, str]) -> Detection:
    """Whoever holds a key can forge its seal too, so a compromised one confirms nothing."""
    since = leaks.get(found.key_id or "")
    spans = found.spans and tuple(
        replace(
            span,
            confirmed=span.confirmed and not since and span.key_id not in leaks,
            compromised_since=leaks.get(span.key_id),
        )
        for span in found.spans
    )
    return replace(
        found, confirmed=found.confirmed and not since, compromised_since=since, spans=spans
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
    batch, size = [], 0
    for item in items:
        batch.append(item)
        size += size_of(item)
        if len(batch) == _BATCH_TEXTS or size >= _BATCH_CHARACTERS:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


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


def _tries(batch: list[str | Ints], key: Key, search: _Search) -> list[list[_Try]]:
    vocabulary = key.vocabulary
    strings = [text for text in batch if isinstance(text, str)]
    groups: list[list[_Try]] = []
    if strings:
        if vocabulary is None:
            raise InputError("this key has no tokenizer, so it reads token ids and not text")
        thorough = search is _Search.EVEN or not key.engine.tolerates_noise
        passages = search is not _Search.NONE
        views = [readings(text, thorough=thorough, passages=passages) for text in strings]
        flat = [view.text for group in views for view in group]
        encoded = iter(vocabulary.encode_with_offsets(flat))
        groups = [
            [_Try(key, one.ids, view, one) for view, one in zip(group, encoded, strict=False)]
            for group in views
        ]
    remaining = map(_without_echoes, groups)
    return [next(remaining) if isinstance(text, str) else [_Try(key, text)] for text in batch]


def _without_echoes(tries: list[_Try]) -> list[_Try]:
    """A reading with the cells of the text as it stands is no further try, and is not paid for."""
    first, *others = tries
    return [first, *(one for one in others if not first.key.engine.reads_alike(first.ids, one.ids))]


def _verdicts(texts: list[list[_Try]], fpr: float, search: _Search) -> list[Detection]:
    """Of texts that are given as their tries."""
    share = _SHARES[search]
    is_short = [
        search is _Search.STANDARD and len(tries[0].ids) <= MOST_UNSEARCHED_TOKENS
        for tries in texts
    ]
    plans = [
        ([one for one in tries if not one.is_for_passages], 0) if short else (tries, share)
        for tries, short in zip(texts, is_short, strict=True)
    ]
    outcomes = _outcomes(plans, fpr)
    verdicts = [_verdict(tries, own, outcomes, fpr, search is _Search.EVEN) for tries, own in plans]
    for index in np.flatnonzero(is_short):
        # Its passages are only for show, and have no say in the verdict.
        found = verdicts[index]
        shown = _verdicts([texts[index]], fpr, _Search.EVEN)[0].spans if found.watermarked else ()
        verdicts[index] = replace(found, spans=shown)
    return verdicts


def _outcomes(plans: list[tuple[list[_Try], float]], fpr: float) -> _Outcomes:
    """Each scheme is given all its tries at once. A plan with a share of the level is searched."""
    work: defaultdict[tuple[Scheme, bool], dict[_Try, float]] = defaultdict(dict)
    for tries, share in plans:
        log_level = math.log(fpr) - math.log(len(tries) / share) if share else 0.0
        for attempt in tries:
            work[attempt.key.engine, share > 0][attempt] = log_level
    outcomes: _Outcomes = {}
    for (engine, is_searched), levels in work.items():
        texts = [attempt.ids for attempt in levels]
        found = (
            engine.search_all(texts, list(levels.values()))
            if is_searched
            else [(score, []) for score in engine.score_all(texts)]
        )
        outcomes.update(zip(levels, found, strict=True))
    return outcomes


def _verdict(
    tries: list[_Try], share: float, outcomes: _Outcomes, fpr: float, all_whole: bool
) -> Detection:
    """The whole text and its windows each pay for their tries, and for their share of the level."""
    wholes = [attempt for attempt in tries if all_whole or not attempt.is_for_passages]
    scores = [(_corrected(outcomes[one][0], len(wholes) / (1 - share)), one) for one in wholes]
    passages = [(passage, attempt) for attempt in tries for passage in outcomes[attempt][1]]
    whole, read = min(scores, key=lambda pair: pair[0].log_p)
    p_value, log10_p = p_values(whole.log_p)
    is_found, key_id, tag = p_value <= fpr, read.key.id, None
    if is_found:
        tag = _sure_tag(read, read.ids, outcomes[read][0], len(wholes) / (1 - share), fpr)

    spans = _spans(passages, len(tries), share, fpr) if share else None
    for span in spans or ():
        if span.log10_p < log10_p:
            p_value, log10_p, key_id, tag = span.p_value, span.log10_p, span.key_id, span.tag

    # Only the key that matched can confirm, though it has paid for all that were tried.
    own = [score for score, attempt in scores if attempt.key.id == key_id]
    by_pairs = min((one.pairs_log_p for one in own if one.pairs_log_p is not None), default=None)
    by_seal = min((one.seal_log_p for one in own if one.seal_log_p is not None), default=None)
    in_passages = [
        _corrected(passage.score, len(tries) / share)
        for passage, attempt in passages
        if attempt.key.id == key_id
    ]
    watermarked = p_value <= fpr
    confirmed = watermarked and any(_is_sealed(score, fpr) for score in (*own, *in_passages))
    if spans and not confirmed:
        spans = tuple(replace(span, confirmed=False) for span in spans)
    return Detection(
        watermarked=watermarked,
        p_value=p_value,
        log10_p=log10_p,
        tokens=len(tries[0].ids),
        scored=whole.scored,
        too_short=not watermarked and whole.scored < FEWEST_SCORED,
        key_id=key_id if watermarked else None,
        tag=tag,
        mean_score=whole.mean_score,
        z=whole.z,
        spans=spans,
        confirmed=confirmed,
        pairs_log10_p=None if by_pairs is None else p_values(by_pairs)[1],
        seal_log10_p=None if by_seal is None else p_values(by_seal)[1],
    )


def _is_partial(text: str | Ints, found: Detection, keys: list[Key]) -> bool:
    """The edges of passages are estimates, so what lies outside them is judged as well."""
    if not found.spans:
        return False
    edges = [0, *(edge for span in found.spans for edge in (span.start, span.end)), len(text)]
    gaps: list[Any] = [text[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True)]
    rest = as_seen("".join(gaps)) if isinstance(text, str) else np.concatenate(gaps)
    if len(rest) < _LEAST_REST * len(as_seen(text) if isinstance(text, str) else text):
        return False
    [outside] = _detections([rest], keys, _UNMARKED_FROM_P, _Search.NONE, tags=False)
    return not outside.watermarked and not outside.too_short


def _corrected(score: Score, count: float) -> Score:
    if count == 1:
        return score
    log_ps = {name: getattr(score, name) for name in ("log_p", "pairs_log_p", "seal_log_p")}
    paid: dict[str, Any] = {name: p and best_of(p, count) for name, p in log_ps.items()}
    return replace(score, **paid)


def _is_sealed(score: Score, fpr: float) -> bool:
    return score.seal_log_p is not None and score.seal_log_p <= math.log(fpr)


def _sure_tag(attempt: _Try, ids: Ints, score: Score, count: float, fpr: float) -> int | None:
    """Tags have independent tables, so a wrong one scores this high only by a false positive."""
    if not attempt.reads_tag:
        return None
    tag, log_p = attempt.key.engine.read_tag(ids, score)
    return tag if best_of(log_p, count) <= math.log(min(fpr, WRONG_TAG_RATE)) else None


def _spans(
    passages: list[tuple[Passage, _Try]], tries: int, share: float, fpr: float
) -> tuple[Span, ...]:
    """The passages of all tries; where two overlap by more than an edge, the stronger."""
    if not passages:
        return ()
    candidates = []
    for passage, attempt in passages:
        start, end = passage.start, passage.end
        if attempt.reading is not None and attempt.encoded is not None:
            start = attempt.encoded.characters(start)[0]
            end = attempt.encoded.characters(end - 1)[1]
            start = end - len(attempt.reading.text[start:end].lstrip())
            start, end = attempt.reading.original_span(start, end)
        log_p = _corrected(passage.score, tries / share).log_p
        # It stands only in a text that is confirmed, so it need not share the level with that.
        is_sealed = _is_sealed(_corrected(passage.score, tries), fpr)
        span = Span(start, end, *p_values(log_p), attempt.key.id, None, is_sealed)
        candidates.append((span, passage, attempt))

    kept = []
    taken = np.zeros(max(span.end for span, _, _ in candidates), dtype=bool)
    for span, passage, attempt in sorted(
        candidates, key=lambda one: (not one[0].confirmed, one[0].log10_p)
    ):
        if taken[span.start : span.end].mean() < 0.5:
            taken[span.start : span.end] = True
            ids = attempt.ids[passage.start : passage.end]
            tag = _sure_tag(attempt, ids, passage.score, tries / share, fpr)
            kept.append(replace(span, tag=tag))
    return tuple(sorted(kept, key=lambda span: span.start))
