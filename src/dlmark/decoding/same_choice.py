"""Rule 1, for loops that choose their positions themselves."""

import warnings

import torch
from torch import Tensor


def same_choice(
    token_confidence: Tensor,
    confidence: Tensor,
    chosen: Tensor,
    *,
    threshold: float | None = None,
    quota: Tensor | int = 1,
) -> Tensor:
    """The tokens that would have left the choice of positions as it is.

    token_confidence  [chosen, vocabulary]: the confidence that each token would have had
    confidence        [rows, positions]: that of the candidates, -inf where out of the running
    chosen            [rows, positions]: each row's best `quota`, and any at or above `threshold`

    Returns a boolean [chosen, vocabulary]. Ties are taken to go to the left.
    """
    rows, positions = chosen.nonzero(as_tuple=True)
    bar, rival = confidence.masked_fill(chosen, -torch.inf).max(-1)
    bar = bar[rows, None]
    wins_tie = positions < rival[rows]
    # Another sampler may have broken a tie the other way; its own candidate must stay eligible.
    wins_tie |= confidence[rows, positions] == bar[:, 0]
    eligible = (token_confidence > bar) | (wins_tie[:, None] & (token_confidence == bar))
    over_quota = (chosen.sum(-1) > quota)[rows, None]
    if threshold is None:
        if over_quota.any():
            warnings.warn(
                "more positions were chosen than the quota; pass quota= if they are the best few, "
                "or threshold= if they cleared one, for otherwise the draw may be distorted",
                stacklevel=2,
            )
        return eligible
    return torch.where(over_quota, token_confidence >= threshold, eligible)
