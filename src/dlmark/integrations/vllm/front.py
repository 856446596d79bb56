"""In the process that takes vLLM's requests: their terms on the way in, and answers on the way out.

Every route, and the `LLM` class, goes through the two processors that this joins.
"""

from collections.abc import Iterable
from functools import partial
from typing import Any

from vllm.exceptions import GracefulHTTPError, VLLMValidationError
from vllm.sampling_params import RequestOutputKind

from dlmark.errors import DlmarkError
from dlmark.generation.answer_log import Entry, Outcome
from dlmark.integrations.engine.gateway import WATERMARKING
from dlmark.integrations.engine.keys import NothingMarksError
from dlmark.integrations.engine.records import Answer, Records
from dlmark.integrations.vllm.hooks import after
from dlmark.integrations.vllm.setup import Setup

_OUTCOMES: dict[str, Outcome] = {"length": "length", "abort": "abandoned", "error": "failed"}


class Front:
    def __init__(self, setup: Setup) -> None:
        self._setup, self._records = setup, Records(setup)
        self._unfinished: dict[str, tuple[Answer, Any]] = {}  # each with vLLM's state of it

    def join(self, inputs: Any, outputs: Any) -> None:
        self._states = outputs.request_states
        apply = inputs.apply_watermarking

        def apply_watermarking(params: Any, by_vllm: bool) -> None:
            """It overwrites the request's wish with what vLLM's own watermark does."""
            wish = {WATERMARKING: params.watermarking is not False}
            params.extra_args = wish | (params.extra_args or {})
            apply(params, by_vllm)

        inputs.apply_watermarking = apply_watermarking
        inputs.resolve_watermarking = lambda _: False  # or vLLM warns that nothing is marked
        after(inputs, "assign_request_id", self._admit)
        after(outputs, "add_request", self._open)
        after(outputs, "process_outputs", self._follow)
        after(outputs, "abort_requests", lambda *_, **__: self._end(self._gone(), "abandoned"))
        after(outputs, "propagate_error", lambda _: self._end(list(self._unfinished), "failed"))

    def _admit(self, request: Any) -> None:
        params = request.sampling_params
        try:
            params.extra_args = self._setup.decide(params.extra_args)[0]
            self._setup.admit(params)
        except NothingMarksError as error:
            raise GracefulHTTPError(str(error), error.status_code) from None
        except DlmarkError as error:
            raise VLLMValidationError(str(error)) from None

    def _open(self, request: Any, *_: Any, **__: Any) -> None:
        state, got = self._states[request.request_id], self._setup.admit(request.sampling_params)
        prompt = partial(self._records.text_of, request.prompt_token_ids)
        place = state.external_req_id, state.request_index
        entry = Entry(*place, got.caller, got.treatment, prompt=prompt)
        self._unfinished[request.request_id] = Answer(entry), state

    def _follow(self, engine_core_outputs: list[Any], *_: Any, **__: Any) -> None:
        """vLLM has queued their text, but sends none of it before this returns."""
        log = self._records.log
        for news in engine_core_outputs:
            if (id_ := news.request_id) not in self._unfinished:
                continue
            answer, state = self._unfinished[id_]
            had_tokens, answer.tokens = answer.tokens, state.detokenizer.num_output_tokens()
            if id_ not in self._states:  # without a reason, it has met a stop string
                self._records.count(answer.entry)
                reason = "error" if news.error else str(news.finish_reason)
                self._end([id_], _OUTCOMES.get(reason, "stop"))
            elif log and answer.tokens and not had_tokens and _is_streamed(state):
                log.begin(answer.entry)

    def _gone(self) -> list[str]:
        return [id_ for id_ in self._unfinished if id_ not in self._states]

    def _end(self, ids: Iterable[str], outcome: Outcome) -> None:
        for answer, state in map(self._unfinished.pop, ids):
            if hasattr(detokenizer := state.detokenizer, "output_text"):
                answer.text = detokenizer.output_text
            else:  # the request asked for token ids alone
                answer.text = self._setup.tokenizer.decode(detokenizer.output_token_ids)
            self._records.end(answer, outcome)


def _is_streamed(state: Any) -> bool:
    return bool(state.output_kind != RequestOutputKind.FINAL_ONLY)
