"""What the detector reports."""

import math
import sys
from dataclasses import asdict, dataclass
from typing import Any

FEWEST_SCORED = 25  # below this, a negative says nothing about the text
_CONFIRMED = (
    "Confirmed: long runs of words stand as the model wrote them. The text may still be a "
    "quotation, or lightly changed."
)
_UNCONFIRMED = (
    "Not confirmed: the text may be short, may have been edited, or may be an imitation of the "
    "mark by someone who has studied the model's outputs."
)
_COMPROMISED = (
    "Compromised key: others may have held it since {}. Unless the text is known to be older, "
    "anyone may have written it, with any tag."
)
_NO_SEAL = "This key has no seal, so it cannot tell the model's text from an imitation of its mark."


@dataclass(frozen=True)
class Span:
    """A marked passage: `text[start:end]`, or token offsets if ids were given."""

    start: int
    end: int
    p_value: float
    log10_p: float
    key_id: str
    tag: int | None
    confirmed: bool = False  # the seal passes in this passage alone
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
    partial: bool = False  # passages are marked, and the rest shows no sign of it
    confirmed: bool = False  # the seal, which is hard to forge, passes alone
    # Each layer alone, in the whole text. None under a key without layers.
    pairs_log10_p: float | None = None
    seal_log10_p: float | None = None
    compromised_since: str | None = None  # the date from which others may hold the key that matched
    keys_not_tried: tuple[str, ...] = ()  # their tokenizers were not to be had
    fully_read: bool = True  # False if the file that the text came from has a gap

    @property
    def fully_checked(self) -> bool:
        return self.fully_read and not self.keys_not_tried

    @property
    def verdict(self) -> str:
        if self.watermarked:
            return "watermark found" + ", under a compromised key" * bool(self.compromised_since)
        if not self.fully_checked:
            return "not fully checked"
        return "too short to judge" if self.too_short else "no watermark found"

    @property
    def caveat(self) -> str | None:
        """What a finding can be, in plain words."""
        if not self.watermarked:
            return None
        if self.compromised_since:
            return _COMPROMISED.format(self.compromised_since)
        if self.confirmed:
            return _CONFIRMED
        return _NO_SEAL if self.seal_log10_p is None else _UNCONFIRMED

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
