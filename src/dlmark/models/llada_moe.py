"""LLaDA-MoE, which is Qwen3-MoE without the causal mask."""

from typing import Any, ClassVar

from dlmark.decoding.settings import Sampling
from dlmark.models.configs import require
from dlmark.models.converted import Converted


class LLaDAMoE(Converted):
    mask_token = "<|mask|>"
    fixed_settings: ClassVar = {
        "clip_qkv": None,
        "partial_rotary_factor": 1,
        "shared_expert_intermediate_size": None,
        "moe_router_enable_expert_bias": False,
        "moe_router_score_function": "softmax",
        "routed_scaling_factor": 1,
    }
    own_settings = (
        *("dense_intermediate_size", "expert_intermediate_size", "moe_layer_freq"),
        "qk_layernorm",
    )

    @classmethod
    def recognises(cls, config: dict[str, Any]) -> bool:
        is_llada = config.get("model_type") in ("llada", "lladamoe")
        return is_llada and "expert_intermediate_size" in config

    @classmethod
    def translate(cls, name: str, config: dict[str, Any]) -> dict[str, Any]:
        require(name, {"qk_layernorm": None, **config}, qk_layernorm=True)
        return {
            "rms_norm_eps": 1e-5,
            **config,
            "model_type": "qwen3_moe",
            "head_dim": config["hidden_size"] // config["num_attention_heads"],
            "num_key_value_heads": config.get("num_key_value_heads")
            or config["num_attention_heads"],
            "intermediate_size": config["dense_intermediate_size"],
            "moe_intermediate_size": config["expert_intermediate_size"],
            "mlp_only_layers": [
                n for n, sparse in enumerate(config["moe_layer_freq"]) if not sparse
            ],
            "norm_topk_prob": False,  # upstream's code ignores its own setting
        }

    @property
    def defaults(self) -> Sampling:
        return Sampling(block_length=32)

    @property
    def tokens_suggest_chat(self) -> bool | None:
        return None
