"""What the model families share."""

import re
import warnings
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import filterfalse
from typing import Any, ClassVar, Unpack

import torch
from torch import Tensor

from dlmark.core.keywords import SamplingKeywords
from dlmark.core.vocabulary import Vocabulary
from dlmark.decoding.denoiser import Denoiser
from dlmark.decoding.sequence import SpecialIds
from dlmark.decoding.settings import Sampling
from dlmark.errors import InputError, ModelError, ModelWarning
from dlmark.models.chat import closing_of, render_chat, titles_suggest_chat
from dlmark.models.controls import Controls, Thoughts
from dlmark.models.presets import Preset

Messages = Sequence[dict[str, Any]]
Prompt = str | Messages


@dataclass(repr=False, eq=False)
class Model(ABC):
    """A loaded model, as `load_model` returns it."""

    name: str
    module: Any
    tokenizer: Any
    vocabulary: Vocabulary
    preset: Preset | None = None
    cached: bool = False  # keys and values outside the block are kept, where that is a choice
    titles: Sequence[str] = ()  # what it and its base are called
    tuning: str = "auto"
    generation_ends: int | list[int] | None = None  # as generation_config.json names them
    runs_own_code: bool = False

    fills_gaps: ClassVar[bool] = True
    has_cache: ClassVar[bool] = False  # for some of the family at least
    may_run_own_code: ClassVar[bool] = True  # if it is trusted
    key_mapping: ClassVar[Mapping[str, str]] = {}  # from patterns of upstream's tensors to ours
    mask_token: ClassVar[str | None] = None  # for files that declare none
    end_tokens: ClassVar[tuple[str, ...]] = (
        "<|eot_id|>",
        "<|im_end|>",
        "<|role_end|>",
        "<end_of_turn>",
    )
    template_variables: ClassVar[Mapping[str, Any]] = {}

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"

    @staticmethod
    @abstractmethod
    def recognises(config: dict[str, Any]) -> bool: ...

    @staticmethod
    @abstractmethod
    def load(name: str, config: dict[str, Any], **options: Any) -> Any:
        """Call `from_pretrained` with the options."""

    @classmethod
    def adapter_tensors(cls, name: str, tensor: Tensor, config: Any) -> dict[str, Tensor]:
        """A tensor of an adapter for upstream's code, as our module needs it."""
        for theirs, ours in cls.key_mapping.items():
            name = re.sub(theirs, ours, name)
        return {name: tensor}

    @property
    @abstractmethod
    def defaults(self) -> Sampling: ...

    @abstractmethod
    def denoiser(self) -> Denoiser:
        """A new one for each run."""

    def settings(self, **changes: Unpack[SamplingKeywords]) -> Sampling:
        return self.defaults.changed(**changes)

    def block_starts(self, prompt_length: int, settings: Sampling) -> list[int] | None:
        """Where in the output its blocks start, if not at every `block_length` tokens."""
        return None

    def overhang(self, prompt_length: int, settings: Sampling) -> int:
        """Tokens to write past the output, where the last block must be whole."""
        return 0

    @property
    def device(self) -> torch.device:
        return torch.device(self.module.device)

    @property
    def context_length(self) -> int:
        config = self.module.config
        limit = getattr(
            config, "max_position_embeddings", getattr(config, "max_sequence_length", None)
        )
        return int(limit or self.tokenizer.model_max_length)

    @property
    def chats(self) -> bool:
        if self.tuning == "base" or not self.tokenizer.chat_template:
            return False
        return self.tuning == "chat" or self._seems_to_chat

    @cached_property
    def _seems_to_chat(self) -> bool:
        """Many base models ship a template that they were not trained on."""
        if (by_title := titles_suggest_chat(self.titles)) is not None:
            return by_title
        if by_tokens := self.tokens_suggest_chat:
            return True
        why = (
            "its files do not say whether it is a base model, and it gets its chat template"
            if by_tokens is None
            else "its end tokens are those of a base model, so it does not get its chat template"
        )
        warnings.warn(
            f"model {self.name!r}: {why}; --tuning settles it", ModelWarning, stacklevel=1
        )
        return by_tokens is None

    @property
    def tokens_suggest_chat(self) -> bool | None:
        """None where base and chat models have the same. Qwen's base models end no turn."""
        end = self._id_of(self._closing)
        return self._closing != "<|im_end|>" or end in self._declared_ends

    @property
    def can_cache(self) -> bool:
        """Whether `cached` may be set."""
        return False

    @property
    def sees_length(self) -> bool:
        """If not, a short output is the start of the longer one that the same seed gives."""
        return True

    @property
    def mask_id(self) -> int:
        in_config = getattr(self.module.config, "mask_token_id", None)
        for mask in (in_config, self._id_of(self.mask_token), self.tokenizer.mask_token_id):
            if mask is not None:
                return int(mask)
        raise ModelError(f"model {self.name!r} names no mask token in its config or its tokenizer")

    @property
    def end_ids(self) -> tuple[int, ...]:
        named = map(self._id_of, (*self.end_tokens, self._closing))
        return tuple(
            dict.fromkeys(end for end in (*self._declared_ends, *named) if end is not None)
        )

    @cached_property
    def closings(self) -> tuple[str, ...]:
        """Ends of an answer that are written in several ordinary tokens."""
        closing = self._closing
        return (closing,) if closing and self._id_of(closing) is None else ()

    @cached_property
    def _closing(self) -> str | None:
        return closing_of(self.tokenizer)

    @property
    def _declared_ends(self) -> list[int]:
        in_config = getattr(self.module.config, "eos_token_id", None)
        sources = (self.tokenizer.eos_token_id, in_config, self.generation_ends)
        each = (ends if isinstance(ends, list | tuple) else [ends] for ends in sources)
        return [end for ends in each for end in ends if isinstance(end, int) and end >= 0]

    def _id_of(self, token: str | None) -> int | None:
        found: int | None = self.vocabulary.tokenizer.token_to_id(token) if token else None
        return found

    @property
    def banned_ids(self) -> tuple[int, ...]:
        return ()

    @cached_property
    def special(self) -> SpecialIds:
        return SpecialIds(self.mask_id, self.end_ids, self.banned_ids, len(self.vocabulary.tokens))

    @property
    def pad_id(self) -> int:
        return int(self.tokenizer.pad_token_id or 0)

    @cached_property
    def controls(self) -> Controls:
        others = (self.mask_id, *self.end_ids)
        return Controls(self.vocabulary.tokenizer, str(self.tokenizer.chat_template), others)

    def encode(self, text: str) -> list[int]:
        return self.controls.ids_if_broken(text) or list(self.vocabulary.encode([text])[0].tolist())

    @cached_property
    def thought_ids(self) -> tuple[int, int] | None:
        """The special tokens around a thought, which would else pass for a part of the answer."""
        return None

    def decode(self, ids: Sequence[int]) -> str:
        said = list(filterfalse(Thoughts(self.thought_ids).holds, ids))
        return str(self.vocabulary.tokenizer.decode(said, skip_special_tokens=True))

    def prompt_ids(
        self,
        prompt: Prompt,
        system: str | None = None,
        chat: bool | None = None,
        variables: Mapping[str, Any] | None = None,
        *,
        tools: Sequence[Mapping[str, Any]] = (),
        continues: bool = False,
    ) -> list[int]:
        if not (self.chats if chat is None else chat):
            if variables:
                raise InputError("variables need a chat template, and none is in use")
            if system is not None or not isinstance(prompt, str):
                raise InputError(
                    f"messages need a chat template, and none is in use for {self.name!r}"
                )
            return self.plain_ids(prompt)
        messages = (
            [{"role": "user", "content": prompt}] if isinstance(prompt, str) else list(prompt)
        )
        if system is not None:
            messages.insert(0, {"role": "system", "content": system})
        controls = self.controls
        messages, tools = list(map(controls.message, messages)), controls.as_text(tools)
        variables = {**self.template_variables, **controls.as_text(variables or {})}
        return self.encode(render_chat(self.tokenizer, messages, variables, tools, continues))

    def plain_ids(self, text: str) -> list[int]:
        """A text to be continued."""
        start, ids = self.frame[0], self.encode(text)
        return ids if ids[: len(start)] == start else start + ids

    @cached_property
    def frame(self) -> tuple[list[int], list[int]]:
        """The special tokens that the tokenizer puts before and after a text."""
        encoded = self.tokenizer("a", return_special_tokens_mask=True)
        ids, added = encoded["input_ids"], encoded["special_tokens_mask"]
        return ids[: added.index(0)], ids[len(ids) - added[::-1].index(0) :]
