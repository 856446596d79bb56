"""What every server does alike, ours and SGLang's, when it marks for other people."""

import math
from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any

from dlmark.core.noise import derive
from dlmark.core.settings import given
from dlmark.decoding.settings import Sampling
from dlmark.errors import InputError
from dlmark.key import Key
from dlmark.marking.policy import Marking, Plan

# Of the settings of `Marking`, those that hold for a whole server.
OPERATORS_SETTINGS = ("policy", "strength", "target_p", "guard")
# With these a caller can only add randomness, or ask for another length.
_FREE, _AT_LEAST = ("length",), ("temperature", "top_p", "top_k")
_MOST_GUIDANCE = 2.0


def operators_marking(values: Mapping[str, Any]) -> Marking:
    """From a server's flags or its file."""
    if values.get("policy") == "auto":
        raise InputError(
            "policy auto is gone; set the policy to steer, which marks greedy and sampled "
            "requests alike"
        )
    return Marking(**given(Marking, values))


class ServedMarking:
    """The operator's marking, applied to what a caller asks for. Errors start with the setting.

    Without steering, a caller gets no less randomness than `least` has. `keys` counts those that
    detection tries.
    """

    def __init__(self, key: Key, marking: Marking, least: Sampling, *, keys: int = 1) -> None:
        self.key, self.settings, self.least, self._keys = key, marking, least, keys
        marking.check(key, least.temperature)

    @property
    def policy(self) -> str:
        return "exact" if self.plan(self.least).needs_randomness else "steer"

    @property
    def warning(self) -> str | None:
        """For the log at the start."""
        if not self.plan(self.least).needs_randomness:
            return None
        return (
            f"key {self.key.id} does not steer here, so greedy requests are refused, and a sharp "
            "model leaves the mark so little room that it will seldom be found; check with dlmark "
            "calibrate, or set the policy to steer"
        )

    def plan(self, sampling: Sampling, tag: int | None = None) -> Plan:
        """Refuses a request that would come out unmarked."""
        marking = self.settings if tag is None else replace(self.settings, tag=tag)
        plan = marking.plan(self.key, keys=self._keys)
        if plan.needs_randomness:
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
