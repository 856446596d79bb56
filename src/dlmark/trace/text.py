"""The text that is traced: its words, where they stand, and its sentences."""

import re
from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise

from dlmark.trace.alignment import Hashed, are_alike
from dlmark.trace.fingerprints import units_of
from dlmark.trace.secrets import Secret
from dlmark.trace.words import Kind, Piece, pieces_of, weight_of

# A single line break ends no sentence, since a text may be wrapped.
_SENTENCE_END = re.compile(r"[.!?\u061f\u0964][^\w\s]*(?=\s)|[\u3002\uff01\uff1f]|(?=\n[^\S\n]*\n)")
_CUT_OFF = (".", "...")  # what whoever quotes a text puts at its ends


class Text:
    def __init__(self, text: str, secrets: Sequence[Secret]) -> None:
        self.text, self._pieces = text, pieces_of(text)
        self._places = [n for n, piece in enumerate(self._pieces) if piece.kind >= Kind.WORD]
        self.words = [self._pieces[place] for place in self._places]
        self.weights = [weight_of(word.form) for word in self.words]
        self.under = {secret: Hashed(units_of(self._pieces, secret)) for secret in secrets}

    def __len__(self) -> int:
        return len(self.words)

    @cached_property
    def sentences(self) -> list[range]:
        """Of words. An item of a list is one too."""
        firsts = [word for word in range(1, len(self)) if self._border(word) is not None]
        return [range(*pair) for pair in pairwise([0, *firsts, len(self)])]

    def stretch(self, words: range) -> tuple[int, int, str]:
        start, end = self.characters(words)
        return start, end, self.text[start:end]

    def characters(self, words: range) -> tuple[int, int]:
        """With the signs that cling to their ends."""
        start, end = self.words[words[0]].start, self.words[words[-1]].end
        before = self.words[words[0] - 1].end if words[0] else 0
        after = self.words[words.stop].start if words.stop < len(self) else len(self.text)
        leading, trailing = self.text[before:start], self.text[end:after]
        if (border := self._border(words[0]) if words[0] else 0) is not None:
            start -= len(leading[border:].lstrip())
        elif any(map(str.isspace, leading)):
            start -= len(re.split(r"\s", leading)[-1])
        if words.stop == len(self):
            return start, end + len(trailing.rstrip())
        return start, end + (self._border(words.stop) or len(re.split(r"\s", trailing)[0]))

    def has_signs_of(self, word: int, secret: Secret, answer: Hashed, place: int) -> bool:
        """Whether the same signs stand before this word as before the answer's at `place`."""
        ours, theirs = self.under[secret].signs_before(word), answer.signs_before(place)
        signs = self._signs(word)
        if any(is_optional for _, is_optional in theirs):  # one number is no formatting of another
            known = {hashed for hashed, _ in theirs}
            ours = [
                (hashed, is_optional and (hashed in known or not sign.form[0].isdigit()))
                for (hashed, is_optional), sign in zip(ours, signs, strict=True)
            ]
        if 0 < word < len(self):
            return are_alike(ours, theirs)
        # At its ends, the text may lack signs that the answer has.
        loose = [
            (hashed, is_optional or sign.form in _CUT_OFF)
            for (hashed, is_optional), sign in zip(ours, signs, strict=True)
        ]
        return are_alike(loose, [(hashed, True) for hashed, _ in theirs])

    def _signs(self, word: int) -> list[Piece]:
        start = self._places[word - 1] + 1 if word else 0
        return self._pieces[start : self._places[word] if word < len(self) else None]

    def _border(self, word: int) -> int | None:
        """If a sentence begins at this word, how far past the word before the last one ends."""
        before = self.words[word - 1].end
        gap = self.text[before : self.words[word].start]
        if gap == " ":
            return None
        bullets = (sign for sign in self._signs(word) if sign.kind is Kind.MARKER)
        bullet = next((sign.start - before for sign in bullets if sign.form != ">"), None)
        if end := _SENTENCE_END.search(gap[:bullet]):
            return end.end()
        return None if bullet is None else len(gap[:bullet].rstrip())
