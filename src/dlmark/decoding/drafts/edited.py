"""LLaDA2.1's sampler: the threshold order at the masks, and edits of what is written.

An edit takes the likeliest token and draws nothing, so a mark that does not steer stays exact. It
withdraws the old token's evidence, which steering then earns again elsewhere. Steering never starts
an edit, but a token that it chose stays for as long as the model finds it plausible.
"""

from collections.abc import Sequence
from typing import Self

import numpy as np
from torch import Tensor

from dlmark.core.arrays import Floats, Ints
from dlmark.decoding.devices import fetched, sent
from dlmark.decoding.drafts.base import Draft
from dlmark.decoding.laws import Laws
from dlmark.decoding.logits import Logits
from dlmark.decoding.schedules import BlockState
from dlmark.decoding.step import take_turns
from dlmark.decoding.turn import Outcome, Turn, no_law, rows_of
from dlmark.errors import ModelError

MOST_EDIT_STEPS = 16  # after the last mask


class Edited(Draft):
    def __post_init__(self) -> None:
        super().__post_init__()
        self._is_held = np.zeros(len(self.tokens), dtype=bool)
        self._edit_steps = 0

    @classmethod
    def revise(cls, drafts: Sequence[Self], logits: Tensor) -> None:
        standing = np.concatenate([one.tokens for one in drafts]).clip(max=logits.shape[1] - 1)
        laws = Laws(Logits(logits), 0)
        tokens, best = laws.leading(1)
        shares = laws.untempered(sent(standing[:, None], logits.device)) / best
        likeliest, *odds = (part[:, 0] for part in fetched([tokens, best, shares]))
        likeliest = likeliest.astype(np.int64)
        due, turns, places = [], [], []
        for draft, rows in zip(drafts, rows_of(drafts), strict=True):
            masks = (draft.tokens == draft.mask_id).nonzero()[0]
            draft._edit(likeliest[rows], odds[0][rows], odds[1][rows])
            if len(masks) and not draft.error:
                due.append((draft, likeliest[rows]))
                turns.append(draft._turn(masks))
                places.append(rows.start + masks)
        if due:
            outcomes = take_turns(turns, logits, np.concatenate(places))
            for (draft, guesses), outcome in zip(due, outcomes, strict=True):
                draft._commit(outcome, guesses)

    def _edit(self, likeliest: Ints, confidence: Floats, shares: Floats) -> None:
        """`shares` are the standing tokens' probabilities, over those of the likeliest."""
        if np.isnan(confidence).any():
            self.error = no_law()
            return
        mark, is_written = self.mark, self.tokens != self.mask_id
        self._is_held &= shares >= (mark.floor if mark else 1)
        is_sure = confidence > self.settings.edit_threshold
        edits = (is_written & is_sure & ~self._is_held & (likeliest != self.tokens)).nonzero()[0]
        self.tokens[edits] = likeliest[edits]
        if mark:
            for at in edits.tolist():
                mark.observe(self.first + at, int(likeliest[at]))
        if is_written.all():
            self._edit_steps += 1
            self.is_final = not len(edits) or self._edit_steps == MOST_EDIT_STEPS

    def _turn(self, masks: Ints) -> Turn:
        settings, block = (
            self.settings,
            BlockState(len(self.tokens), len(masks), self.taken, self.steps),
        )
        quota = settings.order.quota(block, self.rng)
        return Turn(
            settings, self.first + masks, quota, self.number, self.rng, self.mark, self.end_ids
        )

    def _commit(self, outcome: Outcome, likeliest: Ints) -> None:
        if isinstance(outcome, ModelError):
            self.error = outcome
            return
        for position, token, is_pushed in outcome:
            at = position - self.first
            self.tokens[at], self._is_held[at] = token, is_pushed and token != likeliest[at]
