"""Detection over a stream of documents in which some are unreadable."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any

from dlmark.detection.detector import Keys, batched, judge
from dlmark.detection.result import Detection
from dlmark.documents.base import Document, Problem
from dlmark.documents.legibility import gaps_in
from dlmark.errors import TooLargeError

Judged = tuple[Document, Detection] | Problem
Rule = Callable[..., Any]  # `judge`, or another with its arguments


def judge_documents(
    items: Iterable[Document | Problem], keys: Keys, *, fpr: float, rule: Rule = judge
) -> Iterator[Judged]:
    """One result for each item, in order."""
    for batch in batched(items, lambda item: len(item.text) if isinstance(item, Document) else 0):
        yield from _judge(batch, keys, fpr, rule)


def _judge(batch: list[Document | Problem], keys: Keys, fpr: float, rule: Rule) -> list[Judged]:
    texts = [item.text for item in batch if isinstance(item, Document)]
    try:
        found = iter(rule(texts, keys, fpr=fpr))
    except TooLargeError as error:  # for a key with many tags; find out which document it is
        if len(batch) == 1:
            return [Problem(batch[0].source, str(error))]
        return [result for item in batch for result in _judge([item], keys, fpr, rule)]
    return [_checked(item, next(found)) if isinstance(item, Document) else item for item in batch]


def _checked(document: Document, found: Detection) -> tuple[Document, Detection]:
    """Here, so that a pasted text is checked as a file is. A reader may have named the page."""
    if not document.gaps and (gaps := gaps_in(document.text)):
        document = replace(document, unread=(*gaps, *document.unread))
    if document.gaps:
        found = replace(found, fully_read=False, too_short=False)
    return document, found
