"""DiffusionGemma's sampler: each step draws every position anew, keeps the surest draws, and turns
the rest back into noise. Once the likeliest tokens are sure and stay the same, they are the text.
"""

from collections.abc import Sequence
from typing import Self

import numpy as np
from torch import Tensor

from dlmark.core.arrays import Floats, Ints
from dlmark.decoding.drafts.base import Draft
from dlmark.decoding.drafts.favour import choose, trade
from dlmark.decoding.laws import Laws
from dlmark.decoding.shortlists import fetched
from dlmark.decoding.turn import no_law, rows_of
from dlmark.marking.open_block import OpenBlock

# Upstream's. The logits are divided by a heat that falls from step to step, whatever the
# temperature, which acts on the draws alone.
_USUAL_STEPS = 48
_FIRST_HEAT, _LAST_HEAT = 0.8, 0.4
_SETTLED_ENTROPY = 0.005  # the block's mean


class Renoised(Draft):
    def __post_init__(self) -> None:
        super().__post_init__()
        self._most_steps = _USUAL_STEPS if self.settings.steps is None else self.steps
        self._likeliest = self.tokens  # at the last step
        self._open = self.mark and OpenBlock.of(self.mark, self.first, len(self.tokens))

    @classmethod
    def revise(cls, drafts: Sequence[Self], logits: Tensor) -> None:
        if blocks := [draft._open for draft in drafts if draft._open]:
            trade(logits, choose(blocks, logits))
        each = [logits[rows] for rows in rows_of(drafts)]
        parts = fetched(
            [part for one, own in zip(drafts, each, strict=True) for part in one._read(own)]
        )
        for number, draft in enumerate(drafts):
            likeliest, drawn, entropy = parts[3 * number : 3 * number + 3]
            draft._take(likeliest.astype(np.int64), drawn.astype(np.int64), entropy)

    def _read(self, logits: Tensor) -> list[Tensor]:
        """At each position: the likeliest token, a drawn one, and the entropy."""
        left, settings = 1 - self.taken / self._most_steps, self.settings
        likeliest = drawn = logits.argmax(-1)
        self.belief = logits.div_(_LAST_HEAT + (_FIRST_HEAT - _LAST_HEAT) * left).clone()
        laws = Laws(logits, settings.temperature, settings.top_k, settings.top_p)
        if settings.temperature:
            drawn = laws.draw(1 - self.rng.random(len(logits)), 1)[0][:, 0]
        law = laws.untempered
        return [likeliest, drawn, -law.clamp(min=1e-37).log_().mul_(law).sum(-1)]

    def _take(self, likeliest: Ints, drawn: Ints, entropy: Floats) -> None:
        if np.isnan(entropy).any():
            self.error = no_law()
            return
        is_settled = (likeliest == self._likeliest).all() and entropy.mean() < _SETTLED_ENTROPY
        self._likeliest = likeliest
        if is_settled or self.taken + 1 == self._most_steps:
            self.tokens, self.belief, self.is_final = likeliest, None, True
            if self._open:
                self._open.settle(likeliest)
            return
        surest = entropy.argsort(kind="stable")
        kept = surest[entropy[surest].cumsum() - entropy[surest] <= self.settings.entropy_bound]
        self.tokens = np.full_like(drawn, self.mask_id)
        self.tokens[kept] = drawn[kept]
