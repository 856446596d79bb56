"""Where the plug-in joins SGLang. All of it does nothing unless the operator asked for `Dlmark`."""

import logging
from collections.abc import AsyncGenerator, Callable
from functools import cache, wraps
from typing import Any

import sglang
from sglang.srt.arg_groups.model_override_base import model_config_of, resolving_view
from sglang.srt.arg_groups.overrides import declare_resolution
from sglang.srt.arg_groups.resolution_hooks import register_resolution_hook
from sglang.srt.dllm.algorithm import algo_name_to_cls
from sglang.srt.dllm.config import DllmConfig
from sglang.srt.environ import envs
from sglang.srt.managers.tokenizer_manager import TokenizerManager

from dlmark.errors import InputError
from dlmark.integrations.sglang.algorithm import Dlmark, setup_of
from dlmark.integrations.sglang.front import Front
from dlmark.integrations.sglang.tied import TIED

_TESTED = "1.0.1"  # by `make test-sglang`
# SGLang's default is one request at a time. A step holds the logits of all the requests' blocks.
_MOST_REQUESTS, _MOST_POSITIONS = 32, 2048

_log = logging.getLogger(__name__)


@cache
def install() -> None:
    config_of, generate = DllmConfig.from_server_args, TokenizerManager.generate_request
    fronts = cache(lambda manager: Front(setup_of(manager.server_args)))

    @wraps(config_of)
    def from_server_args(server_args: Any) -> Any:
        """Every process calls this before it looks an algorithm up."""
        if _is_asked(server_args):
            _mark_under(resolving_view(server_args).dllm_algorithm)
        return config_of(server_args)

    @wraps(generate)
    def generate_request(self: Any, obj: Any, request: Any = None) -> AsyncGenerator[Any]:
        answers: AsyncGenerator[Any] = generate(self, obj, request)
        if not _is_asked(self.server_args):
            return answers
        return fronts(self).pass_on(obj, request, answers, self.incremental_streaming_output)

    register_resolution_hook("handle_gpu_memory_settings")(_resolve)
    DllmConfig.from_server_args = staticmethod(from_server_args)
    TokenizerManager.generate_request = generate_request
    algo_name_to_cls[Dlmark.__name__] = Dlmark  # last, so that half a plug-in starts no server


def _is_asked(server_args: Any) -> bool:
    """SGLang keeps the operator's arguments beside what was resolved from them."""
    return bool(server_args.dllm_algorithm == Dlmark.__name__)


def _resolve(server_args: Any, go_on: Callable[[Any], None]) -> None:
    if _is_asked(server_args):
        if envs.SGLANG_RUST_SERVER.get():
            raise InputError(
                "dlmark cannot run behind SGLang's Rust front end, which would lose its answer "
                "log, its tags and the news of a compromised key; unset SGLANG_RUST_SERVER"
            )
        if sglang.__version__ != _TESTED:
            _log.warning(
                "dlmark was tested with SGLang %s, and this is %s; check some answers with "
                "dlmark detect",
                _TESTED,
                sglang.__version__,
            )
        architectures = model_config_of(server_args).hf_config.architectures or ()
        for name, marked in TIED.items():
            if marked.architecture in architectures:
                declare_resolution(server_args, "dlmark", dllm_algorithm=name)
        block_size = DllmConfig.from_server_args(server_args).block_size
        if resolving_view(server_args).max_running_requests is None:
            most = max(1, min(_MOST_REQUESTS, _MOST_POSITIONS // block_size))
            declare_resolution(server_args, "dlmark", max_running_requests=most)
    go_on(server_args)


def _mark_under(name: str) -> None:
    """SGLang runs some models only under the name of its own algorithm, so ours takes that name."""
    if name in TIED and not issubclass(own := algo_name_to_cls[name], TIED[name]):
        algo_name_to_cls[name] = type(name, (TIED[name], own), {})
