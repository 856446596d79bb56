"""The text of an e-mail, and its attachments."""

import base64
import email
import email.policy
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from email.message import EmailMessage

from dlmark.documents.base import Extract, Options, counted, plain_text
from dlmark.documents.formats import mail_or_page
from dlmark.documents.legibility import LEAST_PICTURE_BYTES
from dlmark.documents.markup import PICTURE, html_text
from dlmark.errors import InputError

_SIGNATURES = ("application/pgp-signature", "application/pkcs7-signature")
_NEW_WORDS = 0.1  # the share from which an alternative form is a text of its own


def read_message(data: bytes, encoding: str | None) -> tuple[Extract, list[tuple[str, bytes]]]:
    """The subject and the body, with any message forwarded in it; and the attached files."""
    start = re.sub(rb"\A(?:\xef\xbb\xbf)?(?:\s*(?=[!-9;-~]+:)|\d+ *\n)?", b"", data)
    message = email.message_from_bytes(start, policy=email.policy.default)
    attached: list[tuple[str, bytes]] = []
    unread: Counter[str] = Counter()
    sizes: list[int] = []  # of the pictures

    def texts(part: EmailMessage) -> Iterator[Extract]:
        if subject := part["subject"]:
            yield Extract(str(subject))
        kind, payload = part.get_content_type(), part.get_payload(decode=True)
        if kind.startswith("message/") and (coded := _coded_message(part)):
            attached.append((part.get_filename() or f"part {len(attached) + 1}", coded))
        elif part.is_multipart():
            inner = [text for child in part.iter_parts() for text in texts(child)]  # type: ignore[arg-type]
            yield from _without_repeats(inner) if kind == "multipart/alternative" else inner
        elif kind.startswith("image/"):
            unread[PICTURE] += 1
            sizes.append(len(payload or ""))
        elif isinstance(payload, bytes) and kind not in _SIGNATURES:
            is_body = kind in ("text/plain", "text/html") or kind.startswith("multipart/")
            told = mail_or_page(payload)
            if part.get_filename() or not is_body or told in ("eml", "mbox"):
                attached.append((part.get_filename() or f"part {len(attached) + 1}", payload))
            else:
                read = html_text if kind == "text/html" or told else plain_text
                yield read(payload, encoding or _charset(part))

    found = list(texts(message))
    others = dict.fromkeys(name for part in found for name in part.unread)
    body = Extract("\n\n".join(part.text for part in found), (*counted(unread), *others))
    guesses = (part.guessed_encoding for part in found if part.guessed_encoding)
    bulky = max([sum(size >= LEAST_PICTURE_BYTES for size in sizes), *(one.bulky for one in found)])
    return replace(body, guessed_encoding=next(guesses, None), bulky=bulky), attached


def _coded_message(part: EmailMessage) -> bytes | None:
    """The standard forbids Base64 for a forwarded message, so the library does not undo it."""
    if str(part["content-transfer-encoding"]).strip().lower() != "base64":
        return None
    return base64.b64decode("".join(str(one.get_payload()) for one in part.iter_parts()) + "==")


def messages_of(mailbox: bytes) -> list[bytes]:
    """The standard library reads an mbox only from a path, and an upload has none."""
    parts = re.split(rb"(?m)^From \S+ .*\d\d:\d\d.*\n", mailbox.removeprefix(b"\xef\xbb\xbf"))
    return [part for part in parts if part.strip()]


def _charset(part: EmailMessage) -> str | None:
    try:
        return Options(encoding=part.get_content_charset()).encoding
    except InputError:  # such as "unknown-8bit"
        return None


def _without_repeats(forms: list[Extract]) -> Iterator[Extract]:
    """The last form is the one that is shown. An earlier one counts if it says something else."""
    seen: set[str] = set()
    for form in reversed(forms):
        words = set(re.findall(r"\w+", form.text))
        if not seen or len(words - seen) > _NEW_WORDS * len(words):
            yield form
        seen |= words
