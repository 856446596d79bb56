"""How many tokens a detection needs under some settings, and which setting to recommend."""

import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from dlmark.detection.detector import detect
from dlmark.errors import InputError
from dlmark.generation.outputs import Output
from dlmark.generation.perplexity import losses
from dlmark.key import Key
from dlmark.models.base import Model
from dlmark.steering.strength import MOST_STRENGTH, strength_for

_STRIDE = 4
_STRONGER, _STRENGTHS_TRIED = 1.3, 4


@dataclass(frozen=True)
class Need:
    """Token counts are None where an output showed no evidence to go by."""

    variant: str
    typical_tokens: int | None  # the median over the outputs, extrapolated past their ends
    most_tokens: int | None
    found: int  # outputs that were found in their first tokens
    outputs: int
    exact: bool
    recommended: bool = False
    # The cost of steering:
    strength: float | None = None
    pushed_share: float | None = None
    log_probability_per_token: float | None = None  # given up, by the model's own account
    log_perplexity_rise: float | None = None  # by a judge, without repeated trigrams


Write = Callable[[str, Key | None, dict[str, Any]], Sequence[Output]]  # a name, a key and settings


def calibrate(
    model: Model,
    key: Key,
    sampling: dict[str, Any],
    write: Write,
    *,
    fpr: float,
    rate: float,
    tokens: int,
    judge: Model | None = None,
) -> list[Need]:
    """Try the exact policy and then rising strengths, until `rate` of the outputs are found in
    their first `tokens`. The last need is the one to recommend."""
    if not key.engine.exact:
        raise InputError(f"a {key.scheme} key like this one has no strength or policy to choose")
    if key.engine.policy == "exact":  # the same secret, so that strengths can be tried
        own = asdict(key.settings) | {"policy": "steer"}
        key = Key.create(key.scheme, model.vocabulary, secret=key.secret, **own)
    tried: dict[str, dict[str, Any]] = {}
    if model.settings(**sampling).temperature:
        tried["--policy exact"] = {"policy": "exact"}
    for strength in strengths_to_try(fpr, tokens, key.engine.tries):
        tried[f"--strength {strength:g}"] = {"strength": strength}

    needs: list[Need] = []
    for name, marking in tried.items():
        outputs = write(name, key, sampling | marking)
        need = _need(model, name, key, outputs, fpr, tokens)
        needs.append(replace(need, strength=marking.get("strength")))
        if need.found >= rate * need.outputs:
            break
    rise = None
    if judge and not need.exact:
        rise = _rise(judge, outputs, write("no mark", None, sampling))
    return [*needs[:-1], replace(needs[-1], recommended=True, log_perplexity_rise=rise)]


def strengths_to_try(fpr: float, tokens: int, tries: int) -> list[float]:
    """The steps pass through 1, so that the limits are not lifted where the default would do."""
    first = math.floor(math.log(strength_for(fpr, tokens, tries), _STRONGER))
    steps = range(first, first + _STRENGTHS_TRIED)
    return [min(math.ceil(20 * _STRONGER**step) / 20, MOST_STRENGTH) for step in steps]


def _need(
    model: Model, name: str, key: Key, outputs: Sequence[Output], fpr: float, tokens: int
) -> Need:
    needs = [tokens_needed(model, output.token_ids, key, fpr) for output in outputs]
    typical, most = (
        None if math.isinf(need) else math.ceil(need)
        for need in (statistics.median(needs), max(needs))
    )
    openings = [model.decode(output.token_ids[:tokens]) for output in outputs]
    found = sum(result.watermarked for result in detect(openings, key, fpr=fpr))
    need = Need(name, typical, most, found, len(outputs), outputs[0].exact)
    if need.exact:
        return need
    written = max(1, sum(len(output.token_ids) for output in outputs))
    return replace(
        need,
        pushed_share=sum(output.pushed or 0 for output in outputs) / written,
        log_probability_per_token=sum(output.given_up or 0 for output in outputs) / written,
    )


def _rise(judge: Model, marked: Sequence[Output], plain: Sequence[Output]) -> float | None:
    rises = [
        losses(judge, ours.text)["fresh"] - losses(judge, base.text)["fresh"]
        for ours, base in zip(marked, plain, strict=True)
        if ours.text and base.text
    ]
    return statistics.mean(rises) if rises else None


def tokens_needed(model: Model, token_ids: Sequence[int], key: Key, fpr: float) -> float:
    """The length from which on the output is found."""
    lengths = range(len(token_ids), 0, -_STRIDE)
    results = detect([model.decode(token_ids[:length]) for length in lengths], key, fpr=fpr)
    if not results or results[0].p_value == 1:
        return math.inf
    if not results[0].watermarked:  # evidence grows in line with length, less the cost of the tries
        overhead = math.log10(key.engine.tries)
        return lengths[0] * (overhead - math.log10(fpr)) / (overhead - results[0].log10_p)
    first_miss = next(
        (index for index, result in enumerate(results) if not result.watermarked), len(results)
    )
    return lengths[first_miss - 1]
