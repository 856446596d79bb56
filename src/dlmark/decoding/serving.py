"""What every server does alike, ours and SGLang's, when it marks for other people."""

import math
from contextlib import suppress
from dataclasses import fields, replace

from dlmark.core.noise import derive
from dlmark.decoding.settings import Sampling
from dlmark.decoding.step import prepare
from dlmark.errors import InputError
from dlmark.key import Key
from dlmark.marking.policy import Marking, Plan

# With these a caller can only add randomness, or ask for another length.
_FREE, _AT_LEAST = ("length",), ("temperature", "top_p", "top_k")
_MOST_GUIDANCE = 2.0


class Policy:
    """The operator's marking, applied to what a caller asks for. Errors start with the setting.

    A key from before policies is marked as `fallback` says, unless the operator chose. Without
    steering, a caller gets no less randomness than `least` has.
    """

    def __init__(
        self, key: Key, marking: Marking, least: Sampling, *, fallback: str, keys: int = 1
    ) -> None:
        if marking.policy is None and not key.engine.policy:
            marking = replace(marking, policy=fallback)
        self.key, self.marking, self.least, self._keys = key, marking, least, keys
        marking.check(key, least.temperature)
        prepare(self.plan(least))
        with suppress(InputError):  # a greedy request may have other tables
            prepare(self.plan(replace(least, temperature=0)))

    @property
    def name(self) -> str:
        if self.marking.policy == "auto" and not self.key.engine.policy:
            return "auto"
        return "exact" if self.plan(self.least).needs_randomness else "steer"

    @property
    def warning(self) -> str | None:
        """For the log at the start."""
        if not self.plan(self.least).needs_randomness:
            return None
        return (
            f"key {self.key.id} does not steer sampled requests here, and a sharp model leaves an "
            "exact mark so little room that it will seldom be found; check with dlmark calibrate, "
            "or make a key with dlmark keygen and set no policy"
        )

    def plan(self, sampling: Sampling, tag: int | None = None) -> Plan:
        """Refuses a request that would come out unmarked."""
        marking = self.marking if tag is None else replace(self.marking, tag=tag)
        is_greedy = not sampling.temperature or sampling.top_k == 1
        scheme = self.key.engine
        steers_greedy = marking.policy == "auto" and scheme.exact and not scheme.policy
        plan = marking.plan(self.key, is_greedy=is_greedy and steers_greedy, keys=self._keys)
        # Under `auto`, sampled requests are served as they come, and the start warns of that.
        if plan.needs_randomness and not steers_greedy:
            self._check_randomness(sampling)
        # It acts before steering sees the logits, so it could leave no choice.
        if sampling.cfg_scale > (most := max(_MOST_GUIDANCE, self.least.cfg_scale)):
            raise InputError(f"cfg_scale may be at most {most:g} on this server")
        return plan

    def seed(self, seed: int | None) -> int | None:
        """Mixed with the secret, so that a caller cannot search for seeds that pin a stream."""
        return None if seed is None else int.from_bytes(derive(self.key.secret, f"seed {seed}"))

    def _check_randomness(self, sampling: Sampling) -> None:
        why = "on this server, whose mark needs the randomness"
        for name in (one.name for one in fields(Sampling) if one.name not in _FREE):
            asked, least = getattr(sampling, name), getattr(self.least, name)
            if name in _AT_LEAST:
                keeps_all = math.inf if name == "top_k" else 0
                if (asked or keeps_all) < (least or keeps_all):
                    allowed = f"at least {least:g}" if least else "0"
                    raise InputError(f"{name} must be {allowed} {why}")
            elif name == "steps":  # tokens that are written in one step have no known neighbour
                if _steps_a_token(sampling) < _steps_a_token(self.least):
                    fewest = math.ceil(_steps_a_token(self.least) * sampling.length)
                    raise InputError(f"steps must be at least {fewest} {why}")
            elif asked != least:
                raise InputError(f"{name} must be left as it is {why}")


def _steps_a_token(sampling: Sampling) -> float:
    return min((sampling.steps or sampling.length) / sampling.length, 1)
