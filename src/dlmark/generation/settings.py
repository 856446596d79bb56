"""The settings of a call that are neither sampling nor marking. This imports no PyTorch."""

from dataclasses import dataclass

from dlmark.core.settings import Settings, setting


@dataclass(frozen=True)
class Prompting(Settings):
    """How prompts are laid out and run."""

    system: str | None = setting(None, "a system message", "TEXT")
    chat: bool | None = setting(
        None, "whether to use the chat template; by default, as the model needs"
    )
    infill: bool = setting(False, "fill each [gap:N] of the prompt with N tokens")
    seed: int | None = setting(None, "make the run repeatable")
    batch_size: int = setting(8, "how many prompts are answered at once", least=1, most=2**20)
