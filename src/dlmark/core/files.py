"""Writing files so that a failure, a kill or a second writer spoils nothing."""

import os
import stat
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from dlmark.errors import KeyFileError, first_line

if sys.platform != "win32":
    import fcntl

_UNFINISHED = ".dlmark-unfinished"  # in plain sight, since such a file holds a secret
_MOST_REOPENINGS = 8


def write_private(path: Path, content: bytes, *, exist_ok: bool = False) -> None:
    """Create the file, whole and with mode 600. What is there already, even a link, stays."""
    try:
        with _turn(path.parent):
            if os.path.lexists(path):
                raise FileExistsError
            _create(path, content)
    except FileExistsError:
        if not exist_ok:
            raise KeyFileError(f"{path} exists already, and a key is never overwritten") from None
    except OSError as error:
        raise KeyFileError(f"cannot write {path}: {first_line(error)}") from None


@contextmanager
def replacing(path: Path, *, is_new_secret: bool = False) -> Iterator[Callable[[bytes], None]]:
    """Read a secret file within this, and call what it gives to swap the file in one step.

    Other writers wait. The file's owner and mode stay, and so does a link to it. But a new secret
    is private if the old one was open to all.
    """
    try:
        with _turn(Path(os.path.realpath(path)).parent):
            yield partial(_replace, path, is_new_secret)
    except OSError as error:
        raise KeyFileError(f"cannot change {path}: {first_line(error)}") from None


def write_whole(path: Path, content: str | bytes) -> None:
    """The file appears complete or not at all."""
    path.parent.mkdir(parents=True, exist_ok=True)
    unfinished = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        with unfinished.open("wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)


@contextmanager
def _turn(folder: Path) -> Iterator[None]:
    """One writer of secrets at a time in a folder. It first clears what a killed one has left."""
    with locked(folder):
        for left in folder.glob(f"*{_UNFINISHED}"):
            with suppress(OSError):
                left.unlink()
        yield


def lock(descriptor: int) -> None:
    """Until it is closed. Windows has no such locks, nor has every file system."""
    if sys.platform != "win32":
        with suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_EX)


def open_locked(path: Path, flags: int) -> int:
    """The file that has this name once the lock is had. If it is missing, it is made private."""
    for _ in range(_MOST_REOPENINGS):
        lock(descriptor := os.open(path, flags | os.O_CREAT, 0o600))
        with suppress(OSError):
            if os.path.samestat(os.fstat(descriptor), path.stat()):
                return descriptor
        os.close(descriptor)
    return os.open(path, flags | os.O_CREAT, 0o600)  # some file systems have no stable inodes


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    if sys.platform == "win32":
        from filelock import FileLock

        with FileLock(folder / ".dlmark.lock"):
            yield
        return
    # The folder itself is locked: a lock file would stay, and belong to whoever came first.
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        lock(descriptor)
        yield
        with suppress(OSError):  # so that a power cut does not undo what was reported as done
            os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _create(path: Path, content: bytes) -> None:
    if not _write_unnamed(path, content):
        with _unfinished(path) as unfinished:
            _write_named(unfinished, content)
            unfinished.rename(path)


def _replace(path: Path, is_new_secret: bool, content: bytes) -> None:
    target = path.resolve()
    if not stat.S_ISREG((status := target.stat()).st_mode):
        raise KeyFileError(f"cannot change {path}: it is not a plain file")
    is_exposed = is_new_secret and status.st_mode & stat.S_IRWXO
    with _unfinished(target) as unfinished:
        if not _write_unnamed(unfinished, content):
            _write_named(unfinished, content)
        if hasattr(os, "chown"):  # or a service could not read what root has changed
            os.chown(unfinished, status.st_uid, status.st_gid)
        unfinished.chmod(0o600 if is_exposed else stat.S_IMODE(status.st_mode))
        unfinished.replace(target)


@contextmanager
def _unfinished(path: Path) -> Iterator[Path]:
    unfinished = path.with_name(path.name + _UNFINISHED)
    try:
        yield unfinished
    finally:
        unfinished.unlink(missing_ok=True)


def _write_unnamed(path: Path, content: bytes) -> bool:
    """Linux can give a file its name once it is whole, so that a kill leaves nothing."""
    try:
        descriptor = os.open(path.parent, getattr(os, "O_TMPFILE", 0) | os.O_WRONLY, 0o600)
    except OSError:
        return False
    with _filled(descriptor, content):
        try:  # Python follows the link only if it is given a descriptor, here an unused one
            os.link(f"/proc/self/fd/{descriptor}", path, src_dir_fd=descriptor)
        except FileExistsError:
            raise
        except OSError:
            return False
    return True


def _write_named(path: Path, content: bytes) -> None:
    with _filled(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), content):
        pass


@contextmanager
def _filled(descriptor: int, content: bytes) -> Iterator[None]:
    with os.fdopen(descriptor, "wb") as file:
        file.write(content)
        file.flush()
        os.fsync(descriptor)
        yield
