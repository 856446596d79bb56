"""LLaDA2.x, which is GLM-4-MoE with other names, under block-causal attention."""

from typing import Any, ClassVar

from torch import Tensor
from transformers import Glm4MoeConfig, Glm4MoeForCausalLM
from transformers.conversion_mapping import (
    get_checkpoint_conversion_mapping,
    register_checkpoint_conversion_mapping,
)
from transformers.core_model_loading import Concatenate, ConversionOps, WeightConverter

from dlmark.decoding.settings import Sampling
from dlmark.models.blocks import BlockCausal
from dlmark.models.configs import require

_KIND = "dlmark_llada2"  # transformers finds the conversions of weights by a model's type
_FUSED, _PARTS = "query_key_value", ("q_proj", "k_proj", "v_proj")
_UPSTREAMS_DEFAULTS = {
    "use_qk_norm": True,
    "use_bias": True,
    "partial_rotary_factor": 0.5,
    "routed_scaling_factor": 2.5,
    "first_k_dense_replace": 0,
    "n_group": 8,
    "topk_group": 4,
}


class LLaDA2(BlockCausal):
    kinds = dict.fromkeys(("llada2_moe", "llada21_moe"), _KIND)
    mask_token = "<|mask|>"
    key_mapping: ClassVar = {
        r"^model\.word_embeddings\.": "model.embed_tokens.",
        r"\.attention\.query_key_value\.": ".self_attn.query_key_value.",
        r"\.attention\.dense\.": ".self_attn.o_proj.",
        r"\.attention\.query_layernorm\.": ".self_attn.q_norm.",
        r"\.attention\.key_layernorm\.": ".self_attn.k_norm.",
        r"\.gate\.expert_bias": ".gate.e_score_correction_bias",
    }
    fixed_settings: ClassVar = {
        "score_function": "sigmoid",
        "moe_router_enable_expert_bias": True,
        "norm_head": False,
        "use_rmsnorm": True,
    }
    own_settings = (
        *("num_experts", "num_shared_experts", "use_bias", "use_qkv_bias", "rotary_dim"),
        *("sliding_window", "max_window_layers", "embedding_dropout", "output_dropout"),
        *("output_router_logits", "router_dtype"),
    )

    @classmethod
    def load(cls, name: str, config: dict[str, Any], **options: Any) -> Any:
        split = WeightConverter(_FUSED, list(_PARTS), [_SplitHeads()])
        conversions = [split, *get_checkpoint_conversion_mapping("glm4_moe")]
        register_checkpoint_conversion_mapping(_KIND, conversions, overwrite=True)
        return super().load(name, config, **options)

    @classmethod
    def classes(cls, kind: str) -> tuple[Any, Any]:
        return (_Config, Glm4MoeForCausalLM) if kind == _KIND else super().classes(kind)

    @classmethod
    def translate(cls, name: str, config: dict[str, Any]) -> dict[str, Any]:
        config = _UPSTREAMS_DEFAULTS | config
        head_dim = config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"]
        rotary_dim = int(head_dim * config["partial_rotary_factor"])
        require(name, config, use_bias=False, rotary_dim=rotary_dim)
        renamed = ("num_experts", "num_shared_experts", "sliding_window")
        return {
            **{key: value for key, value in config.items() if key not in renamed},
            "model_type": _KIND,
            "head_dim": head_dim,
            "attention_bias": config.get("use_qkv_bias", False),
            "n_routed_experts": config["num_experts"],
            "n_shared_experts": config["num_shared_experts"],
            "norm_topk_prob": config["num_experts_per_tok"] > 1,  # whatever the config says
        }

    @classmethod
    def adapter_tensors(cls, name: str, tensor: Tensor, config: Any) -> dict[str, Tensor]:
        [name] = super().adapter_tensors(name, tensor, config)
        if _FUSED not in name:
            return {name: tensor}
        parts = [tensor] * 3 if ".lora_A." in name else _split(tensor, config)
        return {name.replace(_FUSED, own): part for own, part in zip(_PARTS, parts, strict=True)}

    @property
    def defaults(self) -> Sampling:
        return Sampling(block_length=32, remasking="threshold", threshold=0.95)


class LLaDA21(LLaDA2):
    """Trained to edit what it has written. The thresholds are those of SGLang's sampler for it."""

    @property
    def defaults(self) -> Sampling:
        return Sampling(block_length=32, remasking="joint_threshold", threshold=0.5)


def _split(fused: Tensor, config: Any) -> list[Tensor]:
    heads = (config.num_attention_heads, config.num_key_value_heads, config.num_key_value_heads)
    return [part.clone() for part in fused.split([n * config.head_dim for n in heads])]


class _Config(Glm4MoeConfig):  # type: ignore[misc]
    model_type = _KIND


class _SplitHeads(ConversionOps):  # type: ignore[misc]
    def convert(
        self, input_dict: dict[str, Any], target_patterns: list[str], config: Any, **_: Any
    ) -> dict[str, Tensor]:
        [fused] = input_dict.values()
        parts = _split(fused[0] if isinstance(fused, list) else fused, config)
        return dict(zip(target_patterns, parts, strict=True))

    @property
    def reverse_op(self) -> Any:
        return Concatenate(0)
