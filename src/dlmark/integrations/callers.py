"""What a library does not tell the hooks that it calls: which model runs, and in which way.

Without that, a wrong tokenizer or beam search would go unnoticed, so it is read off the stack.
"""

import inspect
import warnings
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import torch

from dlmark.core.vocabulary import Vocabulary
from dlmark.errors import ModelError
from dlmark.key import Key

# How far a model's logits may fall short of its tokenizer, or be padded past it.
_MOST_MISSING, _MOST_PADDING = 16, 2048


def running_call(qualified_name: str, *needed: str) -> Mapping[str, Any] | None:
    """The arguments and variables of the nearest call of this function that led here, if any."""
    frame = inspect.currentframe()
    while frame and frame.f_code.co_qualname != qualified_name:
        frame = frame.f_back
    if frame is None:
        return None
    if missing := [name for name in needed if name not in frame.f_locals]:
        raise changed_upstream(f"{qualified_name} has no variable {missing[0]}")
    return dict(frame.f_locals)


def required_call(qualified_name: str, *needed: str) -> Mapping[str, Any]:
    if (call := running_call(qualified_name, *needed)) is None:
        raise changed_upstream(f"the watermark was not called by {qualified_name}")
    return call


def changed_upstream(fault: str) -> ModelError:
    return ModelError(
        f"{fault}, so the output could not be marked safely; use the library's own loop, in a "
        "version that dlmark supports, or mark your own loop with dlmark.Watermark"
    )


def seed_from_torch(seed: int | None, generator: torch.Generator | None = None) -> int:
    """These libraries' users repeat a run by seeding PyTorch, which also keeps ranks in step."""
    if seed is not None:
        return seed
    device = generator.device if generator else "cpu"
    return int(torch.randint(2**63 - 1, (), generator=generator, device=device))


def key_for(key: Key, tokenizer: Any, model: Any = None, width: int | None = None) -> Key:
    """The key, if it is for this tokenizer, or else for the one that is stored with the model.

    A model that has none is judged by the `width` of its logits.
    """
    if not isinstance(key, Key) or key.fingerprint is None:
        return key
    if tokenizer is not None:
        return key.with_tokenizer(readable(tokenizer))
    if stored := _stored_with(model):
        try:
            return key.with_tokenizer(stored)
        except ModelError:
            if not _extends(key, stored):
                raise
    elif model is not None:
        warnings.warn(
            "no tokenizer is stored with this model, so the key's could not be checked against "
            "it; pass tokenizer=",
            stacklevel=2,
        )
    assert key.vocabulary
    size = len(key.vocabulary.tokens)
    if width is not None and not size - _MOST_MISSING <= width <= size + _MOST_PADDING:
        raise ModelError(
            f"wrong tokenizer: the model has {width:,} tokens, and the key's, which came from "
            f"{key.tokenizer!r}, has {size:,}; if it is the right one, pass it as tokenizer="
        )
    return key


def readable(tokenizer: Any) -> Any:
    """A processor's tokenizer; and for one that is written in Python, the place of its files."""
    if hasattr(tokenizer, "image_processor"):
        tokenizer = tokenizer.tokenizer
    if hasattr(tokenizer, "backend_tokenizer"):
        return tokenizer
    return getattr(tokenizer, "name_or_path", tokenizer)


def _stored_with(model: Any) -> Vocabulary | None:
    with suppress(ModelError):
        return Vocabulary.of(model.name_or_path) if getattr(model, "name_or_path", "") else None
    return None


def _extends(key: Key, stored: Vocabulary) -> bool:
    """Whether the key's tokenizer is the stored one with tokens added, as for fine-tuning."""
    with suppress(ModelError):
        assert key.vocabulary
        own, size = key.vocabulary.tokens, len(stored.tokens)
        return len(own) > size and own[:size] == stored.tokens
    return False
