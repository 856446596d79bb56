"""The algorithm that SGLang calls. This file holds all that depends on SGLang's classes."""

import logging
from http import HTTPStatus
from pathlib import Path
from typing import Any, ClassVar
from weakref import WeakValueDictionary

import numpy as np
import torch
from sglang.srt.arg_groups.model_override_base import resolving_view
from sglang.srt.arg_groups.overrides import declare_resolution
from sglang.srt.dllm.algorithm.base import DllmAlgorithm
from sglang.srt.dllm.config import DllmConfig
from sglang.srt.hf_transformers import get_tokenizer
from sglang.srt.managers.req_types import FINISH_ABORT
from sglang.srt.runtime_context import get_parallel, get_server_args
from torch import Tensor

from dlmark.integrations.callers import readable
from dlmark.integrations.sglang.blocks import Blocks, Status
from dlmark.integrations.sglang.policy import PlugInSettings, Policy

_log = logging.getLogger(__name__)
_BAD_LOGITS = "the model's logits hold NaN or infinity, or rule out every token"


class Dlmark(DllmAlgorithm):  # type: ignore[misc]
    """SGLang's `LowConfidence`, with each request's temperature and filters, and the mark.

    Of the ranks that share a batch, the first draws the tokens and sends them to the others. So
    they agree even where their sums round differently.
    """

    supported_architectures = ("LLaDA2MoeModelLM", "SDARForCausalLM", "SDARMoeForCausalLM")
    # A process has one algorithm, but SGLang shows requests only to its class.
    _running: ClassVar["Dlmark"]

    def __init__(self, config: Any) -> None:
        super().__init__(config)
        self._policy = policy = _policy(get_server_args(), config)
        self._blocks = Blocks(policy, self.mask_id)
        self._requests: WeakValueDictionary[str, Any] = WeakValueDictionary()
        self._groups = get_parallel().attn_tp_group, get_parallel().attn_cp_group
        self._leads = not any(group.rank_in_group for group in self._groups)
        Dlmark._running = self
        _log.info("dlmark marks with key %s, policy %s", policy.key.id, policy.marking.name)
        if policy.marking.warning:
            _log.warning("%s", policy.marking.warning)

    @classmethod
    def configure_server_args(cls, server_args: Any) -> None:
        """Stop before any weights are loaded."""
        policy = _policy(server_args, DllmConfig.from_server_args(server_args))
        if not policy.settings.fdfo:
            # Under FDFO, SGLang appends a retracted request's last block again, without end.
            declare_resolution(server_args, "dlmark", dllm_fdfo=False)

    @classmethod
    def validate_request(cls, req: Any) -> str | None:
        refusal: str | None = super().validate_request(req) or cls._running._policy.refusal(req)
        if refusal is None:
            cls._running._requests[req.rid] = req
        return refusal

    def step(self, forward_batch: Any, full_logits: Tensor, states: list[Any]) -> list[bool]:
        if not forward_batch.rids:
            return []
        requests = list(map(self._request, forward_batch.rids))
        ids = forward_batch.input_ids.view(len(requests), self.block_size)
        if self._leads:
            news = self._advance(requests, ids, forward_batch, full_logits)
        else:
            news = ids.new_empty((len(ids), self.block_size + 1))
        for group in self._groups:
            group.broadcast(news, src=0)
        ids.copy_(news[:, :-1])  # in place, because a CUDA graph reads this tensor
        statuses = news[:, -1].tolist()
        for request, status in zip(requests, statuses, strict=True):
            if status == Status.FAILED and request is not None:
                request.to_finish = FINISH_ABORT(_BAD_LOGITS, HTTPStatus.INTERNAL_SERVER_ERROR)
        return [status == Status.DONE for status in statuses]

    def _request(self, rid: str) -> Any:
        """None for a request that SGLang refused before it was shown here, and steps regardless."""
        request = self._requests.get(rid)
        return None if request is None or request.finished() else request  # a rid may be reused

    def _advance(self, requests: list[Any], ids: Tensor, batch: Any, logits: Tensor) -> Tensor:
        """Each row's new ids, and then its status."""
        is_open = ids == self.mask_id
        if batch.dllm_prompt_mask is not None:  # a prompt may hold the mask token itself
            is_open &= ~batch.dllm_prompt_mask
        parts = ids, batch.positions.view_as(ids).to(ids), is_open.to(ids)
        tokens, positions, masks = torch.stack(parts).cpu().numpy().astype(np.int64)
        statuses = self._blocks.step(requests, tokens, positions[:, 0], masks > 0, logits)
        return torch.from_numpy(np.column_stack([tokens, statuses])).to(ids)


def _policy(server_args: Any, config: Any) -> Policy:
    options, settings = resolving_view(server_args), PlugInSettings.of(config.algorithm_config)
    tokenizer = get_tokenizer(
        options.tokenizer_path,
        tokenizer_mode=options.tokenizer_mode,
        trust_remote_code=options.trust_remote_code,
        revision=options.revision,
        tokenizer_backend=options.tokenizer_backend,
    )
    return Policy(settings, Path(options.dllm_algorithm_config or "").parent, readable(tokenizer))
