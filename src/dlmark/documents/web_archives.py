"""The pages of a WET file, or of the WARC file that it was made from."""

from collections.abc import Iterator
from typing import IO

from dlmark.documents.base import Gap, Options, Problem, Row, plain_text, read_whole
from dlmark.documents.formats import mail_or_page
from dlmark.documents.legibility import with_gaps
from dlmark.documents.markup import html_text
from dlmark.errors import InputError

_PAGES = ("conversion", "response", "resource")


def page_rows(stream: IO[bytes], name: str, options: Options) -> Iterator[Row | Problem]:
    """A row for each page, with the fields `id`, `url` and `text`."""
    from warcio.archiveiterator import ArchiveIterator

    pages = (record for record in ArchiveIterator(stream) if record.rec_type in _PAGES)
    for number, page in enumerate(pages, 1):
        source, header = f"{name}:{number}", page.rec_headers.get_header
        kind = (page.http_headers or page.rec_headers).get_header("Content-Type", "text/plain")
        # A WET file is UTF-8 by definition.
        encoding = options.encoding or ("utf-8" if page.rec_type == "conversion" else None)
        try:
            if "html" not in kind and not kind.startswith("text/"):
                raise InputError(f"the record holds {kind[:60]}, not a page")
            data = read_whole(page.content_stream())
            if page.raw_stream.read(1) == b"" and page.raw_stream.limit > 0:
                raise InputError("the record is cut off")
            is_page = "html" in kind or mail_or_page(data) == "html"
            found = with_gaps((html_text if is_page else plain_text)(data, encoding))
        except InputError as error:
            yield Problem(source, str(error))
            continue
        fields = {"id": header("WARC-Record-ID"), "url": header("WARC-Target-URI")}
        gaps = tuple(entry for entry in found.unread if isinstance(entry, Gap))  # all have pictures
        yield Row(
            source, {**fields, "text": found.text}, number, (), found.guessed_encoding, unread=gaps
        )
