"""Look for the watermark in files."""

import argparse
import json
import sys
import textwrap
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from dlmark.cli import options as shared
from dlmark.cli.terminal import complain, one_line, printable
from dlmark.detection.detector import check_fpr
from dlmark.detection.result import Detection, format_p
from dlmark.documents import FORMATS, Document, Problem, read_documents
from dlmark.documents.judging import Judged, judge_documents

_MOST_SHOWN = 1200  # characters of a passage


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("files", metavar="FILE", nargs="+", help="a file or a folder; - is standard input")
    shared.add_detection(parser)
    add("--json", action="store_true", help="print JSON Lines")
    add("--locate", action="store_true", help="also find marked passages inside each text")
    add("--html", metavar="FILE", type=Path, help="write a report; implies --locate")
    add("--field", default="text", help="the column to read (default: %(default)s)")
    add("--format", choices=FORMATS, help="default: by the file's suffix")


def run(options: argparse.Namespace) -> int:
    check_fpr(options.fpr)
    keys = shared.load_keys(options)
    key_files = {key.id: path for key, path in zip(keys, options.key, strict=True)}
    documents = chain.from_iterable(
        read_documents(path, field=options.field, format=options.format) for path in options.files
    )
    failed = False

    def results() -> Iterator[Judged]:
        nonlocal failed
        locate = options.locate or options.html is not None
        for result in judge_documents(documents, keys, fpr=options.fpr, locate=locate):
            if isinstance(result, Problem):
                failed = True
                complain(f"cannot read {result}")
            elif options.json:
                document, found = result
                named = {"key": key_files.get(found.key_id or ""), "source": document.source}
                print(json.dumps({"id": document.id, **found.to_dict(), **named}))
            else:
                _describe(*result, key_files if len(key_files) > 1 else {})
            yield result

    if options.html:
        from dlmark.documents.report import write_report

        write_report(options.html, results(), options.fpr)
    else:
        for _ in results():
            pass
    return int(failed)


def _describe(document: Document, found: Detection, key_files: dict[str, str]) -> None:
    def details(log10_p: float, key_id: str | None, tag: int | None) -> str:
        parts = [f"p = {format_p(log10_p)}"]
        parts += [f"key {key_files[key_id]}"] if key_id in key_files else []
        parts += [f"tag {tag}"] if tag is not None else []
        return ", ".join(parts)

    facts = f"{details(found.log10_p, found.key_id, found.tag)}, {found.tokens} tokens"
    if found.z is not None:
        facts += f", z = {found.z:.2f}"
    elif found.mean_score is not None:
        facts += f", mean score {found.mean_score:.3f}"
    print(one_line(f"{document.title}: {found.verdict} ({facts})"))
    for span in found.spans or ():
        print(
            one_line(
                f"  characters {span.start}-{span.end}: "
                f"{details(span.log10_p, span.key_id, span.tag)}"
            )
        )
        passage = document.text[span.start : span.end]
        if len(passage) > _MOST_SHOWN:
            passage = f"{passage[: _MOST_SHOWN // 2]} [...] {passage[-_MOST_SHOWN // 2 :]}"
        print(
            textwrap.fill(printable(passage), 96, initial_indent="  | ", subsequent_indent="  | ")
        )
    sys.stdout.flush()
