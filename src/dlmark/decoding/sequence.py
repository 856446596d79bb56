"""One output while it is written: its canvas, its settings, its mark, and how far it has got."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from dlmark.core.arrays import Ints, Rng
from dlmark.decoding.drafts.base import Draft
from dlmark.decoding.drafts.step import DRAFTS
from dlmark.decoding.schedules import BlockState
from dlmark.decoding.settings import Sampling
from dlmark.decoding.turn import Turn
from dlmark.errors import DlmarkError, InputError
from dlmark.marking.base import Commit, Mark


@dataclass(frozen=True, eq=False)
class SpecialIds:
    mask: int
    ends: tuple[int, ...] = ()  # the first is the end of text, and fills the rest of a finished row
    banned: tuple[int, ...] = ()
    vocabulary_size: int | None = None  # logits past it belong to no token


class Sequence:
    """Writes `settings.length` tokens after the prompt or, with `infill`, fills its masks.

    `overhang` more are written and dropped, for a model whose last block must be whole.
    """

    def __init__(
        self,
        prompt: Any,
        special: SpecialIds,
        settings: Sampling,
        rng: Rng,
        mark: Mark | None = None,
        *,
        infill: bool = False,
        block_starts: list[int] | None = None,
        overhang: int = 0,
    ) -> None:
        if infill and settings.order.rewrites:
            raise InputError(f"the order {settings.remasking} cannot fill gaps")
        self.special, self.settings, self.mark, self.infill = special, settings, mark, infill
        self.start = 0 if infill else len(prompt)  # the column at which the output begins
        blanks = [] if infill else [special.mask] * (settings.length + overhang)
        self.ids: Ints = np.array([*prompt, *blanks], dtype=np.int64)
        self._stop = len(self.ids) - overhang
        self._slots = self.start + (self.ids[self.start :] == special.mask).nonzero()[0]
        self._draft: Draft | None = None
        self.block: range | None = None  # its columns, unless gaps are filled
        self.error: DlmarkError | None = None
        if mark and infill:  # the detector will see the text around the gaps
            for position in (self.ids != special.mask).nonzero()[0].tolist():
                mark.observe(position, int(self.ids[position]))
        plan = self._drafts if settings.order.rewrites else self._plan
        self._turns = plan(settings.blocks(len(self._slots), block_starts), rng)
        self.turn: Turn | Draft | None = next(self._turns, None)  # the next one; None once finished

    @property
    def output(self) -> Ints:
        """A view of the canvas, with the mask id where nothing is yet."""
        return self.ids[self.start : self._stop]

    @property
    def settled(self) -> Ints:
        """The start of the output that can no longer change: up to its first mask or end token."""
        final = self._before_draft
        stops = final == self.special.mask
        for end in () if self.infill else self.special.ends:
            stops |= final == end
        return final[: stops.argmax()] if stops.any() else final

    @property
    def _before_draft(self) -> Ints:
        draft = self._draft
        return self.output if not draft or draft.is_final else self.ids[self.start : draft.first]

    @property
    def ended(self) -> bool:
        """Whether the model has ended the output, and all before that is known."""
        if self.infill or not self.special.ends:
            return False
        length = len(self.settled)
        return length < len(self._before_draft) and int(self.output[length]) != self.special.mask

    @property
    def without_prompt(self) -> Ints:
        """The canvas for classifier-free guidance."""
        ids = np.full_like(self.ids, self.special.mask)
        ids[self._slots] = self.ids[self._slots]
        return ids

    def advance(self, outcome: list[Commit] | DlmarkError) -> None:
        if isinstance(outcome, DlmarkError):
            self.error = outcome
        else:
            for commit in outcome:
                self.ids[commit.position] = commit.token
        if ended := self.ended:
            self.output[len(self.settled) + 1 :] = self.special.ends[0]
        if ended or self.error:
            self._turns = iter(())
        self.turn = next(self._turns, None)

    def _drafts(self, blocks: list[tuple[range, int]], rng: Rng) -> Iterator[Turn | Draft]:
        settings, special, number = self.settings, self.special, 0
        for block, steps in blocks:
            self.block = range(self.start + block.start, self.start + block.stop)
            self._draft = draft = DRAFTS[settings.remasking](
                settings,
                np.array(self.block),
                special.mask,
                steps,
                number,
                rng,
                self.mark,
                special.ends,
            )
            while not draft.is_final:
                yield draft
            number = draft.number

    def _plan(self, blocks: list[tuple[range, int]], rng: Rng) -> Iterator[Turn | Draft]:
        settings, special, number = self.settings, self.special, 0
        for block, steps in blocks:
            masks = self._slots[block.start : block.stop]
            if not self.infill:
                self.block = range(self.start + block.start, self.start + block.stop)
            for step in range(steps):
                masks = masks[self.ids[masks] == special.mask]
                if not len(masks):
                    # An order that sets its own pace has not used the other steps.
                    number += 0 if settings.order.paces_itself else steps - step
                    break
                quota = settings.order.quota(BlockState(len(block), len(masks), step, steps), rng)
                if quota:
                    yield Turn(settings, masks, quota, number, rng, self.mark, special.ends)
                number += 1
