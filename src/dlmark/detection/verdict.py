"""From the scores of one text's tries to a result that does not contradict itself."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

from dlmark.detection.passages import Located, apart
from dlmark.detection.result import FEWEST_SCORED, Detection, Span, p_values
from dlmark.detection.tags import tagged
from dlmark.detection.tries import Outcomes, Plan
from dlmark.key import Key

_LEAST_OWN_SEAL = math.log(0.05)  # of a passage that the whole text's seal vouches for


def verdict(
    plan: Plan, outcomes: Outcomes, passages: list[Located], *, has_spans: bool
) -> Detection:
    """Passages from another plan are only for show: they find nothing, and confirm nothing."""
    wholes = plan.whole_scores(outcomes)
    scores = [(one.key, score) for one, score in wholes.items()]
    scores += [(one.attempt.key, one.score) for one in passages if one.plan is plan]
    findings = [(key, score) for key, score in scores if plan.passes(score)]
    # A sound key's finding stands, however strong that of a compromised one is beside it.
    sound = [(key, score) for key, score in findings if not key.compromised_since]
    key, best = min(sound or scores, key=lambda pair: pair[1].log_p)

    own = {one: score for one, score in wholes.items() if one.key is key}
    read = min(own, key=lambda one: own[one].log_p)
    p_value, log10_p = p_values(best.log_p)
    found = Detection(
        watermarked=bool(findings),
        p_value=p_value,
        log10_p=log10_p,
        tokens=len(plan.tries[0].ids),
        scored=own[read].scored,
        too_short=not findings and own[read].scored < FEWEST_SCORED,
        key_id=key.id if findings else None,
        tag=None,
        mean_score=own[read].mean_score,
        z=own[read].z,
        spans=() if has_spans else None,
        pairs_log10_p=_least(score.pairs_log_p for score in own.values()),
        seal_log10_p=_least(score.seal_log_p for score in own.values()),
    )
    if not findings:
        return found

    whole = outcomes[read][0] if plan.passes(own[read]) else None
    tags = tagged(plan, read, whole, apart(passages))
    # Whoever holds a key can forge its seal too, so a compromised one confirms nothing.
    is_sealed = bool(sound) and any(plan.is_sealed(score) for one, score in scores if one is key)
    confirmed, spans = _confirmed(is_sealed, key, tags.passages)
    matched = [*(one for one, _ in findings), *(one.attempt.key for one in passages)]
    since = min(filter(None, (one.compromised_since for one in matched)), default=None)
    return replace(
        found,
        tag=tags.tag,
        tag_note=tags.note,
        spans=spans if has_spans else None,
        confirmed=confirmed,
        compromised_since=since,
        partly_compromised=bool(since and sound),
    )


def _confirmed(
    is_sealed: bool, key: Key, passages: Sequence[Located]
) -> tuple[bool, tuple[Span, ...]]:
    """A text with passages under its key is confirmed if, and only if, one of those is.

    If none passes alone, the text's seal vouches for the one with the best of its own. So a passage
    is confirmed by mistake only in a text that is.
    """
    spans = [replace(one.span, confirmed=one.span.confirmed and is_sealed) for one in passages]
    own = [index for index, one in enumerate(passages) if one.attempt.key is key]
    if not is_sealed or not own or any(spans[index].confirmed for index in own):
        return is_sealed, tuple(spans)
    log_p, best = min((key.engine.score(passages[n].ids).seal_log_p or 0, n) for n in own)
    if log_p > _LEAST_OWN_SEAL:
        return False, tuple(replace(span, confirmed=False) for span in spans)
    spans[best] = replace(spans[best], confirmed=True)
    return True, tuple(spans)


def _least(log_ps: Iterable[float | None]) -> float | None:
    return min((p_values(log_p)[1] for log_p in log_ps if log_p is not None), default=None)
