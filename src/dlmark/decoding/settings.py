"""How to sample. None of this is in the key, because the detector does not depend on it."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise, starmap
from typing import Unpack

from dlmark.core.keywords import SamplingKeywords
from dlmark.core.settings import Settings, given, refuse_unknown, setting
from dlmark.decoding.orders import ORDERS
from dlmark.decoding.orders.base import Order
from dlmark.decoding.schedules import SCHEDULES
from dlmark.errors import InputError

MOST_TOKENS = 131_072
_MOST = 1e30  # of a factor; more would overflow the logits


@dataclass(frozen=True)
class Sampling(Settings):
    """How to sample. Each model has its own defaults."""

    length: int = setting(128, "the most tokens to write", least=1, most=MOST_TOKENS)
    steps: int | None = setting(
        None,
        "denoising steps for the whole answer; by default, one for each token",
        least=1,
        most=MOST_TOKENS,
    )
    block_length: int | None = setting(
        None,
        "the tokens in each block; without it, the answer is one block",
        least=1,
        most=MOST_TOKENS,
    )
    temperature: float = setting(
        1.0, "the sampling temperature; 0 is greedy decoding", "T", least=0, most=_MOST
    )
    remasking: str = setting(
        "low_confidence", "the order in which masks are filled", "ORDER", choices=ORDERS
    )
    top_k: int = setting(0, "keep the K likeliest tokens; 0 keeps all", "K", least=0, most=2**31)
    top_p: float = setting(1.0, "keep the likeliest tokens up to this mass", "P", above=0, most=1)
    cfg_scale: float = setting(
        0.0, "the scale of classifier-free guidance", "S", least=0, most=_MOST
    )
    threshold: float = setting(
        0.9, "the confidence from which the threshold order unmasks a token", "C", above=0, most=1
    )
    edit_threshold: float = setting(
        0.0, "confidence above which joint_threshold replaces a token", "C", least=0, most=1
    )
    entropy_bound: float = setting(
        0.1, "the bound on the entropy of the tokens that a step of renoise keeps", "H", above=0
    )
    schedule: str = setting("llada", "how many tokens each step unmasks", choices=SCHEDULES)
    alg_temp: float = setting(
        0.0, "Dream's noise on the choice of positions", "T", least=0, most=_MOST
    )
    repeat_penalty: float = setting(
        0.0, "taken off a logit for each recent use", "R", least=0, most=_MOST
    )
    frequency_penalty: float = setting(
        0.0, "taken off a logit for each use in the answer, as in OpenAI's API", least=-2, most=2
    )
    presence_penalty: float = setting(
        0.0, "taken off a logit once, if the answer has that token", least=-2, most=2
    )
    sharpen: float = setting(
        1.0,
        "multiply the logits, after the penalties and before all else",
        "X",
        above=0,
        most=_MOST,
    )
    ban_end: bool = setting(False, "never write an end token")
    end_last: bool = setting(False, "give end tokens no confidence")

    @cached_property
    def order(self) -> Order:
        return ORDERS[self.remasking](self)

    def changed(self, **settings: Unpack[SamplingKeywords]) -> "Sampling":
        """With the given settings; one that is None keeps its value."""
        refuse_unknown(settings, SamplingKeywords.__annotations__)
        changes = given(Sampling, settings)
        result = replace(self, **changes)
        for name, value in changes.items():
            readers = [order for order, kind in ORDERS.items() if name in kind.reads]
            if value and readers and result.remasking not in readers:
                raise InputError(
                    f"{name} has no effect on the order {result.remasking}; leave it out, or set "
                    f"remasking to {' or '.join(readers)}"
                )
        return result

    def blocks(self, length: int, starts: list[int] | None = None) -> list[tuple[range, int]]:
        """Each block of an output of that length, with its share of the steps.

        A model may set its own `starts`. If they make more blocks, each still gets a step.
        """
        usual = range(0, length, min(self.block_length or length, length))
        steps = self.steps or length
        if steps < len(usual):
            raise InputError(
                f"{steps} steps cannot fill {len(usual)} blocks; raise steps or block_length"
            )
        blocks = list(starmap(range, pairwise([*(starts or usual), length])))
        plan, used, steps = [], 0, max(steps, len(blocks))
        for later, block in zip(reversed(range(len(blocks))), blocks, strict=True):
            reached = min(max(steps * block.stop // length, used + 1), steps - later)
            plan.append((block, reached - used))
            used = reached
        return plan
