"""Nemotron under vLLM: our step in place of the one that reveals masks, with the same law.

The host keeps each canvas and writes it to the device, so it reads back only the shortlists.
"""

import inspect
import math
from copy import copy
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dlmark.core.arrays import Ints
from dlmark.decoding.devices import sent
from dlmark.decoding.step import take_turns
from dlmark.decoding.turn import Outcome, Turn
from dlmark.errors import ModelError
from dlmark.integrations.engine.output import Output
from dlmark.integrations.vllm.sampler import MarkedSampler, changed_vllm, log

_STEP = "_compiled_masked_step"


class Masks:
    """A block is revealed step by step. One more pass then reads it causally, and emits it."""

    def __init__(self, output: Output | None, states: Any, end_id: int, is_leftmost: bool) -> None:
        self.output, self._end_id, self._is_leftmost = output, end_id, is_leftmost
        self._size, self._mask_id = states.canvas_length, states.mask_token_id
        self._most_steps = states.max_denoising_steps
        self._turns = 0
        self._drawn: dict[int, tuple[int, int]] = {}  # by position: in which turn, and the token

    def begin(self, written: list[int]) -> None:
        self._start_at(len(written))

    def _start_at(self, first: int) -> None:
        self.first, self.steps, self.is_whole = first, 0, False
        self.tokens = np.full(self._size, self._mask_id)

    def emit(self, width: int) -> Ints:
        """The scheduler may give a step less than the canvas's full width."""
        masks = (self.tokens[:width] == self._mask_id).nonzero()[0]
        emitted = self.tokens[: masks[0] if len(masks) else width]
        self._start_at(self.first + len(emitted))
        return emitted

    def turn(self, width: int) -> Turn | None:
        """None if this step needs no logits.

        A preempted request has lost its unfinished block, on which the key's randomness has been
        spent. So it gets the same tokens again, in the same steps.
        """
        masks, output = self._masks(width), self.output
        if lost := {at: self._drawn[at] for at in masks.tolist() if at in self._drawn}:
            earliest, _ = min(lost.values())
            for position, (turn, token) in lost.items():
                if turn == earliest:
                    self.tokens[position - self.first] = token
        elif output is None:
            self.tokens[masks - self.first] = self._end_id
        elif len(masks):
            left = max(self._most_steps - self.steps, 1)
            is_even = left == 1 or not output.settings.order.paces_itself
            quota = math.ceil(len(masks) / left) if is_even else 1
            masks = masks[:quota] if self._is_leftmost else masks
            return Turn(output.settings, masks, quota, self._turns, output.rng, output.mark)
        return None

    def take(self, outcome: Outcome, width: int) -> None:
        if isinstance(outcome, ModelError):
            log.error("dlmark ends a request early: %s", outcome)
            self.output, outcome = None, []
        for position, token, _ in outcome:
            self.tokens[position - self.first], self._drawn[position] = token, (self._turns, token)
        self._turns += bool(outcome)
        self.steps, self.is_whole = self.steps + 1, not len(self._masks(width))

    def _masks(self, width: int) -> Ints:
        masks: Ints = self.first + (self.tokens[:width] == self._mask_id).nonzero()[0]
        return masks[masks < self.output.end] if self.output and self.output.steers else masks


