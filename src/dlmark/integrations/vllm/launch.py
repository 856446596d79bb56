"""Where the plug-in joins vLLM's start. Unless the operator asked, it loads and does no more."""

from functools import cache, wraps
from pathlib import Path
from typing import Any

import vllm
from vllm import envs
from vllm.config import VllmConfig
from vllm.logger import init_logger
from vllm.tokenizers import cached_tokenizer_from_config
from vllm.v1.engine.async_llm import AsyncLLM
from vllm.v1.engine.llm_engine import LLMEngine

from dlmark.errors import InputError

NAME = "dlmark.integrations.vllm:Dlmark"
_TESTED = "0.36.0"  # by `make test-vllm`

log = init_logger("vllm.dlmark")  # vLLM shows only the loggers under its own


@cache
def install() -> None:
    verify = VllmConfig.try_verify_and_update_config

    @wraps(verify)
    def try_verify_and_update_config(config: Any) -> None:
        verify(config)
        _check(config)

    VllmConfig.try_verify_and_update_config = try_verify_and_update_config
    for engine in (AsyncLLM, LLMEngine):
        engine.__init__ = _with_a_front(engine.__init__)


def setup_of(config: Any, **order: Any) -> Any:
    from dlmark.integrations.vllm.setup import Setup

    model = config.model_config
    tokenizer = cached_tokenizer_from_config(model)
    readable = tokenizer if hasattr(tokenizer, "backend_tokenizer") else model.tokenizer
    return Setup(_file_of(config), readable, model.architecture, **order)


def _is_asked(config: Any) -> bool:
    return NAME in (getattr(config.model_config, "logits_processors", None) or ())


def _file_of(config: Any) -> Any:
    more = config.additional_config
    return more.get("dlmark") if isinstance(more, dict) else None


def _check(config: Any) -> None:
    """Before any weights are loaded."""
    file = _file_of(config)
    if not _is_asked(config):
        if file is not None and config.model_config is not None:
            raise InputError(f"dlmark's file alone marks nothing; add --logits-processors {NAME}")
        return
    from dlmark.integrations.vllm.setup import check_engine

    check_engine(config, file, has_rust_front=envs.VLLM_USE_RUST_FRONTEND is not False)
    if file is not None:  # a worker may start in another folder
        config.additional_config = config.additional_config | {
            "dlmark": str(Path(file).expanduser().absolute())
        }


def _with_a_front(start: Any) -> Any:
    @wraps(start)
    def start_with_a_front(engine: Any, vllm_config: Any, *rest: Any, **more: Any) -> None:
        if not _is_asked(vllm_config):
            start(engine, vllm_config, *rest, **more)
            return
        from dlmark.integrations.vllm.front import Front

        if vllm.__version__ != _TESTED:
            log.warning(
                "dlmark was tested with vLLM %s, and this is %s; check some answers with dlmark "
                "detect",
                _TESTED,
                vllm.__version__,
            )
        front = Front(setup_of(vllm_config))
        start(engine, vllm_config, *rest, **more)
        front.join(engine.input_processor, engine.output_processor)

    return start_with_a_front
