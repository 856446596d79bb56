"""What an operator sets."""

from dataclasses import dataclass

from dlmark.detection.detector import DEFAULT_FPR
from dlmark.key import Key

MOST_TEXTS = 1000  # in one batch or file
MOST_VALUES = 100_000  # in one body of JSON


@dataclass(frozen=True)
class Limits:
    anonymous_rate: str = "30/minute"  # texts, for each address
    token_rate: str = "60000/minute"  # texts, for each token
    checker_rate: str = "5000/hour"  # texts, for each token of an outside checker
    body_megabytes: float = 10
    upload_seconds: float = 60
    uploads_megabytes: float = 200  # of all bodies that are held at one time
    job_seconds: float = 60
    job_megabytes: int = 2048


@dataclass(frozen=True)
class Config:
    keys: list[Key]  # the one that marks comes first
    fpr: float = DEFAULT_FPR
    limits: Limits = Limits()
    origins: tuple[str, ...] = ()  # of the pages elsewhere that may call the service

    @property
    def tried(self) -> list[Key]:
        """The keys whose tokenizers are at hand."""
        return [key for key in self.keys if not key.fault]
