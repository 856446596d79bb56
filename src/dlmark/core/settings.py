"""Settings, each declared once. Checks, flags, request schemas and the reference follow.

To add one, add a field with `setting(default, help)` to `Sampling`, `Marking`, `Prompting`,
`Loading` or a scheme's `Settings`, and run `python -m dlmark.cli.reference` for the typed keyword
and the reference. Older keys take a new scheme setting's default, so that default must do what the
scheme did before.
"""

import math
import operator
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, fields
from functools import cache
from numbers import Integral, Real
from typing import Any, TypeVar, get_args, get_type_hints

from dlmark.errors import InputError

Value = bool | int | float | str | None
T = TypeVar("T")

_NOUNS = {bool: "true or false", int: "a whole number", float: "a finite number", str: "text"}


@dataclass(frozen=True)
class Setting:
    name: str
    kind: type  # bool, int, float or str
    optional: bool  # None is a value too
    default: Value
    help: str = ""
    metavar: str | None = None
    least: float | None = None
    above: float | None = None
    most: float | None = None
    below: float | None = None
    choices: Collection[str] | None = None

    @property
    def flag(self) -> str:
        return f"--{self.name.replace('_', '-')}"

    @property
    def allowed(self) -> str:
        """The values that it takes, in words."""
        if self.choices is not None:
            return f"one of {', '.join(self.choices)}"
        if self.least is not None and self.most is not None:
            return f"{_NOUNS[self.kind]} from {self.least:,} to {self.most:,}"
        bounds = {"at least": self.least, "above": self.above}
        bounds |= {"at most": self.most, "below": self.below}
        limits = [f"{words} {bound:,}" for words, bound in bounds.items() if bound is not None]
        return ", ".join(filter(None, [_NOUNS[self.kind], " and ".join(limits)]))

    def check(self, value: Any) -> None:
        if not ((value is None and self.optional) or self._allows(value)):
            raise InputError(f"{self.name} must be {self.allowed}")

    def _allows(self, value: Any) -> bool:
        if self.kind is bool:
            return isinstance(value, int) and value in (0, 1)
        if self.kind is str:
            return isinstance(value, str) and (self.choices is None or value in self.choices)
        if isinstance(value, bool) or not isinstance(value, Integral if self.kind is int else Real):
            return False
        bounds = zip(
            (operator.ge, operator.gt, operator.le, operator.lt),
            (self.least, self.above, self.most, self.below),
            strict=True,
        )
        number: Any = value
        return abs(number) < math.inf and all(
            bound is None or holds(number, bound) for holds, bound in bounds
        )


def setting(
    default: T,
    help: str,
    metavar: str | None = None,
    *,
    least: float | None = None,
    above: float | None = None,
    most: float | None = None,
    below: float | None = None,
    choices: Collection[str] | None = None,
) -> T:
    """A field of a frozen dataclass that derives from `Settings`."""
    bounds = {"least": least, "above": above, "most": most, "below": below}
    metadata = {"help": help, "metavar": metavar, "choices": choices, **bounds}
    return field(default=default, metadata=metadata)


def declared(settings: Any) -> tuple[Setting, ...]:
    """The settings of a dataclass."""
    return _declared(settings)


@cache
def _declared(settings: Any) -> tuple[Setting, ...]:
    hints, found = get_type_hints(settings), []
    for item in fields(settings):
        kinds = get_args(hints[item.name]) or (hints[item.name],)
        default: Any = item.default
        found.append(Setting(item.name, kinds[0], type(None) in kinds, default, **item.metadata))
    return tuple(found)


def given(settings: Any, values: Mapping[str, Any]) -> dict[str, Any]:
    """Those of the values that belong to this dataclass. None stands for "not given"."""
    names = (item.name for item in declared(settings))
    return {name: values[name] for name in names if values.get(name) is not None}


def refuse_unknown(values: Mapping[str, object], known: Collection[str]) -> None:
    if unknown := sorted(set(values) - set(known)):
        raise InputError(f"unknown setting {unknown[0]!r}; there are {', '.join(sorted(known))}")


@dataclass(frozen=True)
class Settings:
    """Checks every field against its declaration."""

    def __post_init__(self) -> None:
        for item in declared(type(self)):
            item.check(getattr(self, item.name))
