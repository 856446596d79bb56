"""Diffusion models that are a left-to-right architecture of transformers under another mask."""

from collections.abc import Mapping
from typing import Any, ClassVar

from transformers import CONFIG_MAPPING, MODEL_FOR_CAUSAL_LM_MAPPING

from dlmark.decoding.denoiser import Denoiser
from dlmark.errors import ModelError
from dlmark.models.attention import FullAttention
from dlmark.models.base import Model
from dlmark.models.configs import ABOUT_THE_CODE, require, settings_of, warn_of_unknown
from dlmark.models.packed import ATTENTION
from dlmark.models.remote import Unpadded

# All their mixing of positions goes through the attention function, which is what we replace.
ARCHITECTURES = ("llama", "qwen2", "qwen3", "qwen3_moe", "ministral3", "dlmark_llada2")


class Converted(Model):
    kinds: ClassVar[Mapping[str, str]] = {}  # upstream's model types, with transformers' for each
    shifted: ClassVar[bool] = False  # a token is predicted at the column before it
    # Upstream's settings beyond transformers': those that are matched at one value alone, and those
    # that we read, or that do not change the logits.
    fixed_settings: ClassVar[Mapping[str, Any]] = {}
    own_settings: ClassVar[tuple[str, ...]] = ()

    has_cache = True
    may_run_own_code = False
    end_tokens = (*Model.end_tokens, "<|endoftext|>", "<|dlm_pad|>")

    @classmethod
    def recognises(cls, config: dict[str, Any]) -> bool:
        return config.get("model_type") in cls.kinds

    @classmethod
    def load(cls, name: str, config: dict[str, Any], **options: Any) -> Any:
        fixed = {"use_sliding_window": False, **cls.fixed_settings}
        require(name, config, **fixed)
        kind = config.get("model_type")
        if kind not in ARCHITECTURES and not cls.recognises(config):
            raise ModelError(f"model {name!r} is a {kind}, which cannot be run as {cls.__name__}")
        fields = config if kind in ARCHITECTURES else cls.translate(name, config)
        config_class, model_class = cls.classes(fields["model_type"])
        passed_on = settings_of(config_class) & fields.keys()
        warn_of_unknown(name, config, {*passed_on, *fixed, *cls.own_settings})
        return model_class.from_pretrained(
            name,
            config=config_class(**_for_transformers(fields)),
            key_mapping=dict(cls.key_mapping) or None,
            attn_implementation=ATTENTION,
            **options,
        )

    @classmethod
    def classes(cls, kind: str) -> tuple[Any, Any]:
        """Of the config and of the model."""
        return CONFIG_MAPPING[kind], MODEL_FOR_CAUSAL_LM_MAPPING[CONFIG_MAPPING[kind]]

    @classmethod
    def translate(cls, name: str, config: dict[str, Any]) -> dict[str, Any]:
        """The config of the architecture in transformers that computes the same."""
        return {**config, "model_type": cls.kinds[config["model_type"]]}

    @property
    def tokens_suggest_chat(self) -> bool | None:
        return True

    @property
    def can_cache(self) -> bool:
        return not self.runs_own_code

    def denoiser(self) -> Denoiser:
        if self.runs_own_code:
            return Unpadded(self.module, shifted=self.shifted)
        return FullAttention(self.module, shifted=self.shifted, cached=self.cached)


def _for_transformers(config: dict[str, Any]) -> dict[str, Any]:
    fields = {key: value for key, value in config.items() if key not in ABOUT_THE_CODE}
    scaling = fields.pop("rope_scaling", None) or {}
    if "rope_theta" in fields:
        kind = scaling.get("rope_type", scaling.get("type", "default"))
        theta = float(fields.pop("rope_theta"))
        fields.setdefault("rope_parameters", {**scaling, "rope_type": kind, "rope_theta": theta})
    return fields
