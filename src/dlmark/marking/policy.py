"""What is asked for, what the key holds, and what follows. Every entry point comes here."""

from collections.abc import Collection
from dataclasses import dataclass, replace

from dlmark.core.checks import check_integer
from dlmark.core.settings import Settings, setting
from dlmark.detection.detector import WRONG_TAG_RATE
from dlmark.errors import InputError
from dlmark.key import Key
from dlmark.marking.rates import rates, strength_for
from dlmark.schemes.base import Scheme
from dlmark.schemes.layered.scheme import MOST_STRENGTH

POLICIES = ("steer", "exact", "auto")
_USUAL_TARGET = 1e-6  # of a key that holds no policy, when it is told to steer
_TAG_MARGIN = 10  # for the readings and the search that a detector pays for
_EARLY_END_SHARE = 0.6  # of the length: where to be done, if the output may end early
STEER_WITHIN = 160  # tokens; a stop string, too, may end an output long before its length


@dataclass(frozen=True)
class Marking(Settings):
    """How to mark one output. What is left out follows the key."""

    tag: int | None = setting(None, "embed a number; the key must have tags")
    every_step: bool = setting(False, "gumbel as the paper wrote it; not exact")
    target_p: float | None = setting(
        None, "steer hard enough to reach this p-value; not exact", "P", above=0, below=1
    )
    guard: bool = setting(True, "keep steering away from code, syntax, numbers and names")
    policy: str | None = setting(
        None,
        "exact never steers; auto steers as the key says, or under an older key if decoding is "
        "greedy",
        choices=POLICIES,
    )
    strength: float | None = setting(
        None, "of the steady mark, in place of the key's", above=0, most=MOST_STRENGTH
    )

    def plan(self, key: Key, *, is_greedy: bool = False, keys: int = 1) -> "Plan":
        """Refuses what cannot be marked. A target allows for a detector that tries so many keys."""
        if not isinstance(key, Key):
            raise InputError("key must be a dlmark.Key; see Key.load")
        key.check_may_mark()
        scheme = key.engine.with_every_step() if self.every_step else key.engine
        if self.tag is not None:
            if not scheme.tags:
                raise InputError("this key has no tags; make one with keygen --tags N")
            check_integer("tag", self.tag, 0, scheme.tags - 1)
        self._check_policy(scheme)
        plan = Plan(scheme, self.tag, self.guard, self.target_p and self.target_p / keys)
        if scheme.policy == "steer" and self.policy != "exact":
            return replace(plan, strength=self.strength or scheme.settings.strength)
        is_told = self.policy == "steer" or (self.policy == "auto" and is_greedy)
        if is_told and scheme.exact and not scheme.policy:
            for_tag = 1 if self.tag is None else WRONG_TAG_RATE / _TAG_MARGIN
            return replace(plan, target_p=min(self.target_p or _USUAL_TARGET, for_tag) / keys)
        if self.policy == "auto":
            plan = replace(plan, target_p=None)
        if is_greedy and plan.needs_randomness:
            raise InputError(
                f"{key.scheme} cannot mark text at temperature 0, where sampling has no "
                f"randomness; raise the temperature, or {_how_to_steer(scheme)}, which is not exact"
            )
        return plan

    def check(self, key: Key | None, temperature: float) -> None:
        """Refuse what would come out unmarked, or would have no effect."""
        if key is not None:
            self.plan(key, is_greedy=not temperature)
        elif replace(self, guard=True) != Marking():
            raise InputError(
                "a tag, every-step noise, a target p-value, a policy and a strength each need a key"
            )

    def _check_policy(self, scheme: Scheme) -> None:
        asks_to_steer = self.target_p is not None or self.strength is not None
        if self.strength is not None and not scheme.policy:
            raise InputError(f"strength is for a layered key; steer {scheme.name} by target_p")
        if self.target_p is not None and not scheme.exact:
            raise InputError("a target p-value needs an exact scheme, without every-step noise")
        if self.policy == "exact" and not scheme.exact:
            raise InputError(f"policy is exact, which this {scheme.name} key never is")
        if self.policy == "exact" and asks_to_steer:
            raise InputError("target_p and strength are for steering, which policy exact rules out")
        if scheme.policy == "exact" and (asks_to_steer or self.policy == "steer"):
            raise InputError("this key was made with --policy exact, so it never steers")


@dataclass(frozen=True)
class Plan:
    """How one output is marked: steadily at a `strength`, or towards a target, or not steered."""

    scheme: Scheme
    tag: int | None = None
    guard: bool = True
    target_p: float | None = None
    strength: float | None = None

    @property
    def steers(self) -> bool:
        return self.target_p is not None or self.strength is not None

    @property
    def exact(self) -> bool:
        """Whether the output has the law of the unwatermarked sampler."""
        return self.scheme.exact and not self.steers

    @property
    def needs_randomness(self) -> bool:
        return not self.steers and not self.scheme.method.biases

    @property
    def has_deadline(self) -> bool:
        return self.steers and self.strength is None

    def horizon(self, length: int, end_ids: Collection[int]) -> float:
        """The tokens within which a target is due."""
        if not length:
            return STEER_WITHIN
        return min(_EARLY_END_SHARE * length, STEER_WITHIN) if end_ids else length

    def steady_rates(self, horizon: float) -> tuple[tuple[float, ...], float]:
        """Those of the layers, and the strength. A target may raise it, and never lowers it."""
        assert self.strength
        needed = strength_for(self.target_p, max(horizon, 1)) if self.target_p else 0
        strength = min(max(self.strength, needed), MOST_STRENGTH)
        return rates(strength, 0 if self.tag is None else self.scheme.tags), strength


def _how_to_steer(scheme: Scheme) -> str:
    if scheme.policy == "steer":
        return "steer, by leaving out --policy exact"
    if scheme.policy or not scheme.exact:
        return "steer with a key as dlmark keygen makes it"
    return "steer with --target-p 1e-6 (target_p in Python)"
