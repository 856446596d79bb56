"""Which answer each word of a text comes from, and what was changed on the way."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby, pairwise
from typing import Literal, NamedTuple

from dlmark.trace.alignment import Chain, Hashed, chains_of
from dlmark.trace.logs import Line
from dlmark.trace.result import Passage, Remark
from dlmark.trace.secrets import Secret
from dlmark.trace.text import Text

MOST_NAMED = 3  # answers with the same words; any more, and these name nobody
# The words that name an answer. A repeated phrase counts once.
IN_A_PASSAGE = 20
_IN_ALL = 40  # in several passages
_IN_AN_EDITED_TEXT = 15  # if they run through most of the text
_IN_A_SHORT_TEXT = 10  # if they are most of the text or of the answer
_MOST_OF = 0.8
_LEAST_CHAIN, _LEAST_SHOWN = 8, 4  # score of a chain that counts, and that is shown beside those
_LEAST_DENSITY = 0.55  # the share of a chain's words that match


@dataclass(eq=False)
class Candidate:
    facts: Line
    secret: Secret
    answer: Hashed
    near: range  # the words of the text that may come from it
    places: dict[int, int] = field(default_factory=dict)  # in it, of the text's words that it gave
    from_prompt: bool = False

    def copied(self, words: Iterable[int]) -> int:
        return int(self.answer.copied[[self.places[word] for word in words]].sum())


class _Match(NamedTuple):
    candidate: Candidate
    chain: Chain

    @property
    def words(self) -> list[int]:
        return [word for word, _ in self.chain.pairs]

    @property
    def is_copy(self) -> bool:
        return bool(self.candidate.answer.copied[[n for _, n in self.chain.pairs]].mean() > 0.5)


class Attribution:
    def __init__(self, text: Text, candidates: Sequence[Candidate]) -> None:
        self._text = text
        matches = [
            _Match(candidate, chain)
            for candidate in candidates
            for chain in chains_of(text.under[candidate.secret], candidate.answer, candidate.near)
            if chain.score >= _LEAST_SHOWN and _density(chain) >= _LEAST_DENSITY
        ]
        self._shared = _shared_words(matches)
        matches.sort(key=lambda one: (-one.chain.score, one.is_copy, one.candidate.facts["time"]))
        self._named = self._choose(matches)
        self._owners: list[tuple[Candidate, ...]] = [()] * len(text)
        for match, words in _claims(
            _trimmed([one for one in matches if one.candidate in self._named])
        ):
            for word, place in match.chain.pairs:
                if word in words:
                    self._owners[word] += (match.candidate,)
                    match.candidate.places[word] = place
        self.sources = sorted(
            (candidate for candidate in self._named if candidate.places),
            key=lambda one: (one.from_prompt, -len(one.places), one.facts["time"]),
        )

    @property
    def unexplained(self) -> list[bool]:
        """For each word, whether it lies outside the passages and what many answers share."""
        free = [word not in self._shared for word in range(len(self._text))]
        for _, words in self._stretches():
            free[words[0] : words[-1] + 1] = [False] * (words[-1] + 1 - words[0])
        return free

    @property
    def is_verbatim(self) -> bool:
        return any(self._is_intact(range(len(self._text)), one) for one in self.sources)

    def passages(self) -> list[Passage]:
        return [
            Passage(
                *self._text.stretch(range(words[0], words[-1] + 1)),
                sources=sorted(map(self.sources.index, owners)),
                words=len(words),
                copied_words=min(owner.copied(words) for owner in owners),
            )
            for owners, words in self._stretches()
        ]

    def remarks(self) -> list[Remark]:
        """Each changed sentence has its own. Added and shared ones in a row have one together."""
        text, remarks = self._text, []
        for kind, group in groupby(text.sentences, self._kind_of):
            sentences = list(group)
            if kind == "changed":
                remarks += [self._remark(kind, sentence) for sentence in sentences]
            elif kind == "shared" or (kind == "added" and self.sources):
                remarks.append(self._remark(kind, range(sentences[0].start, sentences[-1].stop)))
            elif kind is None:
                starts = [text.characters(one)[0] for one in sentences if self._follows_a_cut(one)]
                remarks += [Remark("cut", start, start, "") for start in starts]
        return remarks

    def _choose(self, matches: list[_Match]) -> list[Candidate]:
        claimed: dict[Candidate, list[tuple[_Match, set[int]]]] = defaultdict(list)
        counted = [match for match in matches if match.chain.score >= _LEAST_CHAIN]
        for match, words in _claims(counted):
            claimed[match.candidate].append((match, words - self._shared))
        named = [candidate for candidate, claims in claimed.items() if self._suffice(claims)]
        for candidate in named:
            written = [(match, words - _copied_words(match)) for match, words in claimed[candidate]]
            counts = [sum(len(words) for _, words in one) for one in (written, claimed[candidate])]
            candidate.from_prompt = 2 * counts[0] < counts[1] and not self._suffice(written)
        return named

    def _suffice(self, claims: list[tuple[_Match, set[int]]]) -> bool:
        text, candidate = self._text, claims[0][0].candidate
        # Each gap makes it easier for words to match by chance.
        longest = max(
            self._worth(words) * match.chain.score / len(match.chain.pairs)
            for match, words in claims
        )
        total = self._worth({word for _, words in claims for word in words})
        matched = sum(len(match.chain.pairs) for match, _ in claims)
        spanned = max(match.words[-1] - match.words[0] + 1 for match, _ in claims)
        needed = _IN_AN_EDITED_TEXT if spanned >= _MOST_OF * len(text) else IN_A_PASSAGE
        is_most = matched >= _MOST_OF * min(len(text), len(candidate.answer.words))
        return longest >= needed or total >= (_IN_A_SHORT_TEXT if is_most else _IN_ALL)

    def _worth(self, words: set[int]) -> float:
        all_words, weights = self._text.words, self._text.weights
        distinct = {
            (all_words[n - 1].form if n else "", all_words[n].form): weights[n] for n in words
        }
        return sum(distinct.values())

    def _stretches(self) -> Iterator[tuple[tuple[Candidate, ...], list[int]]]:
        owned = (word for word, owners in enumerate(self._owners) if owners)
        for owners, group in groupby(owned, self._owners.__getitem__):
            words = list(group)
            breaks = [n + 1 for n, (a, b) in enumerate(pairwise(words)) if b - a > IN_A_PASSAGE]
            yield from ((owners, words[a:b]) for a, b in pairwise([0, *breaks, len(words)]))

    def _kind_of(self, sentence: range) -> Literal["changed", "added", "shared"] | None:
        owners = self._owners[sentence.start : sentence.stop]
        if any(self._is_intact(sentence, owner) for owner in owners[0]):
            return None
        if sum(map(bool, owners)) > min(2, len(sentence) / 3):
            return "changed"
        is_shared = 2 * sum(word in self._shared for word in sentence) > len(sentence)
        return "shared" if is_shared else "added"

    def _is_intact(self, words: range, source: Candidate) -> bool:
        """Whether they stand so in the answer, and none was cut from their ends."""
        text, places = self._text, source.places
        if (first := places.get(words.start)) is None:
            return False
        if any(places.get(word) != first + step for step, word in enumerate(words)):
            return False
        for step, word in enumerate(range(words.start, words.stop + 1)):
            place = first + step
            is_joined = places.get(word - 1) == place - 1 and places.get(word) == place
            if is_joined or word in (0, len(text)):
                # Signs between two sentences are counted against the first.
                is_ours = step or not word
                if is_ours and not text.has_signs_of(word, source.secret, source.answer, place):
                    return False
            elif 0 < place < len(source.answer.words) and not source.answer.signs_before(place):
                return False  # the answer's sentence goes on there
        return True

    def _follows_a_cut(self, sentence: range) -> bool:
        """A word or two that are missing in mid-sentence are a change of the sentence before."""
        word, owner = sentence.start, self._owners[sentence.start][0]
        if (before := owner.places.get(word - 1)) is None:
            return False
        missing = owner.places[word] - before - 1
        return missing not in (0, 1, 2) or bool(missing and owner.answer.signs_before(before + 1))

    def _remark(self, kind: Literal["changed", "added", "shared"], words: range) -> Remark:
        return Remark(kind, *self._text.stretch(words))


def _density(chain: Chain) -> float:
    return len(chain.pairs) / (chain.pairs[-1][0] - chain.pairs[0][0] + 1)


def _copied_words(match: _Match) -> set[int]:
    copied = match.candidate.answer.copied
    return {word for word, place in match.chain.pairs if copied[place]}


def _shared_words(matches: list[_Match]) -> set[int]:
    """An answer does not become common by being pasted into many prompts."""
    writers: Counter[int] = Counter()
    holders: Counter[int] = Counter()
    for match in matches:
        if match.chain.score >= _LEAST_CHAIN:
            holders.update(match.words)
            writers.update(() if match.is_copy else match.words)
    return {word for word, count in holders.items() if (writers[word] or count) > MOST_NAMED}


def _trimmed(matches: list[_Match]) -> list[_Match]:
    """Where two passages meet, stray words of one may match the other's answer by chance."""
    own = [_in_long_runs(match.chain) for match in matches]
    taken, trimmed = set().union(*own), []
    for match, solid in zip(matches, own, strict=True):
        kept = [n for n, word in enumerate(match.words) if word in solid or word not in taken]
        if kept:
            pairs = match.chain.pairs[kept[0] : kept[-1] + 1]
            trimmed.append(_Match(match.candidate, replace(match.chain, pairs=pairs)))
    return trimmed


def _in_long_runs(chain: Chain) -> set[int]:
    runs = groupby(enumerate(chain.pairs), lambda one: (one[1][0] - one[0], one[1][1] - one[0]))
    each = ([word for _, (word, _) in run] for _, run in runs)
    return {word for words in each if len(words) >= _LEAST_CHAIN for word in words}


def _claims(matches: list[_Match]) -> Iterator[tuple[_Match, set[int]]]:
    """The words that each chain explains best. Answers that explain the same ones share them."""
    taken: set[int] = set()
    given: dict[tuple[int, ...], list[set[int]]] = {}
    for match in matches:
        words = tuple(match.words)
        if twins := given.get(words):
            if len(twins) < MOST_NAMED and not match.is_copy:
                twins.append(twins[0])
                yield match, twins[0]
        else:
            given[words] = [own := set(words) - taken]
            taken |= own
            yield match, own
