"""In each process that runs the model: putting our sampler around vLLM's."""

from typing import Any, NoReturn

from vllm.distributed.parallel_state import get_tp_group
from vllm.tokenizers import cached_tokenizer_from_config
from vllm.v1.worker.gpu.sample.logits_processor import LogitsProcessor

from dlmark.errors import ModelError
from dlmark.integrations.callers import running_call
from dlmark.integrations.engine.operator import GEMMA
from dlmark.integrations.vllm.gemma import MarkedGemma
from dlmark.integrations.vllm.hooks import after
from dlmark.integrations.vllm.launch import log, setup_of
from dlmark.integrations.vllm.nemotron import MarkedNemotron
from dlmark.integrations.vllm.sampler import changed_vllm


class Dlmark(LogitsProcessor):  # type: ignore[misc]
    """The diffusion samplers call no logits processor. But vLLM's model runner makes this one just
    before it asks the model for its sampler, which is the moment to step in."""

    def __init__(self, vllm_config: Any, _requests: Any) -> None:
        if not (call := running_call("GPUModelRunner._init_runtime_state")):
            raise changed_vllm("its model runner is another")
        runner = call["self"]
        if runner.batch_sharder is not None:
            raise ModelError("dlmark cannot mark with --enable-batch-sharded-sampling")
        state, model = runner.model_state, vllm_config.model_config
        own_sampler = state.custom_sampler

        def custom_sampler(usual: Any) -> tuple[Any, None]:
            upstream, _ = own_sampler(usual)
            kind = MarkedGemma if model.architecture == GEMMA else MarkedNemotron
            setup = setup_of(vllm_config, **kind.order_of(upstream))
            setup.announce(log, setup.sampler.remasking)
            marked = kind(upstream, setup, get_tp_group(), _end_id(model), model.seed)
            after(state, "add_request", lambda _slot, request: marked.add(request))
            # The model's state is told of a preempted request just as of a finished one.
            after(runner, "finish_requests", lambda news: marked.free(news.finished_req_ids))
            return marked, None

        state.custom_sampler = custom_sampler

    def apply(self, *_: Any) -> NoReturn:
        raise changed_vllm("its usual sampler has run in place of the model's")


def _end_id(model: Any) -> int:
    return getattr(cached_tokenizer_from_config(model), "eos_token_id", None) or 0
