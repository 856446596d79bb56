"""A platform plug-in that lets vLLM's GPU model runner work on a CPU, with no compiled kernel.

Triton's interpreter runs vLLM's Triton kernels, and PyTorch runs the rest.
"""

import os

ENVIRONMENT = {
    "TRITON_INTERPRET": "1",
    "CUDA_VISIBLE_DEVICES": "",  # or vLLM turns Triton off for lack of a driver
    "TORCHDYNAMO_DISABLE": "1",
    "OMP_NUM_THREADS": "1",
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_HOST_IP": "127.0.0.1",  # or vLLM looks for the address by which it is reached
    "GLOO_SOCKET_IFNAME": "lo",
}
os.environ.update(ENVIRONMENT)


def platform():
    return "on_a_cpu.device.Interpreted"
