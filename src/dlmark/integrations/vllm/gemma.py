"""DiffusionGemma under vLLM: vLLM's own sampler, on logits that hold steering's choices."""

from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dlmark.core.arrays import Ints
from dlmark.decoding.devices import sent
from dlmark.decoding.drafts.favour import choose, trade
from dlmark.integrations.callers import required_call
from dlmark.integrations.engine.output import Output
from dlmark.integrations.vllm.sampler import MarkedSampler
from dlmark.marking.open_block import OpenBlock

# vLLM computes the logits in tiles of several canvases, and only its variables say whose they are.
_OF_A_TILE = ("decode_indices_np", "sel_np", "tile_valid_np")
_STEPS = {True: "sample_step", False: "sample_step_reference"}  # on CUDA, and elsewhere


class Noise:
    """A block is drawn anew in each step until it settles. One more pass then emits it."""

    def __init__(self, output: Output | None) -> None:
        self.output, self.first = output, 0

    def begin(self, written: list[int]) -> None:
        if len(written) < self.first and (output := self.output):
            # The scheduler has dropped a block, whose evidence the mark has counted.
            output.mark, start = output.new_mark(), len(output.prompt)
            if output.mark:
                output.mark.settle(start, written[start:])
        self._start_at(len(written))

    def _start_at(self, first: int) -> None:
        self.first, self.is_whole = first, False
        self._block: OpenBlock | None = None

    def block(self, width: int) -> OpenBlock | None:
        """None if there is nothing to steer. The scheduler may change the width in any step."""
        if self.is_whole or not (self.output and self.output.mark):
            return None
        width = min(width, self.output.end - self.first)
        if width > 0 and (self._block is None or len(self._block.choices) != width):
            self._block = OpenBlock.of(self.output.mark, self.first, width)
        return self._block

    def follow(self, emitted: Ints, is_whole: bool) -> None:
        if len(emitted):
            if self._block and self.output and self.output.mark:
                self.output.mark.settle(self.first, emitted)
            self._start_at(self.first + len(emitted))
        self.is_whole = is_whole


class MarkedGemma(MarkedSampler[Noise]):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._need("compute_logits", *_OF_A_TILE, *_STEPS.values())
        self._own_logits = self._upstream.compute_logits
        self._upstream.compute_logits = self._steered_logits
        self._batch: Any = None  # and None while vLLM measures the memory that a step takes
        self._news: tuple[dict[int, Noise], Tensor, Any] | None = None

    def _canvas(self, output: Output | None) -> Noise:
        return Noise(output)

    def add(self, request: Any) -> None:
        self._read_news()
        super().add(request)

    def __call__(self, hidden: Tensor, batch: Any) -> Any:
        if not batch.num_draft_tokens:
            return self._upstream(hidden, batch)
        self._read_news()
        name, self._batch = _STEPS[hidden.is_cuda], batch
        result = self._sample(name, partial(self._step, getattr(self._module, name)), hidden, batch)
        self._batch = None
        if self._leads:
            self._send_news(batch, result)
        return result

    def _steered_logits(self, hidden: Tensor) -> Tensor:
        logits: Tensor = self._own_logits(hidden)
        if self._batch is None:
            return logits
        pairs = logits.new_zeros((len(logits), 2), dtype=torch.long)
        if self._leads:
            self._choose(logits, pairs)
        self._ranks.broadcast(pairs, src=0)
        trade(logits, pairs)
        self._is_pushed = pairs[:, 0] != pairs[:, 1]
        return logits

    def _choose(self, logits: Tensor, pairs: Tensor) -> None:
        tile = required_call("DiffusionSampler.__call__", *_OF_A_TILE)
        decoding, selected, widths = (tile[name] for name in _OF_A_TILE)
        size, blocks, places = len(logits) // len(widths), [], []
        for row, (at, width) in enumerate(zip(decoding[selected], widths.tolist(), strict=True)):
            canvas = self.canvases[self._batch.req_ids[at]]
            if block := canvas.block(width):
                blocks.append(block)
                places.append(row * size + np.arange(len(block.choices)))
            elif canvas.output is None:
                rows = slice(row * size, (row + 1) * size)
                pairs[rows, 0], pairs[rows, 1] = logits[rows].argmax(-1), self._end_id
        if blocks:
            wanted = np.concatenate(places)
            pairs[sent(wanted, logits.device)] = choose(blocks, logits, wanted)

    def _step(self, own_step: Any, *, new_tokens: Tensor, **more: Any) -> Any:
        """The model is shown the draws that a step keeps, and would then confirm them. So where
        steering has chosen, its choice is the draw."""
        drawn = torch.where(self._is_pushed.view_as(new_tokens), more["argmax_tokens"], new_tokens)
        return own_step(new_tokens=drawn, **more)

    def _send_news(self, batch: Any, result: Any) -> None:
        """Only the device knows which blocks have settled. That is needed a step later, so the
        host does not wait for it."""
        count = batch.num_reqs
        is_whole = self._upstream.diffusion_states.is_encoder_phase[batch.idx_mapping[:count]]
        news = torch.column_stack([result.num_sampled, is_whole, result.sampled_token_ids])
        arrival = None if news.is_cpu else torch.Event(news.device)
        news = news.to("cpu", non_blocking=True)
        if arrival is not None:
            arrival.record()
        decoding = np.diff(batch.cu_num_logits_np[: count + 1]).nonzero()[0].tolist()
        self._news = {at: self.canvases[batch.req_ids[at]] for at in decoding}, news, arrival

    def _read_news(self) -> None:
        if self._news:
            (canvases, news, arrival), self._news = self._news, None
            if arrival is not None:
                arrival.synchronize()
            for at, canvas in canvases.items():
                count, is_whole, *tokens = news[at].tolist()
                canvas.follow(np.array(tokens[:count], np.int64), bool(is_whole))
