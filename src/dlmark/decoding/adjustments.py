"""What is done to the model's logits before sampling: guidance, penalties, sharpening and bans."""

from functools import lru_cache
from itertools import groupby

import numpy as np
import torch
from torch import Tensor

from dlmark.decoding.devices import sent
from dlmark.decoding.drafts.base import Draft
from dlmark.decoding.sequence import Sequence, SpecialIds
from dlmark.decoding.turn import Turn, rows_of

_REPEAT_WINDOW = 64  # tokens before the block that the repeat penalty counts
_PAIR_WEIGHT = 3

Due = list[tuple[Sequence, Turn | Draft]]


def adjusted(due: Due, both: Tensor) -> Tensor:
    """`both` has the logits at all masks, and then those without the prompt, for guidance.

    They are changed in place, unless half precision would round a change away.
    """
    if any(any(_changes(one)) for one, _ in due):
        both = both.float()
    masks = sum(len(turn.positions) for _, turn in due)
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


def _changes(sequence: Sequence) -> tuple[float, ...]:
    settings = sequence.settings
    penalties = settings.repeat_penalty, settings.frequency_penalty, settings.presence_penalty
    return settings.cfg_scale, settings.sharpen - 1, *penalties


def _adjustments(sequence: Sequence) -> tuple[object, ...]:
    return _changes(sequence), sequence.settings.ban_end, sequence.special, sequence.infill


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
        sent(recent.repeat([len(turn.positions) for _, turn in group], 0), logits.device),
        sent(before, logits.device),
        first.special.mask,
        first.settings.repeat_penalty,
    )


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


def _penalise_uses(logits: Tensor, group: Due) -> None:
    """A token that this step may replace does not count, and nor does an end."""
    for (one, turn), rows in zip(group, rows_of([turn for _, turn in group]), strict=True):
        written, settings = np.delete(one.ids, turn.positions)[one.start :], one.settings
        written = written[~np.isin(written, (one.special.mask, *one.special.ends))]
        tokens, uses = np.unique(written, return_counts=True)
        penalties = (settings.frequency_penalty * uses + settings.presence_penalty).astype("f4")
        logits[rows, sent(tokens, logits.device)] -= sent(penalties, logits.device)


def _ban(logits: Tensor, sequence: Sequence) -> None:
    special, width = sequence.special, logits.shape[1]
    never_ends = sequence.infill or sequence.settings.ban_end
    logits.index_fill_(1, _banned(special, never_ends, width, logits.device), -torch.inf)
    logits[:, special.vocabulary_size or width :] = -torch.inf


@lru_cache(maxsize=16)
def _banned(special: SpecialIds, with_ends: bool, width: int, device: torch.device) -> Tensor:
    ids = (special.mask, *special.banned, *(special.ends if with_ends else ()))
    return torch.tensor([token for token in ids if token < width], dtype=torch.long, device=device)
