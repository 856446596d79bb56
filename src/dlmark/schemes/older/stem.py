"""The cells of `pair`, and one more for the first letters of each longer word, wherever it stands.

Rewording breaks most pairs, but keeps most of the words that carry the meaning.
"""

import hashlib
import unicodedata
from dataclasses import dataclass

import numpy as np

from dlmark.core.arrays import Ints, Rng
from dlmark.core.noise import Noise
from dlmark.core.settings import setting
from dlmark.core.vocabulary import Vocabulary
from dlmark.errors import InputError
from dlmark.schemes.base import NO_CELL
from dlmark.schemes.older.pair import Pair, PairMarker, PairSettings

# Frozen by docs/format.md. Short words occur in every text, so their cells would tie all verdicts
# under one key together.
_LEAST_LETTERS, _STEM_LETTERS = 4, 5
_STEM_CELLS = 2**30
_LOST_IN_REWORDING = 0.7  # the chance for one use of a word that steering chose


@dataclass(frozen=True)
class StemSettings(PairSettings):
    pairs: bool = setting(
        True, "also score pairs of tokens; without them, short words carry no mark"
    )


class Stem(Pair):
    name = "stem"
    Settings = StemSettings

    def __init__(self, settings: StemSettings, noise: Noise, vocabulary: Vocabulary | None) -> None:
        if vocabulary is None:
            raise InputError("the scheme stem reads words, so its key needs a tokenizer")
        super().__init__(settings, noise, vocabulary)
        self._tokenizer, self._first_stem = vocabulary.tokenizer, self.cell_count
        self.cell_count += _STEM_CELLS
        self._stems: dict[int, int] = {}

    def stems(self, ids: Ints) -> Ints:
        tokens = ids.tolist()
        for token in set(tokens).difference(self._stems):
            self._stems[token] = self._stem(token)
        return np.array([self._stems[token] for token in tokens], dtype=np.int64)

    def _stem(self, token: int) -> int:
        text = self._tokenizer.decode([token], skip_special_tokens=True)
        letters = "".join(filter(str.isalpha, unicodedata.normalize("NFKC", text).casefold()))
        if len(letters) < _LEAST_LETTERS:
            return NO_CELL
        digest = hashlib.sha256(letters[:_STEM_LETTERS].encode()).digest()
        return self._first_stem + int.from_bytes(digest[:8], "little") % _STEM_CELLS

    def marker(self, rng: Rng, tag: int | None) -> "StemMarker":
        return StemMarker(self, rng, tag)

    def chain(self, ids: Ints) -> tuple[Ints, Ints]:
        pairs, solid = super().chain(ids)
        if not len(solid):
            return pairs, solid
        if not self.settings.pairs:
            pairs[:] = NO_CELL
        # Each token's stem, and then its pair with the next.
        cells = np.stack([self.stems(ids[solid]), np.append(pairs, NO_CELL)], axis=1).ravel()
        is_cell = cells != NO_CELL
        return cells[is_cell], np.append(solid.repeat(2)[is_cell], solid[-1])


class StemMarker(PairMarker):
    def __init__(self, scheme: Stem, rng: Rng, tag: int | None) -> None:
        super().__init__(scheme, rng, tag)
        self._stems, self._has_pairs = scheme.stems, scheme.settings.pairs
        self.echo = 0.0 if self._has_pairs else _LOST_IN_REWORDING

    def cells(self, positions: Ints, tokens: Ints) -> Ints:
        stems = self._stems(tokens)[None]
        return np.vstack([super().cells(positions, tokens), stems]) if self._has_pairs else stems

    def adjacent_cells(self, lefts: Ints, rights: Ints) -> Ints:
        cells = super().adjacent_cells(lefts, rights)
        return cells if self._has_pairs else np.full_like(cells, NO_CELL)
