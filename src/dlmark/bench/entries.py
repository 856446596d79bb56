"""What `--scheme NAME:SETTING=VALUE,VALUE` enters in a comparison: a scheme at each strength."""

from dataclasses import dataclass, replace
from itertools import product
from typing import Any

from dlmark.bench import rivals  # noqa: F401 (registers them)
from dlmark.bench.context import Arm, Bench
from dlmark.core.settings import Setting, Value, declared, setting
from dlmark.decoding.settings import Sampling
from dlmark.errors import InputError
from dlmark.key import Key
from dlmark.marking.policy import Marking
from dlmark.schemes import find_scheme
from dlmark.schemes.older.profiles import PROFILES

_NAMED = PROFILES | {"paper": ("gumbel", {"every_step": True})}
_STEADY, _TARGETS, _DELTAS = [0.75, 1.0, 1.75], [1e-3, 1e-8, 1e-16], [2.0, 4.0, 8.0]
_STRENGTHS = ("strength", "delta", "target_p")
_WORDS = {"none": None, "true": True, "false": False}
_TARGET = next(item for item in declared(Marking) if item.name == "target_p")


@dataclass(frozen=True)
class _Size:
    count: int = setting(1, "texts; else --count", least=1, most=10**6)


@dataclass(frozen=True)
class Entry:
    family: str  # what all its strengths share
    strength: str
    arm: Arm
    exact: bool
    steered: bool
    plain: Arm  # the same sampler without a mark
    count: int

    @property
    def name(self) -> str:
        return ", ".join(filter(None, [self.family, self.strength]))


def entries(
    bench: Bench, choice: str, plain: Arm | None = None, *, sweep: bool = True
) -> list[Entry]:
    """One for each combination of the values. With `sweep`, a strength left open takes several.

    `plain` gives the model and the sampling, where they are not the run's.
    """
    name, *parts = map(str.strip, choice.split(":"))
    scheme, fixed = _NAMED.get(name, (name, {}))
    own = {item.name: item for item in declared(find_scheme(scheme).Settings)}
    others = {item.name: item for item in (_TARGET, *declared(_Size), *declared(Sampling))}
    values: dict[str, list[Value]] = {}
    for part in parts:
        label, _, listed = part.partition("=")
        if not listed or (label := label.strip().replace("-", "_")) not in own | others:
            raise InputError(
                f"--scheme {choice}: write {name}:SETTING=VALUE,VALUE with one of "
                f"{', '.join(own)}, target_p or count, or a sampling setting"
            )
        values.setdefault(label, []).extend(_values(own.get(label) or others[label], listed))

    found = []
    for chosen in _combinations(values):
        count = chosen.pop("count", bench.count)
        others["count"].check(count)
        shared = {label: value for label, value in chosen.items() if label not in _STRENGTHS}
        base = (plain or Arm(None)).using(
            **{label: value for label, value in shared.items() if label not in own}
        )
        temperature = bench.model(base.model).settings(**bench.options_of(base)).temperature

        def arm_of(all_values: dict[str, Any], base: Arm = base) -> Arm:
            settings = {label: value for label, value in all_values.items() if label in own}
            arm = replace(base, scheme=scheme, key_settings={**fixed, **settings})
            return arm.using(target_p=target) if (target := all_values.get("target_p")) else arm

        is_open = sweep and not set(chosen) & set(_STRENGTHS)
        open_values = _sweep(bench.key_of(arm_of(chosen)), temperature) if is_open else {}
        for swept in _combinations(open_values):
            point = chosen | swept
            key, target = bench.key_of(arm := arm_of(point)), point.get("target_p")
            plan = Marking(target_p=target).plan(key, is_greedy=not temperature)
            strength = spelled({label: point.get(label) for label in _STRENGTHS})
            family = f"{name} {spelled(shared)}".strip()
            found.append(Entry(family, strength, arm, plan.exact, plan.steers, base, count))
    return found


def _combinations(values: dict[str, list[Value]]) -> list[dict[str, Any]]:
    combinations = dict.fromkeys(product(*values.values()))
    return [dict(zip(values, combination, strict=True)) for combination in combinations]


def _sweep(key: Key, temperature: float) -> dict[str, list[Value]]:
    if policy := key.engine.policy:
        return {"strength": [*_STEADY]} if policy == "steer" else {}
    if key.engine.exact:
        return {"target_p": [None, *_TARGETS] if temperature else [*_TARGETS]}
    return {"delta": [*_DELTAS]} if hasattr(key.settings, "delta") else {}


def _values(item: Setting, listed: str) -> list[Value]:
    if item.kind is str and item.choices is None:  # its own value may hold commas
        return [listed]
    words = [word.strip().lower() for word in listed.split(",")]
    parse = int if item.kind is bool else item.kind
    try:
        return [_WORDS[word] if word in _WORDS else parse(word) for word in words]
    except ValueError:
        raise InputError(f"{item.name} must be {item.allowed}") from None


def spelled(settings: dict[str, Any]) -> str:
    return " ".join(
        f"{label}={value:g}" if isinstance(value, float) else f"{label}={value}"
        for label, value in settings.items()
        if value is not None
    )
