"""Writing files safely."""

import os
import stat
from pathlib import Path

from dlmark.errors import KeyFileError, first_line


def write_private(path: Path, content: bytes) -> None:
    """Create the file with mode 600. Fails if anything, even a link, is there already."""
    try:
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    except FileExistsError:
        raise KeyFileError(f"{path} exists already, and a key is never overwritten") from None
    except OSError as error:
        raise KeyFileError(f"cannot write {path}: {first_line(error)}") from None
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(descriptor)
    except OSError as error:
        path.unlink()  # half a key would block the next try
        raise KeyFileError(f"cannot write {path}: {first_line(error)}") from None


def replace_private(path: Path, content: bytes) -> None:
    """Swap a secret file in one step. Its mode and owner stay, and so does a link to it."""
    target = path.resolve()
    if not stat.S_ISREG((status := target.stat()).st_mode):
        raise KeyFileError(f"cannot change {path}: it is not a plain file")
    partial = target.with_name(f".{target.name}.{os.getpid()}")
    write_private(partial, content)
    try:
        if hasattr(os, "chown"):  # or a service could not read what root has changed
            os.chown(partial, status.st_uid, status.st_gid)
        partial.chmod(stat.S_IMODE(status.st_mode))
        partial.replace(target)
    except OSError as error:
        partial.unlink()
        raise KeyFileError(f"cannot change {path}: {first_line(error)}") from None


def write_whole(path: Path, text: str) -> None:
    """The file appears complete or not at all."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}")
    partial.write_text(text, encoding="utf-8")
    partial.replace(path)
