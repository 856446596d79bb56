"""The trace of a document as a row of JSON, the same for the command and the service."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from dlmark.documents import Document, Problem
from dlmark.documents.legibility import gaps_in
from dlmark.errors import TooLargeError
from dlmark.trace.index import Index
from dlmark.trace.tracing import trace

Row = dict[str, Any]


def row_of(document: Document, index: Index) -> Row | Problem:
    try:
        found = trace(document.text, index)
    except TooLargeError as error:
        return Problem(document.source, str(error))
    illegible = gaps_in(document.text)  # which a text that stands so in an answer was not
    if not (document.gaps or found.answers):
        document = replace(document, unread=(*illegible, *document.unread))
    if set(document.gaps) - set(illegible if found.verbatim else ()):
        found = replace(found, verbatim=False, fully_searched=False)
    return {
        "id": document.id,
        **found.to_dict(),
        "source": document.source,
        **({} if document.row is None else {"row": document.row}),
        **({} if document.field is None else {"field": document.field}),
        **document.caveats,
    }


def rows_of(documents: Sequence[Document], index: Index) -> list[Row | Problem]:
    """With the index brought up to date first."""

    def work() -> list[Row | Problem]:
        index.update()
        return [row_of(document, index) for document in documents]

    return index.run(work)
