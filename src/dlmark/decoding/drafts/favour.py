"""Putting steering's choices into logits, for a sampler that emits its likeliest tokens.

A choice trades logits with the likeliest token. Every entropy stays as it was, so the sampler keeps
and stops as it would have, and a model that is shown its last logits sees the choice.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from dlmark.core.arrays import Ints
from dlmark.decoding.devices import fetched
from dlmark.decoding.logits import Logits
from dlmark.marking.open_block import OpenBlock, choose_again
from dlmark.steering.rule import PLAUSIBLE_TOKENS


def choose(blocks: Sequence[OpenBlock], logits: Tensor, rows: Ints | None = None) -> Tensor:
    """[all their positions, 2]: the likeliest token, and steering's choice.

    The positions have these `rows` of `logits`, or all of them in order.
    """
    best, tokens = Logits(logits, rows).likeliest(PLAUSIBLE_TOKENS)
    # A position without a law offers no choice, and is left for the sampler to report.
    chances = best.softmax(-1).nan_to_num(0)
    chances[:, 0].clamp_(min=1 / PLAUSIBLE_TOKENS)
    choices = choose_again(blocks, *fetched([tokens, chances]))
    return torch.stack([tokens[:, 0], torch.from_numpy(choices).to(tokens)], 1)


def trade(logits: Tensor, pairs: Tensor) -> None:
    """In place. Half precision has many ties, so a choice also gets the next higher number."""
    traded = logits.gather(1, pairs).flip(1)
    higher = traded[:, 1].nextafter(traded.new_tensor(torch.inf))
    traded[:, 1] = torch.where(pairs[:, 0] == pairs[:, 1], traded[:, 1], higher)
    logits.scatter_(1, pairs, traded)
