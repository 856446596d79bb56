"""Adapters for other libraries' generation loops. Import the one that you need.

vLLM has none. From the source of 0.36, and never run, the way in is:

1. Use the entry-point group `vllm.general_plugins`. vLLM skips a plug-in that fails to import, so
   register the marked model under a new architecture name, selected with `--hf-overrides`.
2. Derive it from `NemotronLabsDiffusionForBlockDiffusion`, and have its `get_model_state_cls` give
   a state whose `custom_sampler` returns a subclass of `MaskedDiffusionSampler`.
3. Make a request's mark in the sampler's `add_request`, which sees `extra_args` for a tag, and free
   it in the state's `remove_request`. Slots are reused, and a mark must outlive preemption.
4. Replace the compiled masked step with `Watermark.step`.
"""

from dlmark.core.extras import require_extras

require_extras("generate")
