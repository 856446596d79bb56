"""vLLM's real samplers and their states, under a small scheduler and without the model runner.

This is fast enough to measure a law, and takes any function for the model.
"""

from dataclasses import dataclass, field
from itertools import count
from types import SimpleNamespace as Bag

import numpy as np
import on_a_cpu.worker  # noqa: F401 (it must patch vLLM first)
import torch
from random_models import GEMMA_SAMPLER
from vllm import SamplingParams
from vllm.model_executor.models import diffusion_gemma, nemotron_dllm
from vllm.v1.worker.gpu.sample.logprob import LogprobTokenIdsState
from vllm.v1.worker.gpu.sample.states import SamplingStates

from dlmark.integrations.engine.operator import GEMMA, NEMOTRON
from dlmark.integrations.vllm.gemma import MarkedGemma
from dlmark.integrations.vllm.nemotron import MarkedNemotron
from dlmark.integrations.vllm.setup import Setup

CPU = torch.device("cpu")
ALONE = Bag(rank_in_group=0, broadcast=lambda tensor, src: tensor)
NOISE = 0  # the rig's DiffusionGemma knows no other, so that a model of masks can stand in


@dataclass(eq=False)
class Request:
    prompt_token_ids: list
    sampling_params: SamplingParams
    req_id: str = field(default_factory=map(str, count()).__next__)
    output: list = field(default_factory=list)
    logprobs: list = field(default_factory=list)
    steps: int = 0  # that denoise

    @property
    def prefill_token_ids(self):
        return self.prompt_token_ids + self.output

    @property
    def is_finished(self):
        asked = self.sampling_params
        return len(self.output) >= asked.max_tokens or self.output[-1:] in (
            [end] for end in asked.stop_token_ids
        )

    def take(self, tokens):
        for token in tokens:
            if not self.is_finished:
                self.output.append(token)


class Rig:
    """`model(requests, canvases)` gives each request's logits, as [canvas, width]."""

    def __init__(
        self, architecture, model, *, width, canvas, mask_id, slots=8, steps=None, **order
    ):
        self.architecture, self.model, self.width = architecture, model, width
        self.running, self.free = {}, list(range(slots))
        self.requests = Bag(
            draft_tokens=torch.zeros(slots, canvas, dtype=torch.long), index_to_req_id={}
        )
        usual = Bag(
            sampling_states=SamplingStates(slots, width),
            logprob_token_ids_state=LogprobTokenIdsState(slots, CPU),
            req_states=self.requests,
            logprobs_mode="raw_logprobs",
        )
        if architecture == NEMOTRON:
            self.states = nemotron_dllm.NemotronLabsDiffusionRequestStates(
                slots, canvas, mask_id, steps or canvas, CPU
            )
            self.sampler = nemotron_dllm.MaskedDiffusionSampler(
                usual, width, self.states, 5, **order
            )
        else:
            self.states = diffusion_gemma.DiffusionGemmaRequestStates(
                slots, canvas, NOISE + 1, steps or 48, CPU, 1, stability_threshold=2
            )
            self.sampler = diffusion_gemma.DiffusionSampler(
                usual,
                Bag(canvas_length=canvas),
                NOISE + 1,
                self.states,
                compute_logits=torch.clone,
                entropy_bound=GEMMA_SAMPLER["sampler_config"]["entropy_bound"],
                embed_weight=torch.zeros(width, 1),
                normalizer=torch.ones(()),
                **{
                    name: GEMMA_SAMPLER[name] for name in ("t_min", "t_max", "confidence_threshold")
                },
            )
        self.is_marked = False

    def marked(self, file, tokenizer, end_id, ranks=ALONE):
        kind = MarkedGemma if self.architecture == GEMMA else MarkedNemotron
        setup = Setup(str(file), tokenizer, self.architecture, **kind.order_of(self.sampler))
        self.sampler, self.is_marked = kind(self.sampler, setup, ranks, end_id, 0), True
        return self

    def add(self, request):
        self.running[request] = slot = self.free.pop()
        self.requests.index_to_req_id[slot] = request.req_id
        self.states.add_request(slot)
        if self.is_marked:
            self.sampler.add(request)
        self.sampler.add_request(slot, request.sampling_params)
        self.sampler.apply_staged_writes()

    def remove(self, request):
        self.free.append(slot := self.running.pop(request))
        self.states.remove_request(slot)
        if self.is_marked and request.is_finished:
            self.sampler.free([request.req_id])

    def step(self, new=(), most_width=None):
        """The `new` requests have their prompts read, and the others a step of their canvas."""
        for request in new:
            self.add(request)
        requests, slots = list(self.running), np.array(list(self.running.values()))
        size = min(self.states.canvas_length, most_width or self.states.canvas_length)
        asked = [(one.sampling_params.extra_args or {}) for one in requests]
        widths = [min(one.get("diffusion_canvas_length", size), size) for one in asked]
        widths = np.array(widths) * [one not in new for one in requests]
        logits = [torch.zeros(width, self.width) for width in widths]
        is_open = ~self.states.is_encoder_phase[slots].numpy() & (widths > 0)
        if rows := is_open.nonzero()[0].tolist():
            canvases = self.requests.draft_tokens[slots[rows]]
            for row, own in zip(
                rows, self.model([requests[row] for row in rows], canvases), strict=True
            ):
                logits[row] = own[: widths[row]]
                requests[row].steps += 1
        edges, ones = np.cumsum([0, *widths]), np.ones(len(slots), int)
        batch = Bag(
            req_ids=[one.req_id for one in requests],
            num_reqs=len(requests),
            num_draft_tokens=widths.sum(),
            idx_mapping_np=slots,
            idx_mapping=torch.from_numpy(slots),
            cu_num_logits_np=edges,
            query_start_loc_np=edges,
            query_start_loc=torch.from_numpy(edges),
            num_computed_prefill_tokens_np=ones,
            num_scheduled_tokens=ones,
            prefill_len_np=ones,
        )
        result = self.sampler(torch.cat(logits), batch)
        for row, (request, number) in enumerate(zip(requests, result.num_sampled, strict=True)):
            request.take(result.sampled_token_ids[row, :number].tolist())
            if (found := result.logprobs_tensors) and request.sampling_params.logprobs is not None:
                first = found.cu_num_generated_tokens[row]
                request.logprobs += found.logprobs[first : first + number, 0].tolist()
            if request.is_finished:
                self.remove(request)

    def serve(self, requests, preempt=0.0, narrow=0.0):
        """In a step, each request is preempted with one chance, and all get a narrow canvas with
        the other."""
        rng = np.random.default_rng(0)
        while left := [one for one in requests if not one.is_finished]:
            waiting = [one for one in left if one not in self.running][: len(self.free)]
            is_narrow = rng.random() < narrow
            self.step(waiting, self.states.canvas_length // 2 if is_narrow else None)
            for request in list(self.running):
                if rng.random() < preempt:
                    self.remove(request)
        return [one.output for one in requests]
