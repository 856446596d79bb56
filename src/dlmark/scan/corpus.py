"""A whole scan, and its summary."""

import json
import shutil
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from dlmark.core.files import write_whole
from dlmark.documents.base import safe
from dlmark.documents.summary import Summary
from dlmark.errors import InputError
from dlmark.scan import runners
from dlmark.scan.manifest import Manifest
from dlmark.scan.plan import SHARD_BYTES, Cut, Job, Shard, plan
from dlmark.scan.rows import count_lines
from dlmark.scan.shards import partial_folder, scan_shard, tally_path


def scan_corpus(
    corpus: Path,
    job: Job,
    *,
    workers: int | None = None,
    ray_address: str | None = None,
    shard_bytes: int = SHARD_BYTES,
    advance: Callable[[float], None] = lambda _share: None,
) -> dict[str, Any]:
    """Scan what is not done yet, and return the summary of the whole."""
    output, state = job.output, job.output / ".state"
    corpus.stat()
    for key in job.keys:
        if job.clean and key.fault:
            raise InputError(
                f"--clean needs every key, and key {key.id} cannot be tried: {key.fault}"
            )
    manifest = Manifest(output)
    job = replace(job, is_early=manifest.is_early)
    shards, unlisted, skipped = plan(corpus, job, shard_bytes, manifest.parts)
    folders = {shard.path.parent for shard in shards}  # links may lead anywhere
    if output.resolve().is_relative_to(corpus.resolve()) or (
        state.exists() and any(path.resolve().is_relative_to(output.resolve()) for path in folders)
    ):
        raise InputError("the output folder must lie outside the input")
    if not shards:
        raise InputError(f"{corpus} holds no files to scan")
    if output.exists() and not state.exists() and any(output.iterdir()):
        raise InputError(f"{output} is not empty and holds no scan; choose a new output folder")
    state.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(state / "lock").acquire(timeout=0)
    except Timeout:
        raise InputError(f"another scan is writing to {output}") from None

    with lock:
        Manifest(output).claim(job, shards)  # read again, now that no other scan can write it
        (output / "summary.json").unlink(missing_ok=True)  # it stands for a finished scan
        shutil.rmtree(partial_folder(job), ignore_errors=True)
        partial_folder(job).mkdir(exist_ok=True)
        if waiting := [shard for shard in shards if not tally_path(job, shard).exists()]:
            runner = (
                runners.on_ray(job, ray_address) if ray_address else runners.on_cores(job, workers)
            )
            with runner as run:
                running = run(scan_shard, _with_line_numbers(waiting, shards, run))
                for done, _ in enumerate(running, len(shards) - len(waiting) + 1):
                    advance(done / len(shards))

        total = Summary(job.fpr)
        total.counts["problems"] = len(unlisted)
        for shard in shards:
            tally = json.loads(tally_path(job, shard).read_bytes())
            skipped += tally.get("skipped", ())
            total.add_tally(tally)
        summary = {
            **total.to_dict(),
            "key_ids": [key.id for key in job.keys],
            "unlisted": [problem.to_dict() for problem in unlisted],
            "skipped_files": list(map(safe, skipped)),
        }
        write_whole(output / "summary.json", json.dumps(summary, indent=2) + "\n")
    return summary


def _with_line_numbers(waiting: list[Shard], shards: list[Shard], run: runners.Run) -> list[Shard]:
    """A part starts in the middle of its file, so the lines of the parts before it are counted."""
    last = {shard.name: shard.part for shard in waiting if shard.cut is Cut.BYTES}
    earlier = [shard for shard in shards if shard.part < last.get(shard.name, 0)]
    counts = dict(run(_count_lines, earlier))
    lines: Counter[str] = Counter()
    before = {}
    for index, shard in enumerate(earlier):
        lines[shard.name] += counts[index]
        before[shard.name, shard.part + 1] = lines[shard.name]
    return [
        replace(shard, lines_before=before.get((shard.name, shard.part), 0)) for shard in waiting
    ]


def _count_lines(_job: Job, shard: Shard) -> int:
    return count_lines(shard)
