"""From logits to the law that a token is drawn from, and unkeyed draws from it."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from dlmark.core.arrays import Floats
from dlmark.decoding import host_laws

PerRow = float | Floats

_CHUNK, _CHUNK_FOR_MANY = 128, 64
_SLOW_TO_SORT = 4096  # tokens, on a CPU
_PAIR_WEIGHT = 3


class Laws:
    """The laws at some positions: after temperature, then top-p, then top-k, as Dream orders them.

    `weights` [n, k] are the chances of `tokens` [n, k], or of the whole vocabulary if that is
    None. At temperature 0 they stay untempered, and `greedy` [n, 1] has the tokens to take.
    A setting may be an array with a value for each position, if it is in use for all or for none.
    The logits are used up.
    """

    def __init__(
        self, logits: Tensor, temperature: PerRow, top_k: PerRow = 0, top_p: PerRow = 1.0
    ) -> None:
        self._logits = logits
        self._is_tempered = bool(np.any(temperature) and np.any(np.not_equal(temperature, 1)))
        self._temperature = np.maximum(temperature, 1e-30)
        self.greedy = None if np.any(temperature) else _best_token(logits)
        self.tokens: Tensor | None = None
        width, most_kept = logits.shape[-1], int(np.max(top_k))
        has_top_k, has_top_p = 0 < most_kept < width, np.min(top_p) < 1
        if not has_top_p and not has_top_k:
            self.weights = self._tempered()
            return
        if logits.is_cpu and width > _SLOW_TO_SORT and not has_top_k:
            self.weights = _nucleus(self._tempered(), top_p)
            return
        best, self.tokens = top_tokens(logits, most_kept or width)
        if has_top_p:
            kept = self._tempered().gather(1, self.tokens)
            kept *= kept.cumsum(-1) - kept <= self._column(top_p)
        else:
            kept = self._scaled(best).softmax(-1)
        if has_top_k and np.min(top_k) < most_kept:
            kept *= torch.arange(most_kept, device=kept.device) < self._column(top_k)
        self.weights = kept / kept.sum(-1, keepdim=True)

    @cached_property
    def untempered(self) -> Tensor:
        return _softmax_over(self._logits)

    @property
    def dense(self) -> Tensor:
        """[n, vocabulary]."""
        if self.tokens is None:
            return self.weights
        return torch.zeros_like(self._logits).scatter_(1, self.tokens, self.weights)

    def draw(self, uniforms: Floats, count: int) -> tuple[Tensor, Tensor, Tensor]:
        """`count` even draws, from `uniforms` [n] in (0, 1]: tokens, weights, and times drawn."""
        law = self.weights
        if _is_on_host(law):
            drawn = host_laws.draw_evenly(law.numpy(), uniforms, count)
            columns, weights, times = map(torch.from_numpy, drawn)
        else:
            shifts = torch.from_numpy(uniforms).to(widest_float(law.device)).to(law.device)
            weights = law.gather(1, columns := draw_evenly(law, shifts, count))
            times = weights.sign() + 0 * weights  # so that a NaN reaches the host
        return columns if self.tokens is None else self.tokens.gather(1, columns), weights, times

    def _tempered(self) -> Tensor:
        return _softmax_over(self._scaled(self._logits)) if self._is_tempered else self.untempered

    def _scaled(self, logits: Tensor) -> Tensor:
        if not self._is_tempered:
            return logits
        return (logits - logits.amax(-1, keepdim=True)).div_(self._column(self._temperature))

    def _column(self, values: PerRow) -> Tensor | float:
        if isinstance(values, np.ndarray):
            return torch.from_numpy(values.astype(np.float32)[:, None]).to(self._logits.device)
        return float(values)


class GivenLaws(Laws):
    """Those that a caller's own loop has worked out. Its logits, if it has some, serve steering."""

    def __init__(self, law: Tensor, logits: Tensor | None) -> None:
        self._logits = law if logits is None else logits
        self.weights, self.tokens, self.greedy = law, None, None
        if logits is None:
            self.untempered = law / law.sum(-1, keepdim=True)


def likely_tokens(laws: Tensor, count: int, share: float) -> tuple[Tensor, Tensor]:
    """`top_tokens`, but that those below this share of the best may be left out, with chance 0."""
    if _is_on_host(laws):
        chances, tokens = host_laws.likely_tokens(laws.numpy(), count, share)
        return torch.from_numpy(chances), torch.from_numpy(tokens)
    return top_tokens(laws, count)


def _is_on_host(laws: Tensor) -> bool:
    return laws.is_cpu and laws.dtype == torch.float32 and laws.is_contiguous()


