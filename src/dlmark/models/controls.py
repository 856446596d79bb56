"""Keeping what users write from being read as a chat template's control tokens.

A control token in their text gets a break after its first character, which no template minds. The
tokenizer then does not find it among its added tokens, and drops the break before it reads on.
"""

import re
from collections.abc import Collection, Mapping
from functools import cached_property
from typing import Any

from tokenizers import Tokenizer, normalizers

_BREAK = "\ufdd0"  # Unicode keeps it for a program's own use
_MARKUP = re.compile(r"<.+>|\[.+\]")


class Verbatim(str):
    """Text whose control tokens are dlmark's own, and stay."""


class Thoughts:
    """Tells, token by token, what lies from the first of the `delimiters` to the second."""

    def __init__(self, delimiters: tuple[int, int] | None) -> None:
        self._opens, self._closes = delimiters or (-1, -1)
        self._is_open = False

    def holds(self, token: int) -> bool:
        is_inside = self._is_open or token == self._opens
        self._is_open = is_inside and token != self._closes
        return is_inside


class Controls:
    """They are the special tokens, the `others`, and the added markup that `template` names."""

    def __init__(self, tokenizer: Tokenizer, template: str, others: Collection[int]) -> None:
        self._tokenizer, added = tokenizer, tokenizer.get_added_tokens_decoder()
        special = {id_ for id_, one in added.items() if one.special or id_ in others}
        self._ids = special | {
            id_
            for id_, one in added.items()
            if _MARKUP.fullmatch(one.content) and one.content in template
        }
        self._special = sorted(added[id_].content for id_ in special)
        self._all = sorted(added[id_].content for id_ in self._ids)

    def as_text(self, value: Any) -> Any:
        """With a break in each control token of each text in it, however deep."""
        if isinstance(value, str):
            return value if isinstance(value, Verbatim) else _broken(value, self._all)
        if isinstance(value, Mapping):
            return {self.as_text(name): self.as_text(part) for name, part in value.items()}
        return list(map(self.as_text, value)) if isinstance(value, list | tuple) else value

    def message(self, message: Mapping[str, Any]) -> Any:
        """The assistant's text keeps markup such as <think>, which answers hold as it is."""
        content = message.get("content")
        if message.get("role") == "assistant" and type(content) is str:
            message = {**message, "content": self.answer(content)}
        return self.as_text(message)

    def answer(self, text: str, then: str = "") -> Verbatim:
        """The assistant's text, and `then` dlmark's own."""
        return Verbatim(_broken(text, self._special) + then)

    def ids_if_broken(self, layout: str) -> list[int] | None:
        """None if it has no break, so that it is tokenised as any other text."""
        if _BREAK not in layout:
            return None
        layout = layout.encode(errors="replace").decode()
        ids: list[int] = self._mending.encode(layout, add_special_tokens=False).ids
        if sum(token in self._ids for token in ids) > sum(map(layout.count, self._all)):
            # This vocabulary spells a control token from plain text too, so a space must part it.
            ids = self._tokenizer.encode(layout.replace(_BREAK, " "), add_special_tokens=False).ids
        return ids

    @cached_property
    def _mending(self) -> Tokenizer:
        tokenizer = Tokenizer.from_str(self._tokenizer.to_str())
        steps = [normalizers.Replace(_BREAK, ""), self._tokenizer.normalizer]
        tokenizer.normalizer = normalizers.Sequence([step for step in steps if step is not None])
        return tokenizer


def _broken(text: str, tokens: list[str]) -> str:
    for token in tokens:
        while len(token) > 1 and token in text:  # again, for one that overlaps itself
            text = text.replace(token, token[0] + _BREAK + token[1:])
    return text
