"""Running a task on many shards, on local cores or on Ray."""

import logging
import os
from collections.abc import Callable, Iterator
from concurrent.futures import as_completed
from contextlib import contextmanager
from functools import partial
from typing import Any

from dlmark.core.extras import require_extras
from dlmark.core.processes import WorkerError, Workers
from dlmark.errors import DlmarkError, first_line
from dlmark.scan.plan import Job, Shard

Task = Callable[[Job, Shard], int | None]
# Yields the index of each shard as it is finished, with the number that the task gave, or 0.
Run = Callable[[Task, list[Shard]], Iterator[tuple[int, int]]]

_job: Job


def _start(job: Job) -> None:
    global _job
    _job = job


def _do(task: Task, shard: Shard) -> int:
    return task(_job, shard) or 0


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def on_cores(job: Job, workers: int | None) -> Iterator[Run]:
    with Workers(workers or usable_cores(), start=partial(_start, job)) as pool:

        def run(task: Task, shards: list[Shard]) -> Iterator[tuple[int, int]]:
            futures = {pool.submit(_do, task, shard): index for index, shard in enumerate(shards)}
            return ((futures[future], future.result()) for future in as_completed(futures))

        try:
            yield run
        except WorkerError as error:
            raise DlmarkError(f"{error}; run the same command again to go on") from None


@contextmanager
def on_ray(job: Job, address: str) -> Iterator[Run]:
    """`address` is a cluster's, or "local" to start one. Every node must see the same files."""
    require_extras("ray")
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    import ray
    import ray.data

    def run(task: Task, shards: list[Shard]) -> Iterator[tuple[int, int]]:
        if not shards:
            return
        work = ray.put((job, shards))  # once for each node, and not in every task's description

        def do(row: dict[str, Any]) -> dict[str, Any]:
            os.environ["TOKENIZERS_PARALLELISM"] = "false"
            own_job, all_shards = ray.get(work)
            return {**row, "result": task(own_job, all_shards[row["id"]]) or 0}

        indices = ray.data.range(len(shards), override_num_blocks=len(shards))
        yield from ((int(row["id"]), int(row["result"])) for row in indices.map(do).iter_rows())

    local: dict[str, Any] = (
        {"include_dashboard": False, "_node_ip_address": "127.0.0.1"} if address == "local" else {}
    )
    try:
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **local)
    except (ConnectionError, ValueError) as error:
        raise DlmarkError(f"cannot reach Ray at {address}: {first_line(error)}") from None
    try:
        ray.data.DataContext.get_current().enable_progress_bars = False
        yield run
    except ray.exceptions.RayError as error:
        cause = first_line(getattr(error, "cause", None) or error)
        raise DlmarkError(
            f"Ray could not finish: {cause}; run the same command again to go on"
        ) from None
    finally:
        ray.shutdown()
