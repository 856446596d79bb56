"""From logits to the law that a token is drawn from, and unkeyed draws from it."""

import torch
from torch import Tensor

from dlmark.errors import ModelError

_CHUNK = 512
_PAIR_WEIGHT = 3


def filtered_law(logits: Tensor, temperature: float, top_k: int = 0, top_p: float = 1.0) -> Tensor:
    """Probabilities after temperature, then top-p, then top-k, which is Dream's order.

    At temperature 0 the logits stay untempered: the caller takes their argmax.
    """
    if temperature not in (0, 1):
        logits = (logits - logits.amax(-1, keepdim=True)) / max(temperature, 1e-30)
    law = logits.softmax(-1)
    width = law.shape[-1]
    if top_p >= 1 and not 0 < top_k < width:
        return law
    best, tokens = law.topk(min(top_k or width, width))
    kept = best * (best.cumsum(-1) - best <= top_p) if top_p < 1 else best
    return law.zero_().scatter_(-1, tokens, kept / kept.sum(-1, keepdim=True))


def penalise_repeats(
    logits: Tensor, recent: Tensor, before: Tensor, mask_id: int, penalty: float
) -> None:
    """Lower each logit for every use of its token in `recent` [n, window], in place.

    A use counts for more if it followed the token that stands `before` [n] this position too.
    """
    known = recent != mask_id
    uses = known.float()
    uses[:, 1:] *= 1 + _PAIR_WEIGHT * (known & (recent == before[:, None]))[:, :-1]
    logits.scatter_add_(1, recent * known, uses * -penalty)


def draw_tokens(law: Tensor, uniforms: Tensor) -> Tensor:
    """One token for each row of `law` [n, vocabulary], from `uniforms` [n, 2] in (0, 1].

    It picks a chunk of the vocabulary and then a token in it, so only short sums need float64.
    """
    count, width = law.shape
    size = min(_CHUNK, width)
    whole = width // size * size
    masses = law[:, :whole].view(count, -1, size).sum(-1)
    masses = torch.cat([masses, law[:, whole:].sum(-1, keepdim=True)], -1)
    first = _invert(masses, uniforms[:, :1]) * size
    tokens = first + torch.arange(size, device=law.device)
    inside = law.gather(-1, tokens.clamp(max=width - 1)) * (tokens < width)
    return (first + _invert(inside, uniforms[:, 1:]))[:, 0]


def widest_float(device: torch.device) -> torch.dtype:
    return torch.float32 if device.type == "mps" else torch.float64


def _invert(weights: Tensor, uniforms: Tensor) -> Tensor:
    cumulative = weights.to(uniforms.dtype).cumsum(-1)
    found = torch.searchsorted(cumulative, uniforms * cumulative[:, -1:])
    return found.clamp(max=weights.shape[-1] - 1)


def check_finite(law: Tensor) -> None:
    if law.sum().isnan():
        raise ModelError("the model's logits hold NaN or infinity, or rule out every token")
