"""One step over the blocks of a batch of requests. Nothing here imports SGLang."""

from collections.abc import Sequence
from enum import IntEnum
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from dlmark.core.arrays import Ints
from dlmark.core.randomness import row_generator
from dlmark.decoding.settings import MOST_TOKENS
from dlmark.decoding.step import take_turns
from dlmark.decoding.turn import Turn
from dlmark.errors import ModelError
from dlmark.integrations.sglang.policy import Policy
from dlmark.marking.policy import STEER_WITHIN
from dlmark.marking.start import start_mark


class Status(IntEnum):
    WRITING = 0
    DONE = 1  # it was whole before this step, so the model has seen its final tokens
    FAILED = 2


class _Output:
    """One request's state. It holds no reference to the request, which would keep both alive."""

    def __init__(self, policy: Policy, request: Any) -> None:
        asked, prompt = request.sampling_params, list(request.origin_input_ids)
        seed = policy.marking.seed(asked.sampling_seed)
        length = MOST_TOKENS if asked.max_new_tokens is None else asked.max_new_tokens
        self._settings, self._rng = (
            policy.sampling(request),
            row_generator(seed, 0, "sampler", prompt),
        )
        self.mark = start_mark(
            policy.plan(request),
            row_generator(seed, 0, "watermark", prompt),
            length=min(length, STEER_WITHIN),
            prompt=prompt,
            end_ids=_end_ids(request),
        )
        self._end, self._steps = len(prompt) + length, 0
        self.last_masks: int | None = None  # they fall from step to step, until the next block

    def turn(self, masks: Ints) -> Turn:
        number, self._steps, self.last_masks = self._steps, self._steps + 1, len(masks)
        if self.mark.plan.steers:
            # SGLang fills the last block and cuts it to length, so no evidence may rest past that.
            if masks[0] >= self._end:
                return Turn(self._settings, masks, len(masks), number, self._rng, None)
            masks = masks[masks < self._end]
        return Turn(self._settings, masks, 1, number, self._rng, self.mark)


class Blocks:
    """Fills blocks under a policy. A request's state is freed with the request."""

    def __init__(self, policy: Policy, mask_id: int) -> None:
        self._policy, self._mask_id = policy, mask_id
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
        status = np.where(is_open.any(axis=1), Status.WRITING, Status.DONE)
        turns: dict[int, Turn] = {}
        for row in (status == Status.WRITING).nonzero()[0].tolist():
            if requests[row] is None:
                status[row] = Status.FAILED
                continue
            output, masks = self._output(requests[row]), starts[row] + is_open[row].nonzero()[0]
            token_at = output.mark.token_at
            # A retracted request has lost its unfinished block, on which clocks have been spent.
            was_stepped = output.last_masks is not None and len(masks) >= output.last_masks
            if was_stepped and (lost := [at for at in masks.tolist() if token_at(at) is not None]):
                ids[row, lost - starts[row]] = list(map(token_at, lost))
            else:
                turns[row] = output.turn(masks)

        rows = list(turns)
        if rows:
            places = [row * ids.shape[1] + turns[row].positions - starts[row] for row in rows]
            outcomes = take_turns([turns[row] for row in rows], self._at(logits, places))
            for row, commits in zip(rows, outcomes, strict=True):
                if isinstance(commits, ModelError):
                    status[row] = Status.FAILED
                else:
                    for position, token in commits:
                        ids[row, position - starts[row]] = token
        # Any token but the mask lets a failed block finish, and with it its request.
        ids[is_open & (status == Status.FAILED)[:, None]] = int(self._mask_id == 0)
        return status

    def _output(self, request: Any) -> _Output:
        if request not in self._outputs:
            self._outputs[request] = _Output(self._policy, request)
        return self._outputs[request]

    def _at(self, logits: Tensor, places: list[Ints]) -> Tensor:
        index = torch.from_numpy(np.concatenate(places)).to(logits.device)
        wanted = logits.index_select(0, index).float()
        wanted[:, self._mask_id : self._mask_id + 1] = -torch.inf
        wanted[:, self._policy.vocabulary_size :] = -torch.inf  # padding, which is no text
        return wanted


def _end_ids(request: Any) -> set[int]:
    """The tokens at which SGLang ends this request."""
    asked, tokenizer = request.sampling_params, request.tokenizer
    if asked.ignore_eos:
        return set()
    ends = {*(asked.stop_token_ids or ()), *(request.eos_token_ids or ())}
    if tokenizer is not None:
        ends |= {tokenizer.eos_token_id, *(tokenizer.additional_stop_token_ids or ())}
    return ends - {None}
