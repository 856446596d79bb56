"""What a caller is told. Scores help to forge or strip a mark, so they need their role."""

import hashlib
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from dlmark import __version__
from dlmark.detection.result import BURIED, Detection, Span
from dlmark.documents import Document
from dlmark.receipts import Signer
from dlmark.service.access import Access, Caller
from dlmark.service.config import Config

_ASSUMPTION = (
    " The false-positive rate assumes text written without access to the key or the detector."
)
_MEANINGS = {
    "contains marked text": (
        "The content contains marked text. That does not say who wrote the whole of it."
    ),
    "contains the mark of a compromised key": (
        "The content carries the mark of a key that others may have held since {since}. Unless it "
        "is known to be older than that, anyone may have written it."
    ),
    "not fully checked": (
        "Some of the content could not be read, or a key could not be tried, so it may carry a "
        "mark that was not looked for."
    ),
    "no watermark found": (
        f"No watermark was found. That does not mean that a person wrote the content. {BURIED}"
    ),
    "too short to judge": (
        "The content is too short to judge. That says nothing about who wrote it."
    ),
}
_PARTIAL = " The mark was found in only a part of it."
_INCOMPLETE = " Some of it was not read, and the verdict says nothing about that."
_SCORES_OF_A_SPAN = ("p_value", "log10_p", "key_id", "tag")
_SCORES = (*_SCORES_OF_A_SPAN, "pairs_log10_p", "seal_log10_p", "tokens", "scored")


@dataclass(frozen=True)
class Upload:
    name: str
    sha256: str
    encoding: str | None = None  # if the caller named one


class Answers:
    def __init__(self, config: Config, signer: Signer, access: Access) -> None:
        self._config, self._signer, self._access = config, signer, access

    def of(
        self, caller: Caller, document: Document, found: Detection, upload: Upload | None
    ) -> dict[str, Any]:
        public = {
            "watermarked": found.watermarked,
            "verdict": _verdict(found),
            "confirmed": found.confirmed,
            **_those_set(found, "caveat", "compromised_since", "keys_not_tried"),
            "partial": found.partial,
            "fpr": self._config.fpr,
            **(_place(document, upload) if upload else {}),
            **document.caveats,
        }
        signed = {**public, **self._record(document, found, upload)}
        private: dict[str, Any] = {}
        if caller.sees_passages and found.spans is not None:
            private["spans"] = [self._span(caller, span, document.text) for span in found.spans]
            if places := document.whereabouts(found).get("places"):
                private["places"] = places
        if caller.sees_scores:
            private |= self._scores(found, _SCORES) | _those_set(found, "tag_note")
            signed |= {"log10_p": found.log10_p, "tag": found.tag}
        return {**public, "receipt": self._signer.sign(signed), **private}

    def _record(
        self, document: Document, found: Detection, upload: Upload | None
    ) -> dict[str, Any]:
        """What a receipt adds to the answer."""
        meaning = _MEANINGS[_verdict(found)].format(since=found.compromised_since)
        remarks = _PARTIAL * found.partial + _INCOMPLETE * bool(document.unread)
        tried = {key.id: key for key in self._config.tried}
        digest = upload.sha256 if upload else hashlib.sha256(document.text.encode()).hexdigest()
        return {
            "meaning": meaning + remarks + _ASSUMPTION,
            "sha256": digest,
            **({"encoding": upload.encoding} if upload and upload.encoding else {}),
            "key_id": found.key_id or next(iter(tried)),
            "keys_tried": list(tried),
            "technique": tried[found.key_id].technique
            if found.watermarked and found.key_id
            else None,
            "detector": f"dlmark {__version__}",
            "time": datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
        }

    def _span(self, caller: Caller, span: Span, text: str) -> dict[str, Any]:
        return {
            "start": span.start,
            "end": span.end,
            "text": text[span.start : span.end].encode(errors="replace").decode(),
            "confirmed": span.confirmed,
            **_those_set(span, "compromised_since"),
            **(self._scores(span, _SCORES_OF_A_SPAN) if caller.sees_scores else {}),
        }

    def _scores(self, found: Detection | Span, names: tuple[str, ...]) -> dict[str, Any]:
        scores = {name: getattr(found, name) for name in names}
        return {**scores, "token_name": self._access.owner_of(found.tag)}


def _verdict(found: Detection) -> str:
    """A program that reads nothing else must not be misled."""
    if not found.watermarked:
        return found.verdict
    if found.only_compromised:
        return "contains the mark of a compromised key"
    return "contains marked text"


def _those_set(found: Detection | Span, *names: str) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(found, name))}


def _place(document: Document, upload: Upload) -> dict[str, Any]:
    """Where in the file. Its name is left out, since a receipt is for the bytes alone."""
    part = document.source.removeprefix(upload.name)
    if document.row is None:
        return {"part": part[1:]} if part else {}
    part = part.removesuffix(f":{document.row}")
    own = None if document.id == document.source else document.id
    if isinstance(own, int) and abs(own) >= 2**53:  # canonical JSON has no such numbers
        own = str(own)
    return {
        **({"part": part[1:]} if part else {}),
        "row": document.row,
        "id": own,
        "field": document.field,
    }
