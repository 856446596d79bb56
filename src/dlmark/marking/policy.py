"""What is asked for, what the key holds, and what follows. Every entry point comes here."""

import warnings
from dataclasses import dataclass, replace

from dlmark.core.checks import check_integer
from dlmark.core.settings import Settings, setting
from dlmark.errors import InputError
from dlmark.key import Key
from dlmark.schemes.base import Scheme
from dlmark.steering.strength import MOST_STRENGTH, USUAL_TOKENS, strength_for

POLICIES = ("steer", "exact")


@dataclass(frozen=True)
class Marking(Settings):
    """How to mark one output. What is left out follows the key."""

    tag: int | None = setting(None, "a number to carry in the mark; needs a key with tags")
    every_step: bool = setting(
        False, "use gumbel as the paper wrote it, which is not distortion-free"
    )
    target_p: float | None = setting(
        None,
        f"raise the strength until {USUAL_TOKENS} tokens, or a shorter length, reach this p-value",
        "P",
        above=0,
        below=1,
    )
    guard: bool = setting(True, "keep steering away from code, numbers, names and quotations")
    policy: str | None = setting(
        None,
        "exact is distortion-free and needs sampling; steer also works for older schemes",
        choices=POLICIES,
    )
    strength: float | None = setting(
        None,
        "how hard to steer, if not as the key says; above 1 it lifts the limits on what may change",
        above=0,
        most=MOST_STRENGTH,
    )

    def plan(
        self, key: Key, *, is_greedy: bool = False, keys: int = 1, has_prompt: bool = True
    ) -> "Plan":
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
        plan = Plan(scheme, self.tag, self.guard)
        if self._asks_to_steer or (scheme.policy == "steer" and self.policy != "exact"):
            if not (self.guard and (lack := _lack_of_guard(scheme, has_prompt))):
                strength = self.strength or getattr(scheme.settings, "strength", 1.0)
                target_p = self.target_p and self.target_p / keys
                return replace(plan, strength=strength, target_p=target_p)
            if self._asks_to_steer or is_greedy:
                raise InputError(f"steering needs {lack}")
            warnings.warn(
                f"marking without steering, which finds less and needs sampling; steering needs "
                f"{lack}",
                stacklevel=3,
            )
        if is_greedy and not scheme.method.biases:
            raise InputError(
                f"{key.scheme} cannot mark text at temperature 0, where sampling has no "
                f"randomness; raise the temperature, or {_how_to_steer(scheme)}, which is not "
                "distortion-free"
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

    @property
    def _asks_to_steer(self) -> bool:
        return self.policy == "steer" or self.target_p is not None or self.strength is not None

    def _check_policy(self, scheme: Scheme) -> None:
        if self.policy == "exact" and not scheme.exact:
            raise InputError(f"policy is exact, which this {scheme.name} key never is")
        if not self._asks_to_steer:
            return
        if not scheme.exact:
            raise InputError("steering needs a distortion-free scheme, without every-step noise")
        if self.policy == "exact":
            raise InputError("target_p and strength are for steering, which policy exact rules out")
        if scheme.policy == "exact":
            raise InputError("this key was made with --policy exact, so it never steers")


@dataclass(frozen=True)
class Plan:
    """How one output is marked. It is steered if it has a strength."""

    scheme: Scheme
    tag: int | None = None
    guard: bool = True
    target_p: float | None = None
    strength: float | None = None

    @property
    def steers(self) -> bool:
        return self.strength is not None

    @property
    def exact(self) -> bool:
        """Whether the output has the law of the unwatermarked sampler."""
        return self.scheme.exact and not self.steers

    @property
    def needs_randomness(self) -> bool:
        return not self.steers and not self.scheme.method.biases

    def strength_within(self, length: int) -> float:
        """For an output of at most this length, or 0 if unknown. A target never lowers it."""
        assert self.strength
        tokens = min(length or USUAL_TOKENS, USUAL_TOKENS)
        needed = strength_for(self.target_p, tokens, self.scheme.tries) if self.target_p else 0
        return max(self.strength, needed)

    def lifts_limits(self, length: int = 0) -> bool:
        return self.steers and self.strength_within(length) > 1


def _lack_of_guard(scheme: Scheme, has_prompt: bool) -> str | None:
    if scheme.vocabulary is None:
        remedy = "a key with a tokenizer, to spare code, numbers and names"
    elif not has_prompt:
        remedy = "the prompts' token ids as prompts=, to spare what an answer copies from them"
    else:
        return None
    return f"{remedy}; or pass guard=False to steer all of the text"


def _how_to_steer(scheme: Scheme) -> str:
    if scheme.policy == "steer":
        return "steer, by leaving out --policy exact"
    if scheme.policy or not scheme.exact:
        return "steer with a key as dlmark keygen makes it"
    return 'steer with --policy steer (policy="steer" in Python)'
