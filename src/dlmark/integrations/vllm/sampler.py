"""What our two samplers share. They go around vLLM's, and import nothing of it."""

import logging
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import Any, Generic, Protocol, TypeVar

import numpy as np
from torch import Tensor

from dlmark.errors import DlmarkError, ModelError
from dlmark.integrations.engine.output import Output
from dlmark.integrations.vllm.hooks import instead
from dlmark.integrations.vllm.setup import Setup

log = logging.getLogger("vllm.dlmark")


class Canvas(Protocol):
    """One request's open block. Without an output, the request has failed, and only ends."""

    output: Output | None

    def begin(self, written: list[int]) -> None:
        """vLLM has read this text, and given the request a blank canvas. After a preemption, the
        text is more than the prompt."""


C = TypeVar("C", bound=Canvas)


class MarkedSampler(ABC, Generic[C]):
    """Of the tensor-parallel `ranks`, the first chooses and sends its choices to the others.

    Canvases are kept by request and not by slot, since a preempted request loses its slot.
    """

    def __init__(self, upstream: Any, setup: Setup, ranks: Any, end_id: int, seed: int) -> None:
        self._upstream, self._setup, self._ranks, self._end_id = upstream, setup, ranks, end_id
        self._module = sys.modules[type(upstream).__module__]
        self._leads, self._seeds = not ranks.rank_in_group, np.random.default_rng(seed)
        self.canvases: dict[str, C] = {}

    def __getattr__(self, name: str) -> Any:
        return getattr(self._upstream, name)

    @staticmethod
    def order_of(upstream: Any) -> dict[str, Any]:
        """Our settings for the order in which it fills a block."""
        return {}

    @abstractmethod
    def _canvas(self, output: Output | None) -> C: ...

    def add(self, request: Any) -> None:
        """vLLM's `NewRequestData`. An error here would stop the engine, with all its requests."""
        if not self._leads:
            return
        if request.req_id not in self.canvases:
            output, seed = None, int(self._seeds.integers(2**63))
            try:
                admission = self._setup.admit(request.sampling_params, seed)
                output = Output(admission, request.prompt_token_ids)
            except DlmarkError as error:
                log.error("dlmark ends request %r without text: %s", request.req_id, error)
            self.canvases[request.req_id] = self._canvas(output)
        self.canvases[request.req_id].begin(request.prefill_token_ids)

    def free(self, ids: Iterable[str]) -> None:
        for id_ in ids:
            self.canvases.pop(id_, None)

    def _sample(self, name: str, step: Callable[..., Tensor], *arguments: Any) -> Any:
        """vLLM's sampler, with our step in place of the function of that name."""
        has_stepped = False

        def noted(*its: Any, **more: Any) -> Tensor:
            nonlocal has_stepped
            has_stepped = True
            return step(*its, **more)

        with instead(self._module, name, noted):
            result = self._upstream(*arguments)
        if not has_stepped:
            raise changed_vllm(f"its sampler has not called {name}")
        return result

    def _need(self, *names: str) -> None:
        """Refuse at the start, if vLLM's sampler no longer uses these functions and variables."""
        code = type(self._upstream).__call__.__code__
        if missing := set(names) - {*code.co_names, *code.co_varnames, *code.co_cellvars}:
            raise changed_vllm(f"its sampler has no {min(missing)}")


def changed_vllm(fault: str) -> ModelError:
    return ModelError(f"dlmark cannot mark in this vLLM, because {fault}")
