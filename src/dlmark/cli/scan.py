"""Scan a corpus. A scan that is stopped goes on where it was."""

import argparse
import json
from pathlib import Path

from dlmark.cli import options as shared
from dlmark.cli import reading
from dlmark.cli.terminal import complain, progress
from dlmark.core.checks import check_integer
from dlmark.detection.detector import check_fpr, distinct_keys
from dlmark.detection.result import BURIED
from dlmark.documents.summary import sentences


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("input", metavar="INPUT", type=Path, help="a folder or a file")
    add("output", metavar="OUTPUT", type=Path, help="a new folder, or that of the scan to resume")
    shared.add_detection(parser)
    add("--clean", action="store_true", help="also write the corpus without its marked documents")
    add("--locate", action="store_true", help="list the marked passages; no verdict changes")
    add("--json", action="store_true", help="print the summary as JSON")
    reading.add_arguments(parser)
    where = parser.add_mutually_exclusive_group()
    where.add_argument(
        "--workers", metavar="N", type=int, help="local processes (default: one a core)"
    )
    where.add_argument(
        "--ray",
        metavar="ADDRESS",
        nargs="?",
        const="local",
        help="run on Ray Data (default: start it here)",
    )


def run(options: argparse.Namespace) -> int:
    from dlmark.scan.corpus import scan_corpus
    from dlmark.scan.plan import Job

    check_fpr(options.fpr)
    if options.workers is not None:
        check_integer("--workers", options.workers, 1, 4096)
    keys = distinct_keys(shared.load_keys(options))
    job = Job(
        options.output.absolute(),
        keys,
        options.fpr,
        reading.options_of(options),
        options.locate,
        options.clean,
    )
    with progress("scanning") as advance:
        summary = scan_corpus(
            options.input, job, workers=options.workers, ray_address=options.ray, advance=advance
        )

    if options.json:
        print(json.dumps(summary))
    else:
        print(*sentences(summary), *summary.get("caveats", ()), BURIED, sep="\n")
    if skipped := summary["skipped_files"]:
        complain(
            f"skipped {len(skipped):,} file(s) that are secret or hold no text, such as "
            f"{skipped[0]}"
        )
    if summary["problems"]:
        complain(
            f"{summary['problems']:,} row(s) or file(s) could not be read; see problems/ and "
            f"summary.json in {options.output}"
        )
    if not_copied := summary.get("not_copied"):
        complain(f"{not_copied:,} unflagged row(s) or file(s) were not copied; problems/ says why")
    return reading.status(options, summary, keys)
