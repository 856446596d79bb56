"""The one way to run confined work."""

import os
import subprocess
import sys
import time
from contextlib import suppress

import psutil
import pytest
from serving import wait_until

from dlmark.core.processes import LimitError, WorkerError, Workers


def test_a_worker_is_kept_through_errors_and_replaced_after_a_limit():
    with Workers(seconds=0.2, megabytes=512) as workers:
        first = workers.run(os.getpid)
        assert workers.run(os.write, 1, b"not an answer") == 13
        with pytest.raises(ValueError, match="division by zero"):
            workers.run(eval, "1 / 0")
        with pytest.raises(LimitError, match="512 MB"):
            workers.run(bytearray, 2**30)
        assert workers.run(os.getpid) == first
        with pytest.raises(LimitError, match=r"0\.2 seconds"):
            workers.run(time.sleep, 60)
        assert workers.run(os.getpid) != first


def test_a_death_a_failed_start_and_a_close_are_named():
    with Workers() as workers:
        with pytest.raises(WorkerError, match="was killed"):
            workers.run(os._exit, 3)
        workers.run(os.getpid)
        under_way = workers.submit(time.sleep, 60)
        wait_until(under_way.running)
    assert isinstance(under_way.exception(30), WorkerError)
    with Workers(start=sys.exit) as workers, pytest.raises(WorkerError, match="cannot start"):
        workers.run(os.getpid)


def test_a_busy_worker_does_not_outlive_a_killed_parent():
    program = """import os, time
from dlmark.core.processes import Workers
workers = Workers()
worker = workers.run(os.getpid)
workers.submit(time.sleep, 120)
print(worker, flush=True)"""
    with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE) as parent:
        worker = psutil.Process(int(parent.stdout.readline()))
        parent.kill()
    with suppress(psutil.NoSuchProcess):
        wait_until(lambda: worker.status() == psutil.STATUS_ZOMBIE)
