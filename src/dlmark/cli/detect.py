"""Look for the watermark in files."""

import argparse
import json
import sys
import textwrap
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from dlmark.cli import options as shared
from dlmark.cli import reading
from dlmark.cli.terminal import complain, one_line, printable
from dlmark.detection.detector import check_fpr
from dlmark.detection.result import BURIED, Detection, Span, format_p
from dlmark.documents import Document, Options, Problem, documents_of
from dlmark.documents.base import Skipped
from dlmark.documents.columns import listed
from dlmark.documents.export import csv_export
from dlmark.documents.judging import Judged, judge_documents
from dlmark.documents.summary import Summary, sentences
from dlmark.errors import InputError

_MOST_SHOWN = 1200  # characters of a passage


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("files", metavar="FILE", nargs="+", help="a file or a folder; - is standard input")
    shared.add_detection(parser)
    add("--json", action="store_true", help="print JSON Lines")
    add("--locate", action="store_true", help="show the marked passages; no verdict changes")
    add("--csv", metavar="FILE", type=Path, help="also write the results for a spreadsheet")
    add("--html", metavar="FILE", type=Path, help="write a report; implies --locate")
    add("--all-text", action="store_true", help="put unflagged text into the report too")
    reading.add_arguments(parser)


def run(options: argparse.Namespace) -> int:
    check_fpr(options.fpr)
    how = reading.options_of(options)
    if options.all_text and not options.html:
        raise InputError("--all-text is for the report; give --html too")
    if options.csv and options.html and options.csv.resolve() == options.html.resolve():
        raise InputError("--csv and --html name the same file")
    named = shared.named_keys(options)
    keys, key_files = list(named.values()), {key.id: name for name, key in named.items()}
    summary = Summary(options.fpr)

    with ExitStack() as files:
        outputs: list[Callable[[Judged], object]] = [summary.add]
        if options.csv:
            outputs.append(files.enter_context(csv_export(options.csv)))
        if options.html:
            from dlmark.documents.report import html_report

            outputs.append(
                files.enter_context(html_report(options.html, summary, options.all_text))
            )
        for result in judge_documents(_documents(options, how), keys, fpr=options.fpr):
            _print(result, options, key_files, is_first_negative=not summary.negatives)
            for output in outputs:
                output(result)

    counts = summary.to_dict()
    # Not on standard output, which has a line for each result.
    if counts["documents"] > 1 or "left_out" in counts:
        for sentence in sentences(counts):
            complain(sentence)
        if counts["problems"]:
            complain(f"{counts['problems']:,} file(s) or row(s) were not read.")
    return reading.status(options, counts, keys)


def _documents(options: argparse.Namespace, how: Options) -> Iterator[Document | Problem]:
    outputs = [path for path in (options.csv, options.html) if path]
    for path in options.files:
        yield from documents_of(path, how, leave_out=outputs)


def _print(
    result: Judged, options: argparse.Namespace, key_files: dict[str, str], is_first_negative: bool
) -> None:
    if isinstance(result, Problem):
        complain(f"{'skipped' if isinstance(result, Skipped) else 'cannot read'} {result}")
        return
    document, found = result
    shown = found if options.locate or options.html else replace(found, spans=None)
    where = document.whereabouts(found)
    if options.json:
        record = {
            "id": document.id,
            **shown.to_dict(),
            "caveat": found.caveat,
            "key": key_files.get(found.key_id or ""),
            "source": document.source,
            **({} if document.row is None else {"row": document.row}),
            **({} if document.field is None else {"field": document.field}),
            **document.caveats,
            **where,
        }
        print(json.dumps(record))
    else:
        limit = BURIED if is_first_negative and found.is_negative else None
        _describe(document, shown, where, key_files if len(key_files) > 1 else {}, limit)


def _seal(found: Detection | Span) -> str:
    if isinstance(found, Span) and found.compromised_since:
        return "under a compromised key"
    return "confirmed" if found.confirmed else "not confirmed"


def _describe(
    document: Document,
    found: Detection,
    where: dict[str, Any],
    key_files: dict[str, str],
    limit: str | None,
) -> None:
    def details(one: Detection | Span) -> str:
        parts = [f"p = {format_p(one.log10_p)}"]
        parts += [f"key {key_files[one.key_id]}"] if one.key_id in key_files else []
        parts += [f"tag {one.tag}"] if one.tag is not None else []
        return ", ".join(parts)

    facts = f"{details(found)}, {found.tokens} tokens"
    if found.z is not None:
        facts += f", z = {found.z:.2f}"
    elif found.mean_score is not None:
        facts += f", mean score {found.mean_score:.3f}"
    remarks = [f"{document.title}: {found.verdict} ({facts})"]
    if "cells" in where:
        remarks.append(listed(where["cells"]))
    if "places" in where:
        remarks.append(f"found in {', '.join(where['places'])}")
    if found.only_compromised:  # otherwise the caveat says it
        remarks.append(_seal(found))
    if found.partial:
        remarks.append("only a part is marked" + ("" if found.spans else ", which --locate shows"))
    if document.unread:
        remarks.append(f"not read: {', '.join(document.unread)}")
    if document.skipped:
        remarks.append(f"skipped: {', '.join(document.skipped)}")
    if document.guessed_encoding:
        remarks.append(f"read as {document.guessed_encoding}, a guess that --encoding overrides")
    if found.keys_not_tried:
        remarks.append(f"keys not tried: {', '.join(found.keys_not_tried)}")
    notes = " ".join(filter(None, [found.caveat, found.tag_note, limit]))
    print(one_line(". ".join(filter(None, ["; ".join(remarks), notes]))))
    for span in found.spans or ():
        print(one_line(f"  characters {span.start}-{span.end}: {details(span)}, {_seal(span)}"))
        passage = document.text[span.start : span.end]
        if len(passage) > _MOST_SHOWN:
            passage = f"{passage[: _MOST_SHOWN // 2]} [...] {passage[-_MOST_SHOWN // 2 :]}"
        print(
            textwrap.fill(printable(passage), 96, initial_indent="  | ", subsequent_indent="  | ")
        )
    sys.stdout.flush()
