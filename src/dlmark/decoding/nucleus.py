"""Top-p without sorting the vocabulary.

Tokens are ranked by their logits, and a tie goes to the left. One is kept if those ahead of it
weigh no more than the budget. So all that top-p needs to know is the last token that it keeps.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from dlmark.decoding.devices import sent
from dlmark.decoding.logits import CHUNK, Logits

HEAD = 64  # tokens that are ranked at first
# Positive floats sort as their bits do. The upper half gives bands that are under 1% wide.
_BAND_SHIFT, _BANDS = 16, 0x3F80 + 1  # up to that of 1.0, the best token's weight


class Nucleus(NamedTuple):
    least: Tensor  # [rows, 1]: the logit of the last token that is kept
    last: Tensor  # [rows, 1]: that token
    masses: Tensor  # [rows, chunks]: the weight that is kept in each chunk


def weigh(values: Tensor, best: Tensor, rate: Tensor | float, room: Tensor | None = None) -> Tensor:
    """Weights in float32, 1 at the `best` logit. On a CPU, `exp` is very slow near underflow."""
    return log2_weights(values, best, rate, room).exp2_()


def log2_weights(values: Tensor, best: Tensor, rate: Tensor | float, room: Tensor | None) -> Tensor:
    if room is not None and values.dtype != room.dtype:
        values = room.copy_(values)
    return torch.sub(values, best, out=room).mul_(rate)


def ranked(values: Tensor, tokens: Tensor) -> tuple[Tensor, Tensor]:
    tokens, order = tokens.sort()
    values, order = values.gather(1, order).sort(descending=True, stable=True)
    return values, tokens.gather(1, order)


def within(weights: Tensor, budget: Tensor) -> Tensor:
    """Which of these ranked tokens are kept."""
    return weights.cumsum(-1) - weights <= budget


def nucleus(logits: Logits, tops: Tensor, best: Tensor, rate: Tensor, budget: Tensor) -> Nucleus:
    """It waits for the device, to learn which rows' heads were too short."""
    values, tokens = ranked(*logits.likeliest(HEAD, tops))
    found = _cut(values, tokens, weigh(values, best, rate), budget, best.new_zeros(tops.shape))
    # If the head's last logit is kept, then more may be: its ties, at least.
    is_short = (found.least <= values[:, -1:]) & (budget >= 0)  # and not NaN
    if len(short := is_short.cpu().numpy().nonzero()[0]):
        rows = sent(short, logits.device)
        pieces = logits.some(short).pieces(best[rows], rate[rows], budget[rows], rows, parts=2)
        for *piece, own_rows in pieces:
            for whole, part in zip(found, _by_bands(logits, *piece), strict=True):
                whole[own_rows] = part
    return found


def _cut(
    values: Tensor, tokens: Tensor, weights: Tensor, budget: Tensor, masses: Tensor
) -> Nucleus:
    """Among ranked tokens. The weights of those that are kept are added to `masses`."""
    is_kept = within(weights, budget.clamp(min=0)) & (weights != 0)
    edge = (is_kept.sum(-1, keepdim=True) - 1).clamp(min=0)
    masses.scatter_add_(1, tokens // CHUNK, weights * is_kept)
    return Nucleus(values.gather(1, edge), tokens.gather(1, edge), masses)


def _by_bands(
    logits: Logits, values: Tensor, room: Tensor, best: Tensor, rate: Tensor, budget: Tensor
) -> Nucleus:
    """Tokens are put in bands by their weights, and only the band at the edge is ranked."""
    weights, count = weigh(values, best, rate, room), len(values)
    firsts = torch.arange(count, device=values.device, dtype=torch.int32)[:, None] * _BANDS
    bands = (weights.view(torch.int32) >> _BAND_SHIFT).add_(firsts)
    in_bands = weights.new_zeros(count * _BANDS).index_add_(0, bands.view(-1), weights.view(-1))
    in_bands = in_bands.view(count, _BANDS)
    above = in_bands.flip(1).cumsum(1).flip(1) - in_bands
    # The lowest band that has a token, and whose first is kept. Band 0 weighs nothing in float32.
    edge = ((above[:, 1:] <= budget) & (in_bands[:, 1:] > 0)).byte().argmax(1, keepdim=True) + 1
    bands -= firsts + edge.int()
    rows, members = bands.logical_not().nonzero().unbind(1)
    places = torch.arange(len(rows), device=rows.device) - torch.searchsorted(rows, rows)
    tokens = members.new_zeros((count, int(places.max()) + 1)).index_put_((rows, places), members)
    listed = torch.full_like(tokens, -torch.inf, dtype=torch.float32)
    listed, tokens = ranked(
        listed.index_put_((rows, places), values[rows, members].float()), tokens
    )
    weights.view(torch.int32).mul_(bands.clamp_(0, 1))  # leaves the bands above the edge
    masses = logits.by_chunk(weights, torch.sum)
    left = budget - masses.sum(-1, keepdim=True)
    return _cut(listed, tokens, weigh(listed, best, rate), left, masses)
