"""Running functions in processes of their own, under limits on time and memory.

They are plain subprocesses: `multiprocessing` would run the main script of a library's user again
in each, and its pools can neither be nested nor survive the death of a worker.
"""

import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
import traceback
import weakref
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any, Self, TypeVar

from dlmark.errors import DlmarkError, TooLargeError, first_line

T = TypeVar("T")
_Process = subprocess.Popen[bytes]

_ONE_CORE = {"OPENBLAS_NUM_THREADS": "1", "TOKENIZERS_PARALLELISM": "false"}
_NO_RESERVE = {"ARROW_DEFAULT_MEMORY_POOL": "system"}  # its own pool would use up the limit


class LimitError(TooLargeError):
    """Work has run into a limit. The message lacks its subject: "takes more than ..."."""


class WorkerError(DlmarkError):
    """A worker was killed, or cannot start."""


class Workers:
    """Up to `count` processes. Each starts when it is first needed, and is replaced if it dies.

    `start` runs first in each, outside the limits. No worker outlives this process. An error that
    is neither dlmark's nor the system's comes back as a ValueError.
    """

    def __init__(
        self,
        count: int = 1,
        *,
        seconds: float | None = None,
        megabytes: int | None = None,
        start: Callable[[], object] | None = None,
    ) -> None:
        self.seconds, self._megabytes, self._start = seconds, megabytes, start
        self._places, self._threads = threading.Semaphore(count), ThreadPoolExecutor(count)
        self._idle: list[_Process] = []
        self._alive: set[_Process] = set()
        self._kill_all = weakref.finalize(self, _kill_all, self._alive)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Work that is under way ends with a `WorkerError`."""
        self._threads.shutdown(wait=False, cancel_futures=True)
        self._kill_all()

    def submit(self, function: Callable[..., T], *arguments: Any) -> Future[T]:
        return self._threads.submit(self.run, function, *arguments)

    def run(self, function: Callable[..., T], *arguments: Any) -> T:
        with self._places:
            process = self._take()
            try:
                result: T = _ask(process, function, arguments, self.seconds)
            except MemoryError:
                raise self._failure(None) from None
            except _Silence:
                raise self._failure(_kill(process)) from None
            except BaseException as error:
                if not isinstance(error, Exception):  # its answer would pass for that of the next
                    _kill(process)
                raise
            finally:
                self._idle.append(process)
        return result

    def _take(self) -> _Process:
        with suppress(IndexError):
            while (process := self._idle.pop()).poll() is not None:
                self._alive.discard(process)
                _kill(process)
            return process
        path = {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
        process = subprocess.Popen(
            [sys.executable, "-P", "-c", f"from {__name__} import _serve; _serve()"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,  # libraries log every repair, and may quote text
            env={**os.environ, **path, **_ONE_CORE, **(_NO_RESERVE if self._megabytes else {})},
        )
        self._alive.add(process)
        try:
            if not self._kill_all.alive:
                raise WorkerError("it is no longer needed")
            _ask(process, _prepare, (self._start, self._megabytes), None)
        except BaseException as error:
            self._alive.discard(process)
            _kill(process)
            if isinstance(error, Exception):
                raise WorkerError(f"a worker cannot start: {first_line(error)}") from error
            raise
        return process

    def _failure(self, status: int | None) -> DlmarkError:
        if hasattr(signal, "SIGALRM") and status == -signal.SIGALRM:
            return LimitError(f"takes more than the limit of {self.seconds:g} seconds")
        if self._megabytes and self._kill_all.alive:  # native code aborts when it gets no memory
            return LimitError(f"takes more than the limit of {self._megabytes:,} MB of memory")
        return WorkerError("a worker was killed, or ran out of memory")


class _Silence(Exception):
    """The process has ended without an answer."""


def _ask(
    process: _Process, function: Callable[..., Any], arguments: Any, seconds: float | None
) -> Any:
    assert process.stdin and process.stdout  # noqa: PT018
    job = pickle.dumps((function, arguments, seconds))
    try:
        pickle.dump(job, process.stdin)  # wrapped, so that one it cannot load spoils no other
        process.stdin.flush()
        answer = pickle.load(process.stdout)
    except (EOFError, OSError, ValueError, pickle.UnpicklingError):
        raise _Silence("it has ended") from None
    if isinstance(outcome := pickle.loads(answer), Exception):
        raise outcome
    return outcome


def _kill(process: _Process) -> int:
    """Gives the status, which is the process's own if it had ended before."""
    with suppress(OSError), process:  # which closes its pipes
        process.kill()
    return process.wait()


def _kill_all(processes: set[_Process]) -> None:
    for process in list(processes):
        _kill(process)


# The rest runs in the worker.


def _prepare(start: Callable[[], object] | None, megabytes: int | None) -> None:
    if start:
        start()
    with suppress(ImportError, ValueError):  # no such limits here, or lower ones already
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a dump would put the text on disk
        if megabytes:
            resource.setrlimit(resource.RLIMIT_DATA, (megabytes * 2**20,) * 2)


def _serve() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    jobs: queue.SimpleQueue[bytes] = queue.SimpleQueue()

    def listen() -> None:
        try:
            while True:
                jobs.put(pickle.load(sys.stdin.buffer))
        finally:  # the parent has gone, so not even the work under way may go on
            os._exit(1)

    threading.Thread(target=listen, daemon=True).start()
    while True:
        pickle.dump(_outcome(jobs.get()), answers)
        answers.flush()


def _outcome(job: bytes) -> bytes:
    try:
        function, arguments, seconds = pickle.loads(job)  # which imports what the work needs
        _set_alarm(seconds or 0)
        return pickle.dumps(function(*arguments))
    except MemoryError:
        return pickle.dumps(MemoryError())
    except (DlmarkError, OSError) as error:
        return pickle.dumps(error)
    except BaseException as error:  # Rust's panics too; a library's own may not pickle
        plain = ValueError(first_line(error))
        plain.add_note("".join(["In the worker:\n", *traceback.format_tb(error.__traceback__)]))
        return pickle.dumps(plain)
    finally:
        _set_alarm(0)


def _set_alarm(seconds: float) -> None:
    """The signal has no handler, so it ends the process even in the midst of native code."""
    if hasattr(signal, "setitimer"):
        signal.setitimer(signal.ITIMER_REAL, seconds)
