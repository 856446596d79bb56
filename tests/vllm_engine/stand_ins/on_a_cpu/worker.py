from contextlib import nullcontext

import torch

# It must patch vLLM before the rest is imported.
from vllm.v1.worker.cpu_worker import CPUWorker  # isort: skip
from vllm.v1.attention.backends import triton_attn
from vllm.v1.worker.gpu.warmup import warmup_kernels


class Worker(CPUWorker):
    """It measures its memory and warms up, as on a GPU."""

    def _should_warm_up_model(self):
        return True

    def compile_or_warm_up_model(self):
        warmup_kernels(self.model_runner, self.execute_model, self.sample_tokens)
        return super().compile_or_warm_up_model()

    def _maybe_get_memory_pool_context(self, tag):
        return nullcontext()


def store(key, value, keys, values, places, *_):
    """This and `attend` would take the interpreter most of a step."""
    at, size = (places >= 0).nonzero()[:, 0], keys.shape[1]
    for new, cache in ((key, keys), (value, values)):
        cache[places[at] // size, places[at] % size] = new[at]


def attend(*, q, k, v, out, cu_seqlens_q, seqused_k, block_table, causal, softmax_scale, **_):
    edges, causal = cu_seqlens_q.tolist(), torch.as_tensor(causal).expand(len(seqused_k))
    for row, length in enumerate(seqused_k.tolist()):
        own = slice(edges[row], edges[row + 1])
        pages = block_table[row, : -(-length // k.shape[1])].long()
        keys, values = (cache[pages].flatten(0, 1)[:length] for cache in (k, v))
        is_seen = torch.ones(own.stop - own.start, length, dtype=torch.bool)
        is_seen = is_seen.tril(length - len(is_seen)) if causal[row] else is_seen
        heads = (part.transpose(0, 1) for part in (q[own], keys, values))
        out[own] = torch.nn.functional.scaled_dot_product_attention(
            *heads, is_seen, scale=softmax_scale
        ).transpose(0, 1)


triton_attn.triton_reshape_and_cache_flash, triton_attn.unified_attention = store, attend
torch.ops._C.init_cpu_memory_env = lambda _nodes: None
torch.accelerator.empty_host_cache = lambda: None
