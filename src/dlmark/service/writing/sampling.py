"""The operator's defaults and limits, applied to the sampling that a caller asks for."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from dlmark.decoding.settings import Sampling
from dlmark.errors import InputError

# It acts before steering sees the logits, so a caller could leave it no choice with it.
OPERATORS_ONLY = ("sharpen",)


def sampling_for(asked: Mapping[str, Any], defaults: Sampling, most_tokens: int) -> Sampling:
    sampling = defaults.changed(**asked)
    if defaults.steps and "steps" not in asked:  # keep the operator's tokens for each step
        blocks = math.ceil(sampling.length / (sampling.block_length or sampling.length))
        steps = math.ceil(defaults.steps * sampling.length / defaults.length)
        sampling = replace(sampling, steps=max(steps, blocks))
    for name in ("length", "steps"):
        if asked.get(name, 0) > most_tokens:
            raise InputError(f"{name} may be at most {most_tokens:,} on this server")
    return sampling
