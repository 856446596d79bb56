"""Which masked positions a step commits, and which tokens would have led to the same choice."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

_DREAM_EPSILON = 1e-3


@dataclass(frozen=True)
class Order:
    """An order ranks positions by their law, or by the sampled token, or else at random."""

    by_law: Callable[[Tensor], Tensor] | None = None
    by_token: bool = False
    untempered: bool = False  # the token's probability is taken before temperature and filters
    takes_all_above_threshold: bool = False
    independent: bool = False  # each position is revealed by its own coin


def _negative_entropy(law: Tensor) -> Tensor:
    return -torch.special.entr(law).sum(-1)  # type: ignore[no-any-return]


def _margin(law: Tensor) -> Tensor:
    best = law.topk(2).values
    return best[:, 0] - best[:, 1]


ORDERS = {
    "low_confidence": Order(by_token=True, untempered=True),
    "threshold": Order(by_token=True, untempered=True, takes_all_above_threshold=True),
    "maskgit_plus": Order(by_token=True),
    "entropy": Order(by_law=_negative_entropy),
    "margin": Order(by_law=_margin),
    "topk_margin": Order(by_law=_margin),
    "random": Order(),
    "origin": Order(independent=True),
}


def reveal_share(step: int, steps: int) -> Tensor:
    """The share of the remaining masks that Dream reveals, in float32 as it computes it."""
    if step == steps - 1:
        return torch.tensor(1.0)
    times = torch.linspace(1, _DREAM_EPSILON, steps + 1)
    return 1 - times[step + 1] / times[step]


def quotas(schedule: str, at_start: Tensor, remaining: Tensor, step: int, steps: int) -> Tensor:
    """How many positions each row commits, from the masks that its block had and has."""
    if schedule == "dream":
        return (remaining * reveal_share(step, steps)).long()
    return at_start // steps + (step < at_start % steps)


def choose(confidence: Tensor, quota: Tensor, threshold: float | None = None) -> Tensor:
    """The `quota` best positions of each row, and any at or above `threshold`.

    `confidence` is [rows, positions], with -inf where there is no mask. A tie goes to the left.
    """
    ranks = confidence.argsort(dim=-1, descending=True, stable=True).argsort(-1)
    chosen = ranks < quota[:, None]
    if threshold is not None:
        chosen |= confidence >= threshold
    return chosen & (confidence > -torch.inf)


def same_choice(
    token_confidence: Tensor,
    confidence: Tensor,
    chosen: Tensor,
    *,
    threshold: float | None = None,
    quota: Tensor | int = 1,
) -> Tensor:
    """Rule 1: the tokens that would have left the choice of positions as it is.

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
    if threshold is None:
        return eligible
    over_quota = (chosen.sum(-1) > quota)[rows, None]
    return torch.where(over_quota, token_confidence >= threshold, eligible)
