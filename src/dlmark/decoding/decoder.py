"""The loop. Sequences with different lengths, settings and keys share its steps."""

from collections.abc import Callable, Container
from functools import lru_cache
from itertools import count, groupby

import numpy as np
import torch
from torch import Tensor

from dlmark.core.arrays import Ints
from dlmark.decoding.denoiser import Denoiser, Row
from dlmark.decoding.drafts.base import Draft
from dlmark.decoding.drafts.step import take_steps
from dlmark.decoding.laws import penalise_repeats
from dlmark.decoding.sequence import Sequence, SpecialIds
from dlmark.decoding.turn import Turn, rows_of

_REPEAT_WINDOW = 64  # tokens before the block that the repeat penalty counts

Due = list[tuple[Sequence, Turn | Draft]]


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
        """The model's, after guidance, the repeat penalty, sharpening and bans."""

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
        both = self._denoiser.logits(rows + unguided_rows).float()
        masks = sum(len(row.wanted) for row in rows)
        rest, unguided = both[:masks], both[masks:]
        for _, alike in groupby(due, lambda item: _adjustments(item[0])):
            group = list(alike)
            size, settings = sum(len(turn.positions) for _, turn in group), group[0][0].settings
            logits, rest = rest[:size], rest[size:]
            if settings.cfg_scale:
                _guide(logits, unguided[:size], settings.cfg_scale)
                unguided = unguided[size:]
            if settings.repeat_penalty:
                _penalise(logits, group)
            if settings.frequency_penalty or settings.presence_penalty:
                _penalise_uses(logits, group)
            if settings.sharpen != 1:
                logits *= settings.sharpen
            _ban(logits, group[0][0])
        return both[:masks]


def _adjustments(sequence: Sequence) -> tuple[object, ...]:
    settings = sequence.settings
    changes = settings.cfg_scale, settings.repeat_penalty, settings.sharpen, settings.ban_end
    penalties = settings.frequency_penalty, settings.presence_penalty
    return *changes, *penalties, sequence.special, sequence.infill


def _guide(logits: Tensor, unguided: Tensor, scale: float) -> None:
    ruled_out = logits.isneginf() | unguided.isneginf()
    logits.copy_(unguided + (scale + 1) * (logits - unguided)).masked_fill_(ruled_out, -torch.inf)


def _penalise(logits: Tensor, group: Due) -> None:
    first = group[0][0]
    windows = [
        one.ids[max(0, one.block.start - _REPEAT_WINDOW) : one.block.stop] if one.block else one.ids
        for one, _ in group
    ]
    recent = np.full((len(group), max(map(len, windows))), first.special.mask)
    for row, window in zip(recent, windows, strict=True):
        row[: len(window)] = window
    before = np.concatenate([one.ids[(turn.positions - 1).clip(min=0)] for one, turn in group])
    penalise_repeats(
        logits,
        torch.from_numpy(recent.repeat([len(turn.positions) for _, turn in group], 0)).to(
            logits.device
        ),
        torch.from_numpy(before).to(logits.device),
        first.special.mask,
        first.settings.repeat_penalty,
    )


def _penalise_uses(logits: Tensor, group: Due) -> None:
    """A token that this step may replace does not count, and nor does an end."""
    for (one, turn), rows in zip(group, rows_of([turn for _, turn in group]), strict=True):
        written, settings = np.delete(one.ids, turn.positions)[one.start :], one.settings
        written = written[~np.isin(written, (one.special.mask, *one.special.ends))]
        tokens, uses = np.unique(written, return_counts=True)
        penalties = torch.from_numpy(settings.frequency_penalty * uses + settings.presence_penalty)
        logits[rows, torch.from_numpy(tokens).to(logits.device)] -= penalties.float().to(
            logits.device
        )


def _ban(logits: Tensor, sequence: Sequence) -> None:
    special, width = sequence.special, logits.shape[1]
    never_ends = sequence.infill or sequence.settings.ban_end
    logits.index_fill_(1, _banned(special, never_ends, width, logits.device), -torch.inf)
    logits[:, special.vocabulary_size or width :] = -torch.inf


@lru_cache(maxsize=16)
def _banned(special: SpecialIds, with_ends: bool, width: int, device: torch.device) -> Tensor:
    ids = (special.mask, *special.banned, *(special.ends if with_ends else ()))
    return torch.tensor([token for token in ids if token < width], dtype=torch.long, device=device)
