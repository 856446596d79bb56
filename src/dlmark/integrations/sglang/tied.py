"""For the models that SGLang ties to an algorithm of its own. Each class goes in front of that."""

from typing import Any

import torch
from torch import Tensor

from dlmark.decoding.drafts.favour import choose, trade
from dlmark.integrations.engine.operator import GEMMA, NEMOTRON
from dlmark.integrations.sglang.algorithm import Marks


class MarkedRenoise(Marks):
    """SGLang's sampler, on logits that hold steering's choices."""

    architecture = GEMMA

    def step(self, forward_batch: Any, full_logits: Tensor, states: list[Any]) -> list[bool]:
        size, blocks = self.block_size, {}
        pairs = full_logits.new_zeros((len(states), size, 2), dtype=torch.long)
        if self._leads:
            firsts = forward_batch.positions[::size].tolist()
            for row, (rid, state) in enumerate(zip(forward_batch.rids, states, strict=True)):
                request = None if state["finished"] else self._request(rid)
                if request is not None and (
                    block := self._blocks.open_block(request, firsts[row], size)
                ):
                    blocks[row] = block
                    pairs[row] = choose([block], full_logits[row * size :][:size])
        self._share(pairs)
        trade(full_logits, pairs.flatten(0, 1))
        done: list[bool] = super().step(forward_batch, full_logits, states)
        for row, block in blocks.items():
            if done[row]:
                block.settle(forward_batch.input_ids[row * size :][:size].cpu().numpy())
        return done


class MarkedNemotron(Marks):
    """Our threshold order in SGLang's loop, whose causal pass gives a block's first token."""

    architecture = NEMOTRON
    needs_fdfo = True

    @classmethod
    def validate_algorithm_config(cls, options: dict[str, Any]) -> Any:
        return super().validate_algorithm_config({})  # the file is ours to check

    @staticmethod
    def as_upstream_sees(request: Any) -> Any:
        """It refuses to sample, which we do."""
        return _With(request, sampling_params=_With(request.sampling_params, top_k=1))

    def run(self, model_runner: Any, forward_batch: Any, algo_states: Any = None) -> Any:
        result = super().run(model_runner, forward_batch, algo_states)
        if not forward_batch.forward_mode.is_dllm_extend():
            output, _, _, states, _ = result
            firsts = forward_batch.input_ids.new_full((len(states), 1), self.mask_id)
            rids, lengths = forward_batch.rids, forward_batch.seq_lens
            is_due = list(map(self._has_read_all, rids, lengths.tolist()))
            is_open = torch.tensor(is_due, device=firsts.device)[:, None]
            self._fill(rids, firsts, lengths, is_open, output.next_token_logits)
            for state, first in zip(states, firsts[:, 0], strict=True):
                state["seed"] = first
        return result

    def _has_read_all(self, rid: str, length: int) -> bool:
        """SGLang may read a long text in several passes, and uses only the last one's token."""
        request = self._request(rid)
        return request is None or length >= len(request.origin_input_ids) + len(request.output_ids)

    def step(self, forward_batch: Any, full_logits: Tensor, states: list[Any]) -> list[bool]:
        ids = forward_batch.input_ids.view(len(states), self.block_size)
        is_open = ids == self.mask_id
        self._fill(forward_batch.rids, ids, forward_batch.positions, is_open, full_logits)
        done: list[bool] = (ids != self.mask_id).all(1).tolist()  # it is read again, causally
        return done


class _With:
    """An object, but for some attributes."""

    def __init__(self, whole: Any, **changes: Any) -> None:
        vars(self).update(changes, _whole=whole)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._whole, name)


TIED: dict[str, type[MarkedRenoise | MarkedNemotron]] = {
    "Gemma4Renoise": MarkedRenoise,
    "NemotronFastDiffuser": MarkedNemotron,
}
