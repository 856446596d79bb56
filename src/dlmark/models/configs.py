"""A config is matched, refused or warned of: no setting of it is dropped in silence."""

import re
import warnings
from collections.abc import Collection, Sequence
from typing import Any

from dlmark.errors import ModelError, ModelWarning

ABOUT_THE_CODE = ("model_type", "architectures", "auto_map", "attn_implementation")
NOTE = "dlmark_family"  # a field of the config, since a converted model has its architecture's type
# What any config may hold: names of tokens, what saved it, and what transformers renames.
_GENERAL = (
    *ABOUT_THE_CODE,
    NOTE,
    *(f"{name}_token_id" for name in ("bos", "eos", "pad", "mask")),
    *("dtype", "torch_dtype", "transformers_version", "unsloth_version", "use_cache"),
    *("quantization_config", "gradient_checkpointing"),
)
_RENAMED = ("rope_theta", "rope_scaling", "partial_rotary_factor", "head_dim")


def require(name: str, config: dict[str, Any], **values: Any) -> None:
    """With other values, upstream's code computes something that transformers' does not."""
    for setting, value in values.items():
        if (config.get(setting, value) or None) != (value or None):
            raise ModelError(
                f"model {name!r} is a variant that dlmark cannot match: {setting} is not {value}"
            )


def llada2_version(titles: Sequence[str]) -> str | None:
    """Such as "2.1". Those of 2.0 and 2.1 have the same config."""
    found = (re.search(r"llada[-_ ]?2[._]?(\d)(?![\db])", title.lower()) for title in titles)
    return next((f"2.{one[1]}" for one in found if one), None)


def refuse_llada_2_2(name: str, config: dict[str, Any], titles: Sequence[str] = ()) -> None:
    signs = ("expert_capacity", "delete_token_id", "split_token_id")
    is_llada2 = str(config.get("model_type")).startswith("llada2")
    is_signed = is_llada2 and any(config.get(sign) is not None for sign in signs)
    if is_signed or llada2_version(titles) == "2.2":
        raise ModelError(
            f"model {name!r} is LLaDA2.2, which routes its experts by block and inserts and "
            "deletes tokens; dlmark runs LLaDA2.0 and 2.1"
        )


def settings_of(config_class: Any) -> set[str]:
    """Those that transformers reads."""
    return {*config_class().to_dict(), *config_class.attribute_map, *_RENAMED}


def warn_of_unknown(name: str, config: dict[str, Any], known: Collection[str]) -> None:
    """Only the model's own code could say whether they matter."""
    unknown = [
        setting
        for setting, value in sorted(config.items())
        if value is not None and setting not in (*known, *_GENERAL) and setting[:1] != "_"
    ]
    if unknown:
        warnings.warn(
            f"the config of {name!r} sets {', '.join(unknown)}, which dlmark does not know and "
            "leaves out; if the model's own code uses that, this is another model",
            ModelWarning,
            stacklevel=2,
        )
