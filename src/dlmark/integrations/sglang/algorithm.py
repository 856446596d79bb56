"""The algorithm that SGLang calls."""

import logging
from http import HTTPStatus
from pathlib import Path
from typing import Any, ClassVar
from weakref import WeakValueDictionary

import numpy as np
import torch
from sglang.srt.arg_groups.model_override_base import model_config_of, resolving_view
from sglang.srt.arg_groups.overrides import declare_resolution
from sglang.srt.dllm.algorithm.base import DllmAlgorithm
from sglang.srt.dllm.config import DllmConfig
from sglang.srt.hf_transformers import get_tokenizer
from sglang.srt.managers.req_types import FINISH_ABORT
from sglang.srt.runtime_context import get_parallel, get_server_args
from torch import Tensor

from dlmark.decoding.drafts.edited import MOST_EDIT_STEPS
from dlmark.decoding.turn import no_law
from dlmark.errors import DlmarkError
from dlmark.integrations.callers import readable
from dlmark.integrations.sglang.blocks import Blocks, Status
from dlmark.integrations.sglang.setup import Setup

_log = logging.getLogger(__name__)


class Marks(DllmAlgorithm):  # type: ignore[misc]
    """Of the ranks that share a batch, the first chooses the tokens and sends them to the others.

    So they agree even where their sums round differently.
    """

    needs_fdfo = False
    # A process has one algorithm, but SGLang shows requests only to its class.
    _running: ClassVar["Marks"]

    def __init__(self, config: Any) -> None:
        super().__init__(config)
        self._setup = setup = setup_of(get_server_args())
        self._blocks = Blocks(setup.vocabulary_size, self.mask_id)
        self._requests: WeakValueDictionary[str, Any] = WeakValueDictionary()
        self._groups = get_parallel().attn_tp_group, get_parallel().attn_cp_group
        self._leads = not any(group.rank_in_group for group in self._groups)
        Marks._running = self
        setup.announce(_log, setup.sampler.remasking)

    @classmethod
    def configure_server_args(cls, server_args: Any) -> None:
        """Stop before any weights are loaded."""
        if not (setup_of(server_args).settings.fdfo or cls.needs_fdfo):
            # Under FDFO, SGLang appends a retracted request's last block again, without end.
            declare_resolution(server_args, "dlmark", dllm_fdfo=False)
        super().configure_server_args(server_args)

    @classmethod
    def validate_request(cls, req: Any) -> str | None:
        if refusal := super().validate_request(cls.as_upstream_sees(req)):
            return str(refusal)
        running = cls._running
        try:
            running._blocks.admissions[req] = running._setup.admit(req)
        except DlmarkError as error:
            return str(error)
        running._requests[req.rid] = req
        return None

    @staticmethod
    def as_upstream_sees(request: Any) -> Any:
        return request

    def _request(self, rid: str) -> Any:
        """None for a request that SGLang refused before it was shown here, and steps regardless."""
        request = self._requests.get(rid)
        return None if request is None or request.finished() else request  # a rid may be reused

    def _share(self, news: Tensor) -> None:
        for group in self._groups:
            group.broadcast(news, src=0)

    def _fill(
        self, rids: list[str], ids: Tensor, positions: Tensor, is_open: Tensor, logits: Tensor
    ) -> list[int]:
        """One step on `ids` [rows, block], in place, since a CUDA graph reads them."""
        requests = list(map(self._request, rids))
        if self._leads:
            parts = torch.stack([ids, positions.view_as(ids).to(ids), is_open.to(ids)])
            tokens, places, masks = parts.cpu().numpy().astype(np.int64)
            found = self._blocks.step(requests, tokens, places[:, 0], masks > 0, logits)
            news = torch.from_numpy(np.column_stack([tokens, found])).to(ids)
        else:
            news = ids.new_empty((len(ids), ids.shape[1] + 1))
        self._share(news)
        ids.copy_(news[:, :-1])
        statuses: list[int] = news[:, -1].tolist()
        for request, status in zip(requests, statuses, strict=True):
            if status == Status.FAILED and request is not None:
                request.to_finish = FINISH_ABORT(str(no_law()), HTTPStatus.INTERNAL_SERVER_ERROR)
        return statuses


class Dlmark(Marks):
    """SGLang's `LowConfidence` or `JointThreshold`, with each request's sampling, and the mark."""

    supported_architectures = ("LLaDA2MoeModelLM", "SDARForCausalLM", "SDARMoeForCausalLM")

    def max_steps(self, block_size: int) -> int:
        return block_size + MOST_EDIT_STEPS + 1

    def step(self, forward_batch: Any, full_logits: Tensor, states: list[Any]) -> list[bool]:
        if not (rids := forward_batch.rids):
            return []
        ids = forward_batch.input_ids.view(len(rids), self.block_size)
        is_open = ids == self.mask_id
        if forward_batch.dllm_prompt_mask is not None:  # a prompt may hold the mask token itself
            is_open &= ~forward_batch.dllm_prompt_mask
        statuses = self._fill(rids, ids, forward_batch.positions, is_open, full_logits)
        return [status == Status.DONE for status in statuses]


def setup_of(server_args: Any) -> Setup:
    options = resolving_view(server_args)
    tokenizer = get_tokenizer(
        options.tokenizer_path,
        tokenizer_mode=options.tokenizer_mode,
        trust_remote_code=options.trust_remote_code,
        revision=options.revision,
        tokenizer_backend=options.tokenizer_backend,
    )
    return Setup(
        DllmConfig.from_server_args(server_args).algorithm_config,
        Path(options.dllm_algorithm_config or "").parent,
        readable(tokenizer),
        options.model_path,
        model_config_of(server_args).hf_config.to_dict(),
    )