class MarkedNemotron(MarkedSampler[Masks]):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._need(_STEP)
        _, *ours = inspect.signature(self._step).parameters
        if list(inspect.signature(getattr(self._module, _STEP)).parameters) != ours:
            raise changed_vllm(f"{_STEP} takes other arguments")

    @staticmethod
    def order_of(upstream: Any) -> dict[str, Any]:
        if upstream.threshold_mode:
            return {"threshold": math.exp(upstream.log_threshold)}
        return {"remasking": "low_confidence"}

    def _canvas(self, output: Output | None) -> Masks:
        return Masks(output, self._upstream.diffusion_states, self._end_id, self._upstream.leftmost)

    def add_request(self, slot: int, params: Any) -> None:
        """vLLM filters the logits before the step. A narrow filter would leave steering no choice,
        so a steered request is filtered in our step, which also sees the tokens that it cuts."""
        canvas = self.canvases.get(self._upstream.req_states.index_to_req_id.get(slot))
        if canvas and (output := canvas.output):
            if output.steers:
                params = copy(params)
                params.top_k, params.top_p = 0, 1.0
            else:
                output.settings = output.settings.changed(top_k=0, top_p=1.0)
        self._upstream.add_request(slot, params)

    def __call__(self, logits: Tensor, batch: Any) -> Any:
        if not batch.num_draft_tokens:
            return self._upstream(logits, batch)
        return self._sample(_STEP, partial(self._step, batch), logits, batch)

    def _step(
        self,
        batch: Any,
        logits: Tensor,
        decode_slots: Tensor,
        decode_idx: Tensor,
        all_slots: Tensor,
        valid_canvas_len: Tensor,
        req_temps: Tensor,
        canvas: Tensor,
        step_tensor: Tensor,
        is_encoder_phase: Tensor,
        unmask_logprobs: Tensor,
        unmask_ranks: Tensor,
        sampled: Tensor,
        num_sampled: Tensor,
        draft_tokens: Tensor,
        max_denoising_steps: int,
        mask_token_id: int,
        CL: int,
        all_greedy: bool,
        capture_logprobs: bool,
        leftmost: bool,
        threshold_mode: bool,
        log_threshold: float,
    ) -> Tensor:
        """The arguments after `batch` are vLLM's, and so is the state that it leaves in them."""
        news = np.zeros((len(decode_slots), 2 * CL + 3), np.int64)
        if self._leads:
            self._advance(batch, logits, news, CL, mask_token_id)
        shared = self._ranks.broadcast(sent(news, logits.device), src=0)
        tokens, emitted = shared[:, :CL], shared[:, CL:-3]
        count, steps, is_whole = shared[:, -3:].T
        if capture_logprobs:
            is_new = (canvas[decode_slots] == mask_token_id) & (tokens != mask_token_id)
            heat = torch.where(req_temps > 0, req_temps, 1)[:, None, None]
            logits = logits.view(len(tokens), CL, -1).float() / heat
            logits[..., mask_token_id] = -torch.inf
            own = logits.gather(2, tokens[..., None])
            for table, found in (
                (unmask_logprobs, own[..., 0] - logits.logsumexp(-1)),
                (unmask_ranks, (logits >= own).sum(-1).to(unmask_ranks)),
            ):
                table[decode_slots] = torch.where(is_new, found, table[decode_slots])
        canvas[decode_slots] = draft_tokens[decode_slots, :CL] = tokens
        sampled[decode_idx], num_sampled[decode_idx] = emitted.to(sampled), count.to(num_sampled)
        step_tensor[decode_slots] = steps.to(step_tensor)
        is_encoder_phase[decode_slots] = is_whole.bool()
        return logits

    def _advance(self, batch: Any, logits: Tensor, news: Ints, size: int, mask_id: int) -> None:
        """Each row of `news` gets a canvas, its emitted tokens, their number, and its phase."""
        all_widths = np.diff(batch.cu_num_logits_np[: batch.num_reqs + 1])
        canvases = [self.canvases[batch.req_ids[at]] for at in all_widths.nonzero()[0]]
        widths, turns = all_widths[all_widths > 0].tolist(), {}
        for row, (canvas, width) in enumerate(zip(canvases, widths, strict=True)):
            if canvas.is_whole:
                emitted = canvas.emit(width)
                news[row, size : size + len(emitted)], news[row, -3] = emitted, len(emitted)
            elif turn := canvas.turn(width):
                turns[row] = turn
            else:
                canvas.take([], width)
        if turns:
            places = [
                row * size + one.positions - canvases[row].first for row, one in turns.items()
            ]
            logits[:, mask_id] = -torch.inf
            outcomes = take_turns(list(turns.values()), logits, np.concatenate(places))
            for row, outcome in zip(turns, outcomes, strict=True):
                canvases[row].take(outcome, widths[row])
        for row, canvas in enumerate(canvases):
            news[row, :size], news[row, -2:] = canvas.tokens, (canvas.steps, canvas.is_whole)