def _softmax_over(logits: Tensor) -> Tensor:
    """In place on a CPU, where fresh memory for a vocabulary costs more than the sums do."""
    return torch.softmax(logits, -1, out=logits) if logits.is_cpu else logits.softmax(-1)


def _nucleus(law: Tensor, top_ps: PerRow) -> Tensor:
    """Top-p on a CPU. Tokens are put in bands by their chance, and only the last band is sorted."""
    kept = law.to(torch.float32, copy=True)
    for row, top_p in zip(kept.numpy(), np.broadcast_to(top_ps, len(law)), strict=True):
        bands = (row.view(np.uint32) >> 16).astype(np.intp)  # positive floats sort as their bits do
        masses = np.bincount(bands, row)
        above = masses[::-1].cumsum()[::-1] - masses
        edge = (above <= top_p).argmax()
        members = (bands == edge).nonzero()[0]
        members = members[(-row[members]).argsort(kind="stable")]
        before = above[edge] + row[members].cumsum(dtype=np.float64) - row[members]
        row[members[before > top_p]] = 0
        row *= bands >= edge
    return kept.div_(kept.sum(-1, keepdim=True))


def _best_token(values: Tensor) -> Tensor:
    """[n, 1]: `argmax`, several times faster on a vocabulary. A tie goes to the left there too."""
    width = values.shape[1]
    if width <= 4 * _CHUNK:
        return values.argmax(-1, keepdim=True)
    tokens = _in_best_chunks(values, lambda tops: tops.argmax(-1, keepdim=True))
    return tokens.gather(1, values.gather(1, tokens).argmax(-1, keepdim=True))


def top_tokens(values: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """`topk`, several times faster on a vocabulary: the best lie in the chunks with the best."""
    width = values.shape[1]
    if 4 * count * _CHUNK > width:
        return values.topk(min(count, width))
    tokens = _in_best_chunks(values, lambda tops: tops.topk(count, sorted=False).indices)
    best, places = values.gather(1, tokens).topk(count)
    return best, tokens.gather(1, places)


def _in_best_chunks(values: Tensor, choose: Callable[[Tensor], Tensor]) -> Tensor:
    """The tokens of the chunks that are chosen by their largest values, and of the short last."""
    width = values.shape[1]
    whole = width // _CHUNK * _CHUNK
    chunks = choose(values[:, :whole].unflatten(1, (-1, _CHUNK)).amax(-1))
    inside = (chunks[..., None] * _CHUNK + torch.arange(_CHUNK, device=values.device)).flatten(1)
    rest = torch.arange(whole, width, device=values.device).expand(len(values), -1)
    return torch.cat([inside, rest], 1)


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


def draw_evenly(law: Tensor, uniforms: Tensor, count: int) -> Tensor:
    """[n, count] columns of `law` [n, k], at even steps along it from `uniforms` [n] in (0, 1].

    One of them, taken at random, has the law. It finds a chunk and then a column in it, so only
    short sums need float64.
    """
    width = law.shape[1]
    shares = (uniforms[:, None] + torch.arange(count, device=law.device)) / count
    if width <= 4 * _CHUNK:
        return _search(law, shares)[0]
    size = _CHUNK if count == 1 else _CHUNK_FOR_MANY  # each draw reads a whole chunk
    whole = width // size * size
    masses = law[:, :whole].unflatten(1, (-1, size)).sum(-1)
    chunks, within = _invert(torch.cat([masses, law[:, whole:].sum(-1, keepdim=True)], 1), shares)
    starts = (chunks * size).clamp(max=width - size)
    places = starts + width * torch.arange(len(law), device=law.device)[:, None]
    inside = law.flatten().unfold(0, size, 1).index_select(0, places.flatten())
    if whole < width:  # the last chunk is short, so its window reaches into the one before
        inside *= torch.arange(size, device=law.device) >= (chunks * size - starts).view(-1, 1)
    return starts + _search(inside, within.view(-1, 1))[0].view_as(starts)


def widest_float(device: torch.device) -> torch.dtype:
    return torch.float32 if device.type == "mps" else torch.float64


def _search(weights: Tensor, shares: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The column in which each share of the total falls; the running sums; and the targets."""
    cumulative = weights.cumsum(-1, dtype=shares.dtype)
    targets = (shares * cumulative[..., -1:]).clamp(min=torch.finfo(shares.dtype).tiny)
    found = torch.searchsorted(cumulative, targets).clamp(max=weights.shape[-1] - 1)
    return found, cumulative, targets


def _invert(weights: Tensor, shares: Tensor) -> tuple[Tensor, Tensor]:
    """Where each share of the total falls, and how far into that column's own weight."""
    found, cumulative, targets = _search(weights, shares)
    within = 1 - (cumulative.gather(-1, found) - targets) / weights.gather(-1, found)
    return found, within.clamp(0, 1)
