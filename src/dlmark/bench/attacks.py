"""The attacks of a comparison, by the name that `--attack` takes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from dlmark.bench import rewriting
from dlmark.bench.context import Bench
from dlmark.errors import InputError


@dataclass(frozen=True)
class Attack:
    apply: Callable[[Bench, list[str]], list[str]]
    takes_model: bool = False  # which is slow, and may change the meaning unseen


def _edit(name: str) -> Attack:
    return Attack(partial(Bench.edited, edit=name))


ATTACKS = {
    "mixed": _edit("10% mixed"),
    "deleted": _edit("30% deleted"),
    "replaced": _edit("30% replaced"),
    "shuffled": _edit("sentences shuffled"),
    "cut": _edit("first half cut"),
    "remasked": Attack(partial(rewriting.remasked, share=0.3), True),
    "translated": Attack(rewriting.translated, True),
    "rewritten": Attack(
        lambda bench, texts: rewriting.rewritten(bench, texts, bench.rewriter), True
    ),
}


def chosen(names: Sequence[str], also: Sequence[str] = ()) -> dict[str, Attack]:
    """Those that take no model, and those that are named. The caller makes those of `also`."""
    known = ("all", *ATTACKS, *also)
    if unknown := [name for name in names if name not in known]:
        raise InputError(f"there is no attack {unknown[0]!r}; there are {', '.join(known)}")
    return {
        name: attack
        for name, attack in ATTACKS.items()
        if not attack.takes_model or {name, "all"} & set(names)
    }
