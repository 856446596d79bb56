"""The operator's defaults and limits, applied to what a caller asks for."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from dlmark.core.settings import given
from dlmark.decoding import serving
from dlmark.decoding.settings import Sampling
from dlmark.errors import InputError
from dlmark.key import Key
from dlmark.marking.policy import Marking
from dlmark.service.settings import Serving

# It acts before steering sees the logits, so a caller could leave it no choice with it.
OPERATORS_ONLY = ("sharpen",)


class Policy(serving.Policy):
    """For one set of keys, of which the first marks."""

    def __init__(self, keys: list[Key], settings: Serving, defaults: Sampling) -> None:
        marking = Marking(**given(Marking, vars(settings)))
        super().__init__(keys[0], marking, defaults, fallback="steer", keys=len(keys))
        self._most_tokens = settings.most_tokens

    def sampling(self, asked: Mapping[str, Any]) -> Sampling:
        defaults = self.least
        sampling = defaults.changed(**asked)
        if defaults.steps and "steps" not in asked:  # keep the operator's tokens for each step
            blocks = math.ceil(sampling.length / (sampling.block_length or sampling.length))
            steps = math.ceil(defaults.steps * sampling.length / defaults.length)
            sampling = replace(sampling, steps=max(steps, blocks))
        for name in ("length", "steps"):
            if asked.get(name, 0) > self._most_tokens:
                raise InputError(f"{name} may be at most {self._most_tokens:,} on this server")
        return sampling
