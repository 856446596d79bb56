import torch
from vllm.platforms.interface import Platform, PlatformEnum


class Interpreted(Platform):
    _enum = PlatformEnum.OOT
    device_name = device_type = "cpu"
    dispatch_key, dist_backend = "CPU", "gloo"

    @classmethod
    def check_and_update_config(cls, vllm_config):
        vllm_config.parallel_config.worker_cls = "on_a_cpu.worker.Worker"
        vllm_config.parallel_config.disable_custom_all_reduce = True

    @classmethod
    def get_attn_backend_cls(cls, *_, **__):
        return "vllm.v1.attention.backends.triton_attn.TritonAttentionBackend"

    @classmethod
    def get_device_name(cls, device_id=0):
        return "cpu"

    @classmethod
    def get_device_total_memory(cls, device_id=0):
        return 2**32

    @classmethod
    def num_compute_units(cls, device_id=0):
        return 1

    @classmethod
    def is_pin_memory_available(cls):
        return False

    @classmethod
    def support_hybrid_kv_cache(cls):
        return True

    @classmethod
    def inference_mode(cls):
        return torch.no_grad()

    @classmethod
    def import_kernels(cls):
        pass

    @classmethod
    def set_device(cls, device):
        pass

    @classmethod
    def manual_seed_all(cls, seed):
        pass

    @classmethod
    def get_current_memory_usage(cls, device=None):
        return 0
