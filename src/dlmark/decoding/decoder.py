"""The loop. Sequences with different lengths, settings and keys share its steps."""

from collections.abc import Callable, Container
from itertools import count

import torch
from torch import Tensor

from dlmark.core.arrays import Ints
from dlmark.decoding.adjustments import Due, adjusted
from dlmark.decoding.denoiser import Denoiser, Row
from dlmark.decoding.drafts.base import Draft
from dlmark.decoding.drafts.step import take_steps
from dlmark.decoding.sequence import Sequence
from dlmark.decoding.turn import Turn


class Decoder:
    """For one thread. Sequences are added and removed between steps."""

    def __init__(self, denoiser: Denoiser) -> None:
        self._denoiser = denoiser
        self._lanes: dict[Sequence, int] = {}  # guidance takes the lane's complement as well
        self._new_lanes = count()

    def __len__(self) -> int:
        return len(self._lanes)

    def add(self, sequence: Sequence) -> None:
        if sequence.turn is not None and sequence not in self._lanes:
            self._lanes[sequence] = next(self._new_lanes)

    def remove(self, sequence: Sequence) -> None:
        if (lane := self._lanes.pop(sequence, None)) is not None:
            self._denoiser.release(lane)
            self._denoiser.release(~lane)

    @torch.no_grad()
    def step(self, resting: Container[Sequence] = ()) -> list[Sequence]:
        """Advance and return all but the `resting`. One that has finished or failed leaves."""
        due = [(one, one.turn) for one in self._lanes if one.turn and one not in resting]
        if not due:
            return []
        logits = self.logits(due)  # [masks, vocabulary]
        outcomes = take_steps([turn for _, turn in due], logits)
        for (sequence, _), outcome in zip(due, outcomes, strict=True):
            sequence.advance(outcome)
            if sequence.turn is None:
                self.remove(sequence)
        return [sequence for sequence, _ in due]

    def finish(self, on_step: Callable[[int], None] | None = None) -> None:
        """Step until all are done, and raise the first error. `on_step` gets each step's number."""
        while numbers := [sequence.turn.number for sequence in self._lanes if sequence.turn]:
            for sequence in self.step():
                if sequence.error:
                    raise sequence.error
            if on_step:
                on_step(max(numbers))

    def logits(self, due: Due) -> Tensor:
        """The model's, after guidance, penalties, sharpening and bans."""

        def row(lane: int, ids: Ints, one: Sequence, turn: Turn | Draft) -> Row:
            layout = one.block, one.start, one.settings.block_length
            belief = turn.belief if isinstance(turn, Draft) else None
            return Row(lane, ids, turn.positions, *layout, turn.rng, belief)

        rows = [row(self._lanes[one], one.ids, one, turn) for one, turn in due]
        unguided_rows = [
            row(~self._lanes[one], one.without_prompt, one, turn)
            for one, turn in due
            if one.settings.cfg_scale
        ]
        return adjusted(due, self._denoiser.logits(rows + unguided_rows))
