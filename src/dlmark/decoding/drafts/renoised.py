"""DiffusionGemma's sampler: each step draws every position anew, keeps the surest draws, and turns
the rest back into noise. Once the likeliest tokens are sure and stay the same, they are the text.
"""

from collections.abc import Sequence
from typing import Self

import numpy as np
from torch import Tensor

from dlmark.core.arrays import Floats, Ints
from dlmark.decoding.devices import fetched, sent
from dlmark.decoding.drafts.base import Draft
from dlmark.decoding.drafts.favour import choose, trade
from dlmark.decoding.laws import Laws
from dlmark.decoding.logits import Logits
from dlmark.decoding.shortlists import by_kind, filters_of, laws_of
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
        logits, width = logits.float(), logits.shape[1]  # as upstream shows them to the model
        if blocks := [draft._open for draft in drafts if draft._open]:
            trade(logits, choose(blocks, logits))
        sizes = [len(draft.tokens) for draft in drafts]
        heats = np.repeat(np.array([draft._heat for draft in drafts], np.float32), sizes)
        logits /= sent(heats[:, None], logits.device)
        for draft, belief in zip(drafts, logits.split(sizes), strict=True):
            draft.belief = belief
        kinds = by_kind(drafts, Logits(logits), lambda draft: filters_of(draft.settings, width))
        groups = [[drafts[number] for number in numbers] for numbers, _ in kinds]
        tables = map(cls._read, groups, (own for _, own in kinds))
        parts = iter(fetched([part[:, 0] for table in tables for part in table]))
        for group, likeliest, drawn, entropy in zip(groups, parts, parts, parts, strict=False):
            for draft, rows in zip(group, rows_of(group), strict=True):
                draft._take(
                    likeliest[rows].astype(np.int64), drawn[rows].astype(np.int64), entropy[rows]
                )

    @property
    def _heat(self) -> float:
        return _LAST_HEAT + (_FIRST_HEAT - _LAST_HEAT) * (1 - self.taken / self._most_steps)

    @staticmethod
    def _read(drafts: Sequence[Draft], logits: Logits) -> list[Tensor]:
        """At each position: the likeliest token, a drawn one, and the entropy."""
        plain = Laws(logits, 0)
        likeliest = drawn = plain.leading(1).tokens
        if drafts[0].settings.temperature:
            asked = {(d.settings.temperature, d.settings.top_k, d.settings.top_p) for d in drafts}
            laws = plain if asked == {(1, 0, 1)} else laws_of(drafts, logits)
            uniforms = 1 - np.concatenate([one.rng.random(len(one.tokens)) for one in drafts])
            drawn = laws.draw(uniforms, 1).tokens
        return [likeliest, drawn, plain.entropy()]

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
