"""How a model is loaded. It is declared here so that flags need no PyTorch."""

from dataclasses import dataclass

from dlmark.core.settings import Settings, setting


@dataclass(frozen=True)
class Loading(Settings):
    """How a model is loaded."""

    revision: str | None = setting(
        None,
        "a branch, tag or commit on Hugging Face; the key's model defaults to the key's",
        "REV",
    )
    family: str = setting(
        "auto",
        "how the model attends and predicts, where its files do not say",
        "NAME",
        choices=(
            "auto",
            "llada",
            "llada-moe",
            "llada2",
            "llada2.1",
            "dream",
            "sdar",
            "fast-dllm-v2",
            "nemotron",
            "mdlm",
            "bd3lm",
            "left-to-right",
        ),
    )
    tuning: str = setting(
        "auto",
        "whether it was trained on its chat template, where its files do not say",
        choices=("auto", "base", "chat"),
    )
    device: str | None = setting(
        None, "such as cpu or cuda:0; by default, the accelerator if there is one"
    )
    device_map: str | None = setting(
        None,
        "spread the layers over all devices, in place of device",
        choices=("auto", "balanced", "balanced_low_0", "sequential"),
    )
    dtype: str | None = setting(
        None,
        "the precision of the weights; by default, the checkpoint's",
        choices=("float32", "bfloat16", "float16"),
    )
    cache: bool = setting(
        False,
        "give a model with full attention a KV cache, which is faster but approximate",
    )
    trust_remote_code: bool = setting(False, "run the model's own code")
    preset: str = setting(
        "auto",
        "word bans and prompt tricks for a masked LM; auto is prose for the stand-in alone",
        choices=("auto", "none", "prose", "story"),
    )
