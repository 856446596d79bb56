"""One step over the blocks of a batch of requests. Nothing here imports SGLang."""

from collections.abc import Sequence
from enum import IntEnum
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from dlmark.core.arrays import Ints
from dlmark.decoding.drafts.edited import Edited
from dlmark.decoding.drafts.step import take_steps
from dlmark.decoding.turn import Turn
from dlmark.errors import ModelError
from dlmark.integrations.engine.operator import Admission
from dlmark.integrations.engine.output import Output
from dlmark.marking.open_block import OpenBlock


class Status(IntEnum):
    WRITING = 0
    DONE = 1  # this step changed nothing, so the model has seen its final tokens
    FAILED = 2


class _Output(Output):
    """One request's state. It holds no reference to the request, which would keep both alive."""

    def __init__(self, admission: Admission, request: Any) -> None:
        super().__init__(admission, list(request.origin_input_ids))
        self._steps = 0
        self._last_masks = 0  # they fall from step to step, until the next block
        self._draft: Edited | None = None
        self.open_block: OpenBlock | None = None

    def turn(self, ids: Ints, start: int, masks: Ints, mask_id: int) -> Turn | Edited | None:
        """The block's next step, if it needs one.

        A retracted request has lost its unfinished block, on which clocks have been spent. Its
        tokens are put back into `ids`, in place of a step.
        """
        if self.settings.order.rewrites:
            return self._revision(ids, start, masks, mask_id)
        token_at = self.mark.token_at if self.mark else lambda _: None
        is_a_start = len(masks) >= self._last_masks or len(ids) == 1
        if is_a_start and (lost := [at for at in masks.tolist() if token_at(at) is not None]):
            ids[np.array(lost) - start] = np.array(list(map(token_at, lost)))
            return None
        return self._turn(masks) if len(masks) else None

    def _revision(self, ids: Ints, start: int, masks: Ints, mask_id: int) -> Edited | None:
        draft = self._draft
        if draft is None or not start <= draft.first < start + len(ids):
            if not len(masks):
                return None
            number = draft.number if draft else 0
            draft = Edited(self.settings, masks, mask_id, len(masks), number, self.rng, self.mark)
            self._draft = draft
        if (ids[draft.first - start :] != draft.tokens).any():
            ids[draft.first - start :] = draft.tokens
            return None
        return None if draft.is_final else draft

    def _turn(self, masks: Ints) -> Turn:
        number, self._steps, self._last_masks = self._steps, self._steps + 1, len(masks)
        if self.steers:
            if masks[0] >= self.end:
                return Turn(self.settings, masks, len(masks), number, self.rng, None)
            masks = masks[masks < self.end]
        return Turn(self.settings, masks, 1, number, self.rng, self.mark)


class Blocks:
    """Fills blocks as the operator's file says. A request's state is freed with the request."""

    def __init__(self, vocabulary_size: int, mask_id: int) -> None:
        self._vocabulary_size, self._mask_id = vocabulary_size, mask_id
        self.admissions: WeakKeyDictionary[Any, Admission] = WeakKeyDictionary()
        self._outputs: WeakKeyDictionary[Any, _Output] = WeakKeyDictionary()

    def __len__(self) -> int:
        return len(self._outputs)

    def step(
        self, requests: Sequence[Any], ids: Ints, starts: Ints, is_open: Any, logits: Tensor
    ) -> Ints:
        """Commit tokens to `ids` [rows, block], in place, and give each row's `Status`.

        `starts` [rows] are the blocks' positions, `is_open` [rows, block] is true at the masks,
        and `logits` is [rows * block, vocabulary]. A row whose request is None fails.
        """
        before, has_failed = ids.copy(), np.zeros(len(ids), dtype=bool)
        turns: dict[int, Turn | Edited] = {}
        for row, request in enumerate(requests):
            masks = starts[row] + is_open[row].nonzero()[0]
            if request is None:
                has_failed[row] = len(masks) > 0
            elif turn := self._output(request).turn(ids[row], starts[row], masks, self._mask_id):
                turns[row] = turn

        if turns:
            places = [
                row * ids.shape[1] + one.positions - starts[row] for row, one in turns.items()
            ]
            outcomes = take_steps(list(turns.values()), self._at(logits, places))
            for row, commits in zip(turns, outcomes, strict=True):
                if isinstance(commits, ModelError):
                    has_failed[row] = True
                    self._outputs.pop(requests[row])
                else:
                    for position, token, _ in commits:
                        ids[row, position - starts[row]] = token
        status = np.where((ids == before).all(axis=1), Status.DONE, Status.WRITING)
        status[has_failed] = Status.FAILED
        # Any token but the mask lets a failed block finish, and with it its request.
        ids[is_open & has_failed[:, None]] = int(self._mask_id == 0)
        return status

    def open_block(self, request: Any, first: int, size: int) -> OpenBlock | None:
        """For a sampler that SGLang runs itself. None if the request goes unmarked."""
        output = self._output(request)
        if output.mark and (output.open_block is None or output.open_block.first != first):
            output.open_block = OpenBlock.of(output.mark, first, size)
        return output.open_block

    def _output(self, request: Any) -> _Output:
        if request not in self._outputs:
            self._outputs[request] = _Output(self.admissions[request], request)
        return self._outputs[request]

    def _at(self, logits: Tensor, places: list[Ints]) -> Tensor:
        index = torch.from_numpy(np.concatenate(places)).to(logits.device)
        wanted = logits.index_select(0, index).float()
        wanted[:, self._mask_id : self._mask_id + 1] = -torch.inf
        wanted[:, self._vocabulary_size :] = -torch.inf  # padding, which is no text
        return wanted
