"""The watermark for diffusers' `LLaDA2Pipeline`."""

from dataclasses import fields
from typing import Any, TypedDict, Unpack

import torch
from diffusers.schedulers.scheduling_block_refinement import BlockRefinementScheduler
from torch import Tensor

from dlmark.decoding.same_choice import same_choice
from dlmark.decoding.watermark import Watermark
from dlmark.errors import InputError
from dlmark.integrations.callers import key_for, required_call, seed_from_torch
from dlmark.key import Key
from dlmark.marking.policy import Marking


class StepKeywords(TypedDict, total=False):
    """Those of diffusers' own `step`."""

    mask_token_id: int | None
    temperature: float
    top_p: float | None
    top_k: int | None
    sampling_method: str
    threshold: float | None
    editing_threshold: float | None
    minimal_topk: int | None
    prompt_mask: torch.BoolTensor | None
    generator: torch.Generator | None


class WatermarkScheduler(BlockRefinementScheduler):
    """Lets diffusers choose the positions, then redraws their tokens with the key.

        pipe.scheduler = WatermarkScheduler.from_config(pipe.scheduler.config).with_key(key)

    It steers if the key's policy does. Otherwise it is exact at any temperature above 0, with or
    without editing. An edit is not keyed, so it costs evidence as any replaced token does, but it
    spares a steered token that is still plausible; `editing_threshold=0` turns edits off. The key
    is checked against the pipeline's tokenizer.
    """

    _key: Key | None = None
    _has_begun = False

    def with_key(
        self,
        key: Key,
        *,
        tag: int | None = None,
        seed: int | None = None,
        policy: str | None = None,
        guard: bool = True,
    ) -> "WatermarkScheduler":
        self._marking: dict[str, Any] = {"tag": tag, "policy": policy, "guard": guard}
        if not Marking(**self._marking).plan(key).scheme.exact:
            raise InputError(
                "the scheduler takes a layered or pair key, or a gumbel key without every-step"
            )
        self._key, self._seed = key, seed
        return self

    def set_timesteps(
        self,
        num_inference_steps: int,
        device: str | torch.device | None = None,
        block_length: int | None = None,
    ) -> None:
        """The pipeline calls this once at the start of a run."""
        if self._key is None:
            raise InputError("the scheduler has no key; call with_key(key) first")
        super().set_timesteps(num_inference_steps, device, block_length)
        self._has_begun = False
        self._block_start = self._next_block_start = 0

    def step(
        self,
        model_output: Tensor,
        timestep: Any,
        sample: Any,
        *,
        return_dict: bool = True,
        **options: Unpack[StepKeywords],
    ) -> Any:
        temperature, mask_id = options.get("temperature", 0.0), options.get("mask_token_id")
        if mask_id is None:
            raise InputError(
                "the scheduler needs a mask token, and DiffusionGemma has none; in place of the "
                "pipeline, call dlmark.generate(dlmark.load_model(pipe.model, "
                "tokenizer=pipe.processor.tokenizer), prompt, key)"
            )
        if not self._has_begun:
            self._begin(sample == mask_id, model_output.shape[-1], options.get("generator"))
        is_greedy = options.get("sampling_method") == "greedy" or options.get("top_k") == 1
        is_greedy |= not temperature
        self._watermark.check_temperature(0 if is_greedy else temperature)
        if (
            int(timestep) == 0 and (sample == mask_id).any()
        ):  # the pipeline does not say where a block is
            self._block_start = self._next_block_start
            self._next_block_start += sample.shape[1]
            self._is_held = torch.zeros_like(sample, dtype=torch.bool)
        output: Any = super().step(model_output, timestep, sample, **options)
        if self._watermark.steers:
            self._spare_steered(output, model_output, sample)

        shift = torch.tensor([0, self._block_start], device=sample.device)
        edited, chosen = output.editing_transfer_index, output.transfer_index
        self._watermark.observe(edited.nonzero() + shift, output.prev_sample[edited])
        if chosen.any():
            logits = model_output[chosen]
            scaled = logits if is_greedy else logits / temperature
            filtered = self._top_p_filtering(
                self._top_k_filtering(scaled, options.get("top_k")), options.get("top_p")
            )
            law = filtered.float().softmax(-1)
            confidence = output.sampled_probs.masked_fill(sample != mask_id, -torch.inf)
            eligible = self._same_choice(
                law, confidence, chosen, int(timestep), options.get("threshold")
            )
            eligible &= not is_greedy
            # The candidate stays eligible even if its probability rounds differently a second time.
            eligible.scatter_(1, output.sampled_tokens[chosen][:, None], True)
            commits = self._watermark.commits(chosen.nonzero() + shift, law * eligible, logits)
            tokens = sample.new_tensor([commit.token for commit in commits])
            output.prev_sample[chosen] = output.sampled_tokens[chosen] = tokens
            output.sampled_probs[chosen] = law.gather(1, tokens[:, None])[:, 0]
            is_pushed = chosen.new_tensor([commit.is_pushed for commit in commits])
            self._is_held[chosen] = is_pushed & (tokens != logits.argmax(-1))
        return (
            output if return_dict else tuple(getattr(output, item.name) for item in fields(output))
        )

    def _spare_steered(self, output: Any, logits: Tensor, sample: Tensor) -> None:
        """Or else the edits would undo every push at a position where the model is sure."""
        own = logits.gather(2, sample.clamp(max=logits.shape[2] - 1)[..., None])[..., 0]
        self._is_held &= (own - logits.amax(-1)).exp() >= self._watermark.mark(0).floor
        output.editing_transfer_index &= ~self._is_held
        output.prev_sample[self._is_held] = sample[self._is_held]

    def _begin(self, masked: Tensor, width: int, generator: torch.Generator | None) -> None:
        assert self._key
        call = required_call("LLaDA2Pipeline.__call__", "self", "prompt_ids", "eos_token_id")
        pipeline, end = call["self"], call["eos_token_id"]
        self._watermark = Watermark(
            key_for(self._key, pipeline.tokenizer, pipeline.model, width),
            seed=seed_from_torch(self._seed, generator),
            prompts=call["prompt_ids"].tolist(),
            end_ids=() if end is None else [end],
            **self._marking,
        )
        self._has_begun, self._is_held = True, torch.zeros_like(masked)
        for row, first in enumerate(masked.int().argmax(1).tolist()):
            self._watermark.mark(row).begin_at(first)

    def _same_choice(
        self, law: Tensor, confidence: Tensor, chosen: Tensor, step: int, threshold: float | None
    ) -> Tensor:
        schedule: Any = self._transfer_schedule
        config: Any = self.config
        # diffusers takes what is strictly above its threshold, in float32.
        bar = torch.tensor(
            config.threshold if threshold is None else threshold, dtype=torch.float32
        )
        at_least = float(bar.nextafter(bar + 1))
        return same_choice(
            law,
            confidence,
            chosen,
            threshold=at_least,
            quota=int(schedule[min(step, len(schedule) - 1)]),
        )
