"""One step of a batch in which some rows commit tokens and others revise a draft."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any

from torch import Tensor

from dlmark.decoding.drafts.base import Draft
from dlmark.decoding.drafts.edited import Edited
from dlmark.decoding.drafts.renoised import Renoised
from dlmark.decoding.step import take_turns
from dlmark.decoding.turn import Outcome, Turn
from dlmark.marking.base import Commit

DRAFTS: dict[str, type[Draft]] = {"joint_threshold": Edited, "renoise": Renoised}  # by order


def take_steps(turns: Sequence[Turn | Draft], logits: Tensor) -> list[Outcome]:
    """As `take_turns`. A draft's outcome is all its positions, each with its token or the mask."""
    outcomes: list[Outcome] = []
    for (kind, _), alike in groupby(turns, _kind):
        group: list[Any] = list(alike)
        size = sum(len(turn.positions) for turn in group)
        own, logits = logits[:size], logits[size:]
        outcomes += _revised(group, own) if issubclass(kind, Draft) else take_turns(group, own)
    return outcomes


def _kind(turn: Turn | Draft) -> tuple[type, bool]:
    return type(turn), isinstance(turn, Draft) and turn.mark is None


def _revised(drafts: list[Draft], logits: Tensor) -> list[Outcome]:
    drafts[0].revise(drafts, logits)
    for draft in drafts:
        draft.taken, draft.number = draft.taken + 1, draft.number + 1
    return [
        one.error or list(map(Commit, one.positions.tolist(), one.tokens.tolist()))
        for one in drafts
    ]
