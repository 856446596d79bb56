"""The HTML report of `dlmark detect`."""

import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from dlmark import __version__
from dlmark.detection.result import BURIED, Span
from dlmark.documents.base import Problem, Skipped
from dlmark.documents.export import check_replaceable
from dlmark.documents.judging import Judged
from dlmark.documents.pages import template
from dlmark.documents.summary import Summary, sentences

_SIGNATURE = b'<meta name="generator" content="dlmark'


@contextmanager
def html_report(path: Path, summary: Summary, all_text: bool) -> Iterator[Callable[[Judged], None]]:
    """Entries wait in a nameless file, because the summary and the flagged ones come first."""
    check_replaceable(path, _SIGNATURE, "report")
    numbers = count(1)
    with (
        path.open("w", encoding="utf-8", errors="replace") as file,
        tempfile.TemporaryFile("w+", encoding="utf-8", errors="replace") as flagged,
        tempfile.TemporaryFile("w+", encoding="utf-8", errors="replace") as others,
    ):

        def add(result: Judged) -> None:
            entry = template("entry.html")
            if isinstance(result, Problem):
                others.writelines(
                    entry.generate(problem=result, is_skipped=isinstance(result, Skipped))
                )
                return
            document, found = result
            is_shown = found.watermarked or all_text
            (flagged if found.watermarked else others).writelines(
                entry.generate(
                    problem=None,
                    number=next(numbers),
                    document=document,
                    found=found,
                    where=document.whereabouts(found),
                    parts=_parts(document.text, found.spans or ()) if is_shown else None,
                )
            )

        yield add
        flagged.seek(0)
        others.seek(0)
        file.writelines(
            template("detection.html").generate(
                entries=(line for entries in (flagged, others) for line in entries),
                summary=sentences(summary.to_dict()),
                problems=summary.counts["problems"],
                all_text=all_text,
                buried=BURIED,
                fpr=summary.fpr,
                version=__version__,
            )
        )


def _parts(text: str, spans: Iterable[Span]) -> Iterator[tuple[str, int | None]]:
    """Stretches of the text, each with the number of its passage if it is one."""
    done = 0
    for number, span in enumerate(spans, 1):
        yield text[done : span.start], None
        yield text[max(done, span.start) : span.end], number
        done = max(done, span.end)
    yield text[done:], None
