"""From settled tokens to text that never has to be taken back."""

from collections.abc import Collection, Sequence
from typing import Any

from tokenizers.decoders import DecodeStream

from dlmark.models.controls import Thoughts

_PART_OF_A_CHARACTER = "\ufffd"


class SettledText:
    """It reads token by token, so the text does not depend on how the tokens were grouped.

    `context` are the tokens before the output, which decide whether it starts with a space.
    `hidden` are the special tokens, or those of them that no parser of the text needs.
    """

    def __init__(
        self,
        tokenizer: Any,
        hidden: Collection[int] = (),
        stops: Sequence[str] = (),
        context: Sequence[int] = (),
        thought_ids: tuple[int, int] | None = None,
    ) -> None:
        self._thoughts = Thoughts(thought_ids)
        self._tokenizer, self._hidden, self._stops = tokenizer, hidden, stops
        before = [token for token in context if token not in hidden]
        is_open = tokenizer.decode(before).endswith(_PART_OF_A_CHARACTER)
        self._stream = DecodeStream([] if is_open else before)  # or it would give them out again
        self._unread: list[int] = []  # they make no whole character yet
        self._held = ""  # it may be the start of a stop string
        self.text, self.tokens, self.stopped = "", 0, False

    def add(self, ids: Sequence[int], *, is_last: bool = False) -> str:
        """The text that these tokens settle."""
        for token in ids:
            if not self.stopped:
                self.tokens += 1
                is_hidden = self._thoughts.holds(token) or token in self._hidden
                self._hold("" if is_hidden else self._read(token))
        if is_last and not self.stopped:
            self._hold(self._flush())
        sure = len(self._held) if is_last or self.stopped else self._start_of_a_stop()
        delta, self._held = self._held[:sure], self._held[sure:]
        self.text += delta
        return delta

    def _read(self, token: int) -> str:
        self._unread.append(token)
        try:
            new: str | None = self._stream.step(self._tokenizer, token)
        except Exception:  # of no narrower class: a stray byte has spoilt those before it
            self._stream = DecodeStream([token])
            return self._flush()
        if new:
            self._unread.clear()
        return new or ""

    def _flush(self) -> str:
        unread, self._unread = self._unread, []
        return str(self._tokenizer.decode(unread, skip_special_tokens=False))

    def _hold(self, new: str) -> None:
        self._held += new
        if found := [at for stop in self._stops if (at := self._held.find(stop)) >= 0]:
            self._held, self.stopped = self._held[: min(found)], True

    def _start_of_a_stop(self) -> int:
        held = self._held
        for at in range(len(held)) if self._stops else ():
            if any(stop.startswith(held[at:]) for stop in self._stops):
                return at
        return len(held)
