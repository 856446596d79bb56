"""How many tokens a detection needs under some settings, and which setting to recommend."""

import math
import statistics
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from dlmark.decoding.orders import ORDERS
from dlmark.decoding.orders.base import ByToken
from dlmark.detection.detector import detect
from dlmark.generation.outputs import Output
from dlmark.generation.perplexity import losses
from dlmark.key import Key
from dlmark.marking.rates import strength_for
from dlmark.models.base import Model
from dlmark.schemes.far import MOST_DISTANCE
from dlmark.schemes.layered.scheme import MOST_STRENGTH

_STRIDE = 4
_WARMER = 0.3
_STRONGER, _STRENGTHS_TRIED = 1.3, 3
_TARGET_SHARE = 0.1  # of the false-positive rate, so that a near miss is still found


@dataclass(frozen=True)
class Variant:
    name: str
    key: Key
    settings: dict[str, Any]
    keeps_sampling: bool = True


@dataclass(frozen=True)
class Need:
    """Token counts are None where an output showed no evidence to go by."""

    variant: str
    typical_tokens: int | None  # the median over the outputs
    most_tokens: int | None
    found: int  # outputs that were found at their full length; for the rest, need is extrapolated
    outputs: int
    exact: bool
    recommended: bool = False
    # The cost of steering:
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
    tokens: int = 100,
    judge: Model | None = None,
) -> list[Need]:
    """Recommends an exact setting that finds `rate` of the outputs, or else steering.

    Under a layered key, an output counts as found if its first and its last `tokens` each are.
    """
    if key.engine.policy:
        needs, outputs = _of_layers(model, key, sampling, write, fpr, rate, tokens)
    else:
        needs, outputs = _of_older_key(model, key, sampling, write, fpr, rate)
    if judge and outputs:
        rise = _rise(judge, outputs, write("no mark", None, sampling))
        needs[-1] = replace(needs[-1], log_perplexity_rise=rise)
    return needs


def _of_layers(
    model: Model,
    key: Key,
    sampling: dict[str, Any],
    write: Write,
    fpr: float,
    rate: float,
    tokens: int,
) -> tuple[list[Need], Sequence[Output]]:
    """The last need is the one to recommend. The outputs are its own, if they were steered."""
    if key.engine.policy == "exact":  # the same secret, so that strengths can be tried
        own = asdict(key.settings) | {"policy": "steer"}
        key = Key.create(key.scheme, model.vocabulary, secret=key.secret, **own)
    is_sampled = model.settings(**sampling).temperature > 0
    options: dict[str, dict[str, Any]] = (
        {"--policy exact": {"policy": "exact"}} if is_sampled else {}
    )
    for step in range(_STRENGTHS_TRIED):
        strength = min(
            math.ceil(20 * strength_for(fpr, tokens) * _STRONGER**step) / 20, MOST_STRENGTH
        )
        options[f"--strength {strength:g}"] = {"strength": strength}
    needs: list[Need] = []
    for name, marking in options.items():
        outputs = write(name, key, sampling | marking)
        ends = [ids for one in outputs for ids in (one.token_ids[:tokens], one.token_ids[-tokens:])]
        found = [one.watermarked for one in detect(list(map(model.decode, ends)), key, fpr=fpr)]
        need = _need(model, Variant(name, key, marking), outputs, fpr)
        needs.append(replace(need, found=sum(map(min, found[::2], found[1::2]))))
        if needs[-1].found >= rate * len(outputs):
            break
    needs[-1] = replace(needs[-1], recommended=True)
    return needs, () if needs[-1].exact else outputs


def _of_older_key(
    model: Model, key: Key, sampling: dict[str, Any], write: Write, fpr: float, rate: float
) -> tuple[list[Need], Sequence[Output]]:
    needs: list[Need] = []
    for variant in _variants(model, key, sampling):
        need = _need(model, variant, write(variant.name, variant.key, variant.settings), fpr)
        will_do = variant.keeps_sampling and need.exact and need.found >= rate * need.outputs
        needs.append(replace(need, recommended=will_do and not any(n.recommended for n in needs)))
    if any(need.recommended for need in needs):
        return needs, ()

    steered = _steered(model, key, sampling, fpr * _TARGET_SHARE)
    outputs = write(steered.name, steered.key, steered.settings)
    return [*needs, replace(_need(model, steered, outputs, fpr), recommended=True)], outputs


def _variants(model: Model, key: Key, sampling: dict[str, Any]) -> Iterator[Variant]:
    """The settings as given, then each single change that is worth a try."""
    settings = model.settings(**sampling)
    if settings.temperature or key.engine.method.biases:
        yield Variant("as given", key, sampling)
    warmer = round(settings.temperature + _WARMER, 2) if settings.temperature else 0.8
    yield Variant(f"--temperature {warmer:g}", key, {**sampling, "temperature": warmer}, False)
    if not settings.temperature:
        return
    # From the most robust to edits to the least.
    others: dict[str, dict[str, Any]] = {"pair": {}, "gumbel": {}, "far": {}}
    if settings.block_length:
        others["far"] = {"distance": min(settings.block_length, MOST_DISTANCE)}
    for scheme, own in others.items():
        tags: dict[str, Any] = {"tags": key.engine.tags} if key.engine.tags else {}
        if scheme != key.scheme and not (tags and scheme == "gumbel"):
            name = " ".join([f"--scheme {scheme}", *(f"--{n} {value}" for n, value in own.items())])
            other = Key.create(scheme, model.vocabulary, secret=key.secret, **own, **tags)
            yield Variant(name, other, sampling)
    if settings.block_length != 1:
        # An order that looks at the sampled token uses up some of its randomness.
        is_by_token = isinstance(settings.order, ByToken)
        order = "entropy" if is_by_token or settings.remasking == "random" else "random"
        unread = set(settings.order.reads) - set(ORDERS[order].reads)
        kept = {name: value for name, value in sampling.items() if name not in unread}
        yield Variant(f"--remasking {order}", key, {**kept, "remasking": order}, False)


def _steered(model: Model, key: Key, sampling: dict[str, Any], target: float) -> Variant:
    flags = []
    if not key.engine.exact:
        flags, key = ["--scheme pair"], Key.create("pair", model.vocabulary, secret=key.secret)
    own = asdict(key.settings)
    # Streams give a sampler variety. Greedy decoding has none, yet the detector pays for them.
    if key.scheme == "pair" and own["streams"] > 1 and not model.settings(**sampling).temperature:
        flags.append("--streams 1")
        own["streams"] = 1
        key = Key.create("pair", model.vocabulary, secret=key.secret, **own)
    name = " ".join([*flags, f"--target-p {target:g}"])
    return Variant(name, key, {**sampling, "target_p": target})


def _need(model: Model, variant: Variant, outputs: Sequence[Output], fpr: float) -> Need:
    needs = [tokens_needed(model, output.token_ids, variant.key, fpr) for output in outputs]
    typical, most = (
        None if math.isinf(need) else math.ceil(need)
        for need in (statistics.median(needs), max(needs))
    )
    found = sum(need <= len(output.token_ids) for need, output in zip(needs, outputs, strict=True))
    need = Need(variant.name, typical, most, found, len(outputs), outputs[0].exact)
    if outputs[0].pushed is None:
        return need
    tokens = max(1, sum(len(output.token_ids) for output in outputs))
    return replace(
        need,
        pushed_share=sum(output.pushed or 0 for output in outputs) / tokens,
        log_probability_per_token=sum(output.given_up or 0 for output in outputs) / tokens,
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
