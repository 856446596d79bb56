"""From logits to the law that a token is drawn from, and unkeyed draws from it."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dlmark.core.arrays import Floats
from dlmark.decoding.devices import sent, widest_float
from dlmark.decoding.logits import CHUNK, Logits
from dlmark.decoding.nucleus import Nucleus, log2_weights, nucleus, ranked, weigh, within

PerRow = float | Floats

_QUICK_TO_SORT = 1024  # tokens
_BITS = math.log2(math.e)  # in a logit
_WHOLE_CHUNK = 2**30  # a chunk's weight, as an integer


class Listed(NamedTuple):
    tokens: Tensor  # [n, k]
    chances: Tensor


class Laws:
    """The laws at some positions: after temperature, then top-p, then top-k, as Dream orders them.

    At temperature 0 they stay untempered, and `greedy` [n, 1] has the tokens to take.
    A setting may be an array with a value for each position, if it is in use for all or for none.
    A position whose logits are no law gets NaN for every chance.
    """

    # A weight is a token's chance over that of the best, after temperature.
    _best: Tensor  # [n, 1]: the largest logit
    _tops: Tensor  # [n, chunks]: that of each chunk
    _masses: Tensor  # [n, chunks]: each chunk's weight
    _total: Tensor  # [n, 1]

    def __init__(
        self, logits: Logits, temperature: PerRow, top_k: PerRow = 0, top_p: PerRow = 1.0
    ) -> None:
        self.logits, is_greedy = logits, not np.any(temperature)
        self._rate = self._column(_BITS if is_greedy else _BITS / np.maximum(temperature, 1e-30))
        most_kept, has_top_p = int(np.max(top_k)), bool(np.min(top_p) < 1)
        has_top_k = 0 < most_kept < logits.width
        is_tempered = not is_greedy and bool(np.any(np.not_equal(temperature, 1)))
        self._read(is_tempered and (has_top_p or not has_top_k))
        self.greedy = logits.best(self._tops) if is_greedy else None
        self._found: dict[int, tuple[Tensor, Tensor]] = {}  # the likeliest, by their number
        self._head: Listed | None = None  # every token that is kept, if the filters list them
        self._nucleus: Nucleus | None = None
        self._budget = self._total * self._column(top_p) if has_top_p else None
        if has_top_k or (has_top_p and logits.width <= _QUICK_TO_SORT):
            self._head = self._filtered(top_k if has_top_k else logits.width)
        elif self._budget is not None:
            self._nucleus = nucleus(logits, self._tops, self._best, self._rate, self._budget)
            self._masses = self._nucleus.masses
            self._total = self._masses.sum(-1, keepdim=True)

    @classmethod
    def given(cls, weights: Tensor) -> "Laws":
        """From chances [n, vocabulary] that need not sum to 1."""
        logits = weights.float().clamp(min=2.0**-126).log_()  # a CPU is very slow at the log of 0
        torch.threshold_(logits, -87, -torch.inf)
        logits[:, :1].masked_fill_(weights.amin(-1, keepdim=True) < 0, torch.nan)
        return cls(Logits(logits), 1)

    def untempered(self, tokens: Tensor) -> Tensor:
        """The chances of `tokens` [n, k] before temperature and filters."""
        return self._untempered(self.logits.at(tokens))

    def plausible(self, count: int) -> Listed:
        """The likeliest tokens, best first, before temperature and filters."""
        values, tokens = self._likeliest(count)
        return Listed(tokens, self._untempered(values))

    def leading(self, count: int) -> Listed:
        """The same after them."""
        if self._head:
            return Listed(*(part[:, :count] for part in self._head))
        if count == 1 and self.greedy is not None:
            values, tokens = self._best, self.greedy
        else:
            values, tokens = self._likeliest(count)
        weights = weigh(values, self._best, self._rate)
        if self._budget is not None:
            weights *= within(weights, self._budget)
        return Listed(tokens, weights / self._total)

    def listed(self, most: int) -> Listed | None:
        """The whole laws, if that takes no more than so many tokens for each."""
        if self._head:
            return self._head if self._head.tokens.shape[1] <= most else None
        if self.logits.width > most:
            return None
        tokens = torch.arange(self.logits.width, device=self.logits.device)
        return Listed(tokens.expand(len(self.logits), -1), self.dense())

    def dense(self) -> Tensor:
        """[n, vocabulary], for the few uses that need it."""
        if self._head:
            zeros = self._best.new_zeros((len(self.logits), self.logits.width))
            return zeros.scatter_add_(1, *self._head)
        return self._weights(self.logits.copy()[:, None], 0)[:, 0].div_(self._total)

    def entropy(self) -> Tensor:
        """[n, 1]. It reads the logits again."""
        if self._head:
            return -self._head.chances.xlogy(self._head.chances).sum(-1, keepdim=True)
        sums, edges = [], self._nucleus[:2] if self._nucleus else ()
        pieces = self.logits.pieces(self._best, self._rate, *edges, parts=2)
        for piece, room, best, rate, *edge in pieces:
            bits = log2_weights(piece, best, rate, room).clamp_(min=-120)
            if edge:
                bits.masked_fill_(_is_cut(piece[:, None], 0, *edge)[:, 0], 0)
            sums.append(bits.mul_(bits.exp2()).sum(-1, keepdim=True))
        return self._total.log() - torch.cat(sums) / (self._total * _BITS)

    def draw(self, uniforms: Floats, count: int) -> Listed:
        """`count` draws, at even steps along each law from `uniforms` [n] in (0, 1].

        One of them, taken at random, has the law.
        """
        shares = self._shares(uniforms, count)
        if whole := self._head or self.listed(2 * count * CHUNK):
            columns = _search(whole.chances, shares)[0]
            return Listed(*(part.gather(1, columns) for part in whole))
        return self._draw_by_chunks(shares, self._masses)

    def sketch(self, uniforms: Floats, count: int) -> tuple[Listed, Tensor]:
        """A few tokens with their chances, and odds for them whose mean over `uniforms` is the law.

        These are `count` even draws. But a draw from a wide law has to read a chunk, so there the
        likeliest tokens are listed as they are, and a quarter as many draws stand for the rest.
        """
        if count < 4 or self._head or self.logits.width <= 2 * count * CHUNK:
            drawn = self.draw(uniforms, count)
            return drawn, drawn.chances.sign() + 0 * drawn.chances  # so that a NaN stays
        values, tokens = self._likeliest(count // 4)
        weights = self._weights(values[..., None].clone(), tokens)[..., 0]
        rest = self._masses.scatter_add(1, tokens // CHUNK, -weights).clamp_(min=0)
        drawn = self._draw_by_chunks(self._shares(uniforms, count // 4), rest, without=tokens)
        share = rest.sum(-1, keepdim=True) / (count // 4)
        both = map(torch.hstack, zip((tokens, weights / self._total), drawn, strict=True))
        return Listed(*both), torch.hstack([weights, drawn.chances.sign() * share])

    def _shares(self, uniforms: Floats, count: int) -> Tensor:
        device = self.logits.device
        shifts = sent(uniforms.astype(widest_float(device))[:, None], device)
        return (shifts + torch.arange(count, device=device)) / count

    def _draw_by_chunks(
        self, shares: Tensor, masses: Tensor, without: Tensor | None = None
    ) -> Listed:
        chunks, inside = _search(masses, shares)
        values, starts = self.logits.in_chunks(chunks)
        scaled = self._weights(values, starts)
        if without is not None:
            places = without[:, None] - starts[..., None]
            nearest = places.clamp(0, CHUNK - 1)
            scaled.scatter_reduce_(
                2, nearest, (places != nearest).float(), "amin"
            )  # none is above 1
        # A parallel sum of floats may rise at a token that weighs nothing. One of integers cannot.
        scaled.div_(scaled.sum(-1, keepdim=True) / _WHOLE_CHUNK)
        sums = scaled.view(torch.int32).copy_(scaled).cumsum_(-1)
        targets = (inside[..., None] * sums[..., -1:]).ceil().int().clamp(min=1)
        found = torch.searchsorted(sums, targets.minimum(sums[..., -1:]))
        tokens = starts + found[..., 0].clamp(max=CHUNK - 1)
        weights = self._weights(self.logits.at(tokens)[..., None], tokens)[..., 0]
        return Listed(tokens, weights / self._total)

    def _likeliest(self, count: int) -> tuple[Tensor, Tensor]:
        if count not in self._found:
            self._found[count] = self.logits.likeliest(count, self._tops)
        return self._found[count]

    def _read(self, is_tempered: bool) -> None:
        """The one pass over all logits."""
        logits, count = self.logits, len(self.logits)
        self._tops = torch.empty(count, logits.chunks, dtype=logits.dtype, device=logits.device)
        self._masses = torch.empty_like(self._tops, dtype=torch.float32)
        best, totals = self._tops.new_empty((count, 1)), self._masses.new_empty((count, 1))
        pieces = logits.pieces(self._rate, self._tops, self._masses, best, totals)
        for piece, room, rate, tops, masses, own_best, total in pieces:
            torch.amax(logits.by_chunk(piece, torch.amax, tops), -1, keepdim=True, out=own_best)
            if is_tempered:
                torch.sum(weigh(piece, own_best, _BITS, room), -1, keepdim=True, out=total)
            weights = weigh(piece, own_best, rate if is_tempered else _BITS, room)
            logits.by_chunk(weights, torch.sum, masses)
        self._best, self._total = best.float(), self._masses.sum(-1, keepdim=True)
        self._untempered_total = totals if is_tempered else self._total

    def _filtered(self, top_k: PerRow) -> Listed:
        most = int(np.max(top_k))
        values, tokens = ranked(*self._likeliest(most))
        weights = weigh(values, self._best, self._rate)
        if self._budget is not None:
            weights *= within(weights, self._budget)
        if np.min(top_k) < most:
            weights *= torch.arange(most, device=weights.device) < self._column(top_k)
        return Listed(tokens, weights / weights.sum(-1, keepdim=True))

    def _untempered(self, values: Tensor) -> Tensor:
        return weigh(values, self._best, _BITS) / self._untempered_total

    def _weights(self, values: Tensor, starts: Tensor | int) -> Tensor:
        """Of runs of tokens, from their logits [n, k, run], which are used up, and `starts`."""
        weights = values.float()
        if self._nucleus:
            weights.masked_fill_(_is_cut(values, starts, *self._nucleus[:2]), -torch.inf)
        return weigh(weights, self._best[..., None], self._rate[..., None], weights)

    def _column(self, values: PerRow) -> Tensor:
        column = np.broadcast_to(values, len(self.logits)).astype(np.float32)[:, None]
        return sent(column, self.logits.device)


def _is_cut(values: Tensor, starts: Tensor | int, least: Tensor, last: Tensor) -> Tensor:
    least = least.to(values.dtype)[..., None]
    is_cut = torch.arange(values.shape[2], device=values.device) > (last - starts)[..., None]
    return is_cut.logical_and_(values == least).logical_or_(values < least)


def _search(weights: Tensor, shares: Tensor) -> tuple[Tensor, Tensor]:
    """The column in which each share of the total falls, and how far into that column's weight."""
    sums = weights.to(shares.dtype, copy=True).cumsum_(-1)
    targets = (shares * sums[:, -1:]).clamp(min=torch.finfo(shares.dtype).tiny)
    found = torch.searchsorted(sums, targets).clamp(max=weights.shape[-1] - 1)
    return found, (1 - (sums.gather(1, found) - targets) / weights.gather(1, found)).clamp(0, 1)
