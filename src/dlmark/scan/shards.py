"""Scanning one shard. Its files are moved into place when whole, and its tally last of all."""

import json
import os
import tempfile
from collections.abc import Iterator
from dataclasses import asdict
from functools import partial
from itertools import islice, tee
from pathlib import Path
from typing import Any

import pyarrow

from dlmark.detection.detector import detect, judge
from dlmark.documents import Problem, to_documents
from dlmark.documents.base import Binary, Item, Skipped
from dlmark.documents.judging import Judged, Rule, judge_documents
from dlmark.documents.summary import Summary
from dlmark.errors import InputError, first_line
from dlmark.scan.clean import Copy, holds_secret
from dlmark.scan.plan import Job, Shard
from dlmark.scan.rows import items_of

_FIELDS = (
    "watermarked",
    "p_value",
    "log10_p",
    "tokens",
    "scored",
    "too_short",
    "key_id",
    "tag",
    "partial",
    "confirmed",
    "verdict",
)
_IF_SET = ("caveat", "compromised_since", "keys_not_tried", "tag_note")


def tally_path(job: Job, shard: Shard) -> Path:
    return job.output / ".state" / "done" / shard.output_name(".json")


def partial_folder(job: Job) -> Path:
    return job.output / ".state" / "partial"


def scan_shard(job: Job, shard: Shard) -> None:
    summary, bands, skipped = Summary(job.fpr), [], []
    with tempfile.TemporaryDirectory(dir=partial_folder(job)) as folder:
        results, problems, clean = (Path(folder, name) for name in ("results", "problems", "clean"))
        copy = Copy(shard, job.reading, clean)
        with results.open("w") as result_lines, problems.open("w") as problem_lines:

            def report(problem: Problem, count: str = "problems") -> None:
                summary.counts[count] += 1
                problem_lines.write(json.dumps(problem.to_dict()) + "\n")

            for item, outcomes in _judged(job, shard):
                stays = job.clean and not isinstance(item, Problem)
                for judged in outcomes:
                    if isinstance(item, Skipped | Binary):
                        skipped.append(item.source)
                    elif isinstance(judged, Skipped):
                        summary.add(judged)
                    elif isinstance(judged, Problem):
                        report(judged)
                        stays = False
                    else:
                        if own := summary.add(judged):
                            bands.append(own)
                        result_lines.write(json.dumps(_record(judged, job.locate)) + "\n")
                        stays &= not judged[1].watermarked
                if stays and (objection := _objection(item, outcomes)):
                    report(Problem(item.source, objection), "not_copied")
                    stays = False
                copy.add(item, stays)
            try:
                suffix = copy.finish()
            except (InputError, pyarrow.ArrowException, OSError) as error:
                if getattr(error, "errno", None):  # the system's fault, so a rerun may do
                    raise
                suffix = None
                report(Problem(shard.name, f"its clean copy cannot be made: {first_line(error)}"))
        if summary.counts["documents"] or not skipped:
            _publish(results, job.output / "results" / shard.output_name(".jsonl"))
        if summary.counts["problems"] or summary.counts["not_copied"]:
            _publish(problems, job.output / "problems" / shard.output_name(".jsonl"))
        if suffix is not None:
            _publish(clean, job.output / "clean" / shard.clean_name(suffix))
        tally = Path(folder, "tally")
        tally.write_text(json.dumps({**summary.tally(bands), "skipped": skipped}))
        _publish(tally, tally_path(job, shard))


def _objection(item: Item, outcomes: list[Judged]) -> str | None:
    """To copying a row or file in which nothing was found."""
    if holds_secret(item):
        return "it holds a secret, so it was not copied"
    if gaps := [gap for one in outcomes if not isinstance(one, Problem) for gap in one[0].gaps]:
        return f"it was not copied, because this was not read: {', '.join(gaps)}"
    return None


def _judged(job: Job, shard: Shard) -> Iterator[tuple[Item, list[Judged]]]:
    rule: Rule = partial(detect, locate=job.locate) if job.is_early else judge
    field, id_field = job.reading.field, job.reading.id_field
    items, again = tee(
        (item, to_documents(item, field, id_field)) for item in items_of(shard, job.reading)
    )
    documents = (one for _, own in again for one in own)
    results = judge_documents(documents, job.keys, fpr=job.fpr, rule=rule)
    return ((item, list(islice(results, len(own)))) for item, own in items)


def _record(judged: Judged, with_spans: bool) -> dict[str, Any]:
    assert not isinstance(judged, Problem)
    document, found = judged
    return {
        "id": document.id,
        "source": document.source,
        **{name: getattr(found, name) for name in _FIELDS},
        **{name: value for name in _IF_SET if (value := getattr(found, name))},
        **({} if document.field is None else {"field": document.field}),
        **document.caveats,
        **document.whereabouts(found),
        **({"spans": list(map(asdict, found.spans or ()))} if with_spans else {}),
    }


def _publish(partial: Path, final: Path) -> None:
    with partial.open("rb+") as file:
        os.fsync(file.fileno())
    final.parent.mkdir(parents=True, exist_ok=True)
    partial.replace(final)
