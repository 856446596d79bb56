"""LLaDA (Base, Instruct and 1.5), which is Llama with other names and without the causal mask."""

from typing import Any

from dlmark.decoding.settings import Sampling
from dlmark.models.converted import Converted

_END_OF_TURN = "<|eot_id|>"
_BLOCK_NAMES = {
    "attn_norm": "input_layernorm",
    "ff_norm": "post_attention_layernorm",
    "q_proj": "self_attn.q_proj",
    "k_proj": "self_attn.k_proj",
    "v_proj": "self_attn.v_proj",
    "attn_out": "self_attn.o_proj",
    "ff_proj": "mlp.gate_proj",
    "up_proj": "mlp.up_proj",
    "ff_out": "mlp.down_proj",
}
_KEY_MAPPING = {
    r"^model\.transformer\.wte\.": "model.embed_tokens.",
    r"^model\.transformer\.ln_f\.": "model.norm.",
    r"^model\.transformer\.ff_out\.": "lm_head.",
    **{
        rf"^model\.transformer\.blocks\.(\d+)\.{theirs}\.": rf"model.layers.\1.{ours}."
        for theirs, ours in _BLOCK_NAMES.items()
    },
}
_AS_LLAMA = {
    "block_type": "llama",
    "activation_type": "silu",
    "layer_norm_type": "rms",
    "rope": True,
    "alibi": False,
    "attention_layer_norm": False,
    "input_emb_norm": False,
    "scale_logits": False,
    "include_bias": False,
    "include_qkv_bias": False,
    "block_group_size": 1,
    "layer_norm_with_affine": True,
    "bias_for_layer_norm": False,
    "multi_query_attention": False,
    "clip_qkv": None,
}


class LLaDA(Converted):
    key_mapping = _KEY_MAPPING
    may_run_own_code = True
    fixed_settings = _AS_LLAMA
    own_settings = (
        *("d_model", "embedding_size", "mlp_hidden_size", "mlp_ratio", "n_layers", "n_heads"),
        *("n_kv_heads", "max_sequence_length", "rope_theta", "weight_tying"),
        *("alibi_bias_max", "attention_layer_norm_with_affine", "rope_full_precision"),
        *("attention_dropout", "embedding_dropout", "residual_dropout", "flash_attention"),
        *("init_cutoff_factor", "init_device", "init_fn", "init_std", "precision"),
    )

    @classmethod
    def recognises(cls, config: dict[str, Any]) -> bool:
        return config.get("model_type") == "llada" and "d_model" in config

    @classmethod
    def translate(cls, name: str, config: dict[str, Any]) -> dict[str, Any]:
        return {
            "model_type": "llama",
            "vocab_size": config.get("embedding_size") or config["vocab_size"],
            "hidden_size": config["d_model"],
            "intermediate_size": config.get("mlp_hidden_size")
            or config["mlp_ratio"] * config["d_model"],
            "num_hidden_layers": config["n_layers"],
            "num_attention_heads": config["n_heads"],
            "num_key_value_heads": config.get("n_kv_heads") or config["n_heads"],
            "max_position_embeddings": config["max_sequence_length"],
            "rms_norm_eps": config["rms_norm_eps"],
            "rope_parameters": {"rope_type": "default", "rope_theta": config["rope_theta"]},
            "tie_word_embeddings": config["weight_tying"],
            "bos_token_id": None,
            **{token: config[token] for token in ("eos_token_id", "pad_token_id", "mask_token_id")},
            **{key: config[key] for key in ("quantization_config",) if key in config},
        }

    @property
    def defaults(self) -> Sampling:
        # Upstream's, but for its temperature of 0, which can carry no exact watermark.
        return Sampling(length=128, block_length=32, temperature=1.0)

    @property
    def tokens_suggest_chat(self) -> bool | None:
        """The base model ships the template, but not the tokens that it is written in."""
        return _END_OF_TURN not in self.closings
