"""Text to token ids. Most tokenizers treat each word alone, so a word is tokenised only once.

That makes a second reading of a text, which has mostly the same words, nearly free.
"""

import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate, chain, islice, pairwise

import numpy as np
from tokenizers import AddedToken, Tokenizer

from dlmark.core.arrays import Ints
from dlmark.core.batches import batched
from dlmark.core.words import Cut, CutTexts, KnownWords

_SURROGATES = re.compile("[\ud800-\udfff]")
_PIECE_CHARACTERS = 20_000  # the tokenizer needs about 100 bytes for each character it holds
_PIECES_AT_ONCE, _WORDS_AT_ONCE = 16, 128

# The finest of these that changes no id is used. Qwen needs the last.
_CUTS = (~Cut(0), Cut.AT_SPACE | Cut.AT_LINE_END, Cut.AT_SPACE)
_PROBE = (
    "It's a  test, of 12 345 words.\n\nNew   line:\r\n\tif (x):\n        y = 'z' ;\n 's"
    " \u00a0 \u00a0a\u00a0 b \u0301e \u65e5\u672c \u8a9e\u3002\n\u0414\u0430 of the"
    ' \U0001f600 . \n / a\n/b self.name(of,the) **it** x="y";z:w 1.a-(b) c\rd \n'
)


class Encoded:
    """A text's ids. Offsets double the cost of tokenising, so they are found only where asked."""

    def __init__(self, encoder: "Encoder", pieces: list[str], ids: list[Ints]) -> None:
        self.ids: Ints = np.concatenate(ids)
        self._encoder, self._pieces = encoder, pieces
        self._firsts = [0, *accumulate(map(len, ids))]

    def characters(self, token: int) -> tuple[int, int]:
        """The [start, end) in the text of the token at this index."""
        piece = bisect_right(self._firsts, token) - 1
        start, end = self._encoder.characters(self._pieces[piece], token - self._firsts[piece])
        before = sum(map(len, self._pieces[:piece]))
        return before + start, before + end


class Encoder:
    def __init__(self, tokenizer: Tokenizer) -> None:
        self.tokenizer = tokenizer
        self._cut = next(filter(self._changes_nothing, _CUTS), Cut(0))
        added = sorted(tokenizer.get_added_tokens_decoder().items())
        dividers = ((token.content, id_) for id_, token in added if _divides(token))
        self._divider = next(dividers, None) if self._cut else None
        if self._divider:
            words = self.words(_PROBE)
            if not all(map(np.array_equal, self._together(words), self._apart(words))):
                self._divider = None
        self.forget()

    def encode(self, texts: Sequence[str]) -> list[Encoded]:
        pieces = [list(_pieces(text)) for text in texts]
        groups = batched(chain.from_iterable(pieces), len, _PIECES_AT_ONCE * _PIECE_CHARACTERS)
        each = chain.from_iterable(map(self._ids_of_pieces, groups))
        return [Encoded(self, own, list(islice(each, len(own)))) for own in pieces]

    def forget(self) -> None:
        self._known = KnownWords()  # not cleared, because another thread may be reading it

    def words(self, piece: str) -> list[str]:
        return CutTexts([piece], self._cut).words()

    def characters(self, piece: str, token: int) -> tuple[int, int]:
        cut = CutTexts([piece], self._cut)
        _, edges = self._known.ids_of(cut, self._together)
        word = edges.searchsorted(token, "right") - 1
        low, high = cut.edges[word : word + 2]
        encoding = self.tokenizer.encode(cut.data[low:high].decode(), add_special_tokens=False)
        start, end = encoding.offsets[token - edges[word]]
        before = len(cut.data[:low].decode())
        return before + start, before + end

    def _ids_of_pieces(self, pieces: list[str]) -> list[Ints]:
        if self._known.is_full:
            self.forget()
        cut = CutTexts(pieces, self._cut)
        ids, edges = self._known.ids_of(cut, self._together)
        return [ids[start:end] for start, end in pairwise(edges[cut.firsts].tolist())]

    def _together(self, words: list[str]) -> tuple[Ints, Ints]:
        """As `_apart`. A call costs as much as three tokens, so a special token divides words."""
        if self._divider is None:
            return self._apart(words)
        divider, divider_id = self._divider
        groups = (words[n : n + _WORDS_AT_ONCE] for n in range(0, len(words), _WORDS_AT_ONCE))
        ids, _ = self._apart([divider.join([*group, ""]) for group in groups])
        ends = (ids == divider_id).nonzero()[0]
        if len(ends) != len(words):  # one of them holds the special token itself
            return self._apart(words)
        counts = ends.copy()
        counts[1:] -= ends[:-1] + 1
        return ids[ids != divider_id], counts

    def _apart(self, texts: list[str]) -> tuple[Ints, Ints]:
        """All their ids, and how many each text has."""
        encodings = self.tokenizer.encode_batch_fast(texts, add_special_tokens=False)
        ids = [encoding.ids for encoding in encodings]
        return np.fromiter(chain.from_iterable(ids), np.int64), np.fromiter(map(len, ids), np.int64)

    def _changes_nothing(self, cut: Cut) -> bool:
        tokenizer = self.tokenizer
        added = tokenizer.get_added_tokens_decoder().values()
        if tokenizer.pre_tokenizer is None or any(token.rstrip for token in added):
            return False
        if (np.diff(CutTexts([token.content for token in added], cut).firsts) > 1).any():
            return False
        split, words = tokenizer.pre_tokenizer.pre_tokenize_str, CutTexts([_PROBE], cut).words()
        apart = [part for word in words for part, _ in split(word)]
        if apart != [part for part, _ in split(_PROBE)]:
            return False
        try:
            return np.array_equal(self._apart([_PROBE])[0], self._apart(words)[0])
        except Exception:  # a vocabulary without an unknown token; the library has no other class
            return False


def _divides(token: AddedToken) -> bool:
    """Whether the text on each side of it is tokenised as if it stood alone."""
    is_plain = not (token.lstrip or token.rstrip or token.single_word or token.normalized)
    return is_plain and re.fullmatch(r"<[^<>]+>|\[[^\[\]]+\]", token.content) is not None


def _pieces(text: str) -> Iterator[str]:
    """Cut before spaces, where tokens end anyway. Yields at least one piece."""
    try:
        text.encode()
    except UnicodeEncodeError:  # JSON can hold half of a surrogate pair
        text = _SURROGATES.sub("\ufffd", text)
    start = 0
    while len(text) - start > _PIECE_CHARACTERS:
        limit = start + _PIECE_CHARACTERS
        space = text.rfind(" ", limit - _PIECE_CHARACTERS // 2, limit)
        end = limit if space < 0 else space
        yield text[start:end]
        start = end
    yield text[start:]
