"""What the detector reports."""

import math
import sys
from dataclasses import asdict, dataclass
from typing import Any

FEWEST_SCORED = 25  # below this, a negative says nothing about the text
_CONFIRMED = (
    "Confirmed: the wording of the marked text comes in large part from this key's model. That "
    "does not show that every word is untouched, or that it is one answer."
)
_UNCONFIRMED = (
    "Not confirmed: the text may be short, may have been edited, or may be an imitation of the "
    "mark by someone who has studied the model's outputs."
)
_COMPROMISED = (
    "Compromised key: others may have held it since {}. Unless the text is known to be older, "
    "anyone may have written it, with any tag."
)
_PARTLY_COMPROMISED = (
    " The text also carries the mark of a compromised key, which others may have held since {}. "
    "Anyone may have written that part."
)
NO_TAG = "No tag could be read: the text is too short for its tag, or was written without one."
MIXED_TAGS = (
    "No tag is named for the whole text, because not all that is marked in it shows the same one."
)
BURIED = (
    "Under the default key, a marked passage of under about 500 words inside other text may be "
    "missed."
)
_NO_SEAL = "This key has no seal, so it confirms nothing. The text may be an imitation of its mark."


@dataclass(frozen=True)
class Span:
    """A marked passage: `text[start:end]`, or token offsets if ids were given."""

    start: int
    end: int
    p_value: float
    log10_p: float
    key_id: str
    tag: int | None
    confirmed: bool = False  # the seal passes, and lies in this passage
    compromised_since: str | None = None


@dataclass(frozen=True)
class Detection:
    """`p_value` bounds the chance that text written without the key scores this high."""

    watermarked: bool
    p_value: float  # stops at 2.2e-308; log10_p goes on
    log10_p: float
    tokens: int
    scored: int  # distinct cells
    too_short: bool
    key_id: str | None  # of the key that matched
    tag: int | None
    mean_score: float | None  # gumbel: the paper's score; redgreen: the green share
    z: float | None  # redgreen, at the best offset, uncorrected
    spans: tuple[Span, ...] | None  # None unless asked for
    partial: bool = False  # passages are marked, and a test shows that the rest is not
    confirmed: bool = False  # the seal shows that the marked wording is largely the model's
    # Each layer alone, in the whole text. None under a key without layers.
    pairs_log10_p: float | None = None
    seal_log10_p: float | None = None
    compromised_since: str | None = None  # the date from which others may hold a key that matched
    keys_not_tried: tuple[str, ...] = ()  # their tokenizers were not to be had
    fully_read: bool = True  # False if the file that the text came from has a gap
    partly_compromised: bool = False  # `key_id` is sound, and a compromised key matched as well
    tag_note: str | None = None  # why a finding under a key with tags names none

    @property
    def fully_checked(self) -> bool:
        return self.fully_read and not self.keys_not_tried

    @property
    def is_negative(self) -> bool:
        return self.fully_checked and not (self.watermarked or self.too_short)

    @property
    def only_compromised(self) -> bool:
        return self.compromised_since is not None and not self.partly_compromised

    @property
    def verdict(self) -> str:
        if self.watermarked:
            return "watermark found" + ", under a compromised key" * self.only_compromised
        if not self.fully_checked:
            return "not fully checked"
        return "too short to judge" if self.too_short else "no watermark found"

    @property
    def caveat(self) -> str | None:
        """What a finding can be, in plain words."""
        if not self.watermarked:
            return None
        if self.only_compromised:
            return _COMPROMISED.format(self.compromised_since)
        unconfirmed = _NO_SEAL if self.seal_log10_p is None else _UNCONFIRMED
        warning = _PARTLY_COMPROMISED.format(self.compromised_since) * self.partly_compromised
        return (_CONFIRMED if self.confirmed else unconfirmed) + warning

    def to_dict(self) -> dict[str, Any]:
        record = {**vars(self), "verdict": self.verdict}
        record["keys_not_tried"] = list(self.keys_not_tried)
        if spans := record.pop("spans"):
            record["spans"] = [asdict(span) for span in spans]
        elif spans is not None:
            record["spans"] = []
        return record


def p_values(log_p: float) -> tuple[float, float]:
    """(p, log10 p) from a natural log, with p rounded up instead of underflowing."""
    return max(math.exp(log_p), sys.float_info.min), log_p / math.log(10)


def format_p(log10_p: float) -> str:
    if log10_p > -300:
        return f"{10**log10_p:.2g}"
    return f"1e{math.ceil(log10_p)}"
