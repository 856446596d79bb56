"""What a trace finds. Offsets are characters of the text, as in `text[start:end]`."""

from dataclasses import asdict, dataclass, field
from typing import Any, Literal

FROM_PROMPT = (
    "Words that an answer only copied from its prompt do not show who wrote them: the caller "
    "had them first."
)
SHARED = "Wording that many answers share names none of them."
RESEMBLANCE = (
    "A resemblance is no finding: a text on the same subject, or another answer to the same "
    "question, can resemble an answer that it does not come from."
)
FEW_WORDS = (
    "An answer is named for so few words that they may be a stock phrase, or someone else's too. "
    "Read the passage before you rely on it."
)
BY_WHOLE_HASH = "A line without a fingerprint does not say whether the text was in the prompt."
NO_ANSWERS = "No logged answer was found in that place, so nothing was searched."
NOT_TRACED = "That does not show that a person wrote the text: only these logs were searched."


@dataclass(frozen=True)
class Answer:
    """A line of the log."""

    id: str
    index: int | None
    time: str
    caller: str | None
    user: str | None  # a keyed hash of the request's `user`
    key_id: str | None
    tag: int | None


@dataclass(frozen=True)
class Source(Answer):
    words: int  # of the text, that stand in this answer
    answer_words: int | None  # None for a line without a fingerprint
    from_prompt: bool  # the answer had them from its prompt, which shows nothing of their author


@dataclass(frozen=True)
class Likeness(Answer):
    similarity: float  # the share of their telling words that the two have in common


@dataclass(frozen=True)
class Passage:
    start: int
    end: int
    text: str
    sources: list[int]  # places in `answers`; several if they all have these words
    words: int
    copied_words: int  # of those, from the answer's prompt


@dataclass(frozen=True)
class Remark:
    """On some sentences. A `cut` has no text: words of the answer are missing at that place."""

    kind: Literal["changed", "added", "cut", "shared"]
    start: int
    end: int
    text: str


@dataclass(frozen=True)
class Trace:
    answers: list[Source] = field(default_factory=list)
    verbatim: bool = False  # the text is one unbroken stretch of one answer, formatting aside
    passages: list[Passage] = field(default_factory=list)
    changes: list[Remark] = field(default_factory=list)
    shared: list[Remark] = field(default_factory=list)  # with too many answers to name one
    resembles: list[Likeness] = field(default_factory=list)
    caveats: list[str] = field(default_factory=list)
    searched: int = 0  # answers
    fully_searched: bool = True

    @property
    def verdict(self) -> str:
        if self.answers and all(source.from_prompt for source in self.answers):
            return "in an answer, but copied from its prompt"
        if self.answers:
            return "traced, verbatim" if self.verbatim else "traced, not verbatim"
        if not self.fully_searched:
            return "not fully checked"
        if self.resembles:
            return "not traced, but resembles an answer"
        return "not traced: many answers share its wording" if self.shared else "not traced"

    def to_dict(self) -> dict[str, Any]:
        return {"traced": bool(self.answers), "verdict": self.verdict, **asdict(self)}


def in_words(answer: dict[str, Any]) -> str:
    """Of an entry in `answers` or `resembles`."""
    choice = f" (choice {answer['index']})" if answer["index"] else ""
    whose = [f"{name} {answer[name]}" for name in ("caller", "user") if answer[name]]
    copied = ["copied from its prompt"] if answer.get("from_prompt") else []
    return ", ".join([f"answer {answer['id']}{choice}", answer["time"], *whose, *copied])
