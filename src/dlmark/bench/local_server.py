"""`dlmark serve` in a process of its own, on a free loopback port."""

import re
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from time import sleep

from dlmark.errors import DlmarkError


@dataclass(frozen=True)
class Server:
    url: str
    token: str  # the operator's
    clients_token: str
    log: Path
    process: subprocess.Popen[bytes]


@contextmanager
def local_server(key_file: Path, *options: str) -> Iterator[Server]:
    log = key_file.with_suffix(".log")
    command = [
        sys.executable,
        "-m",
        "dlmark",
        "serve",
        "--key",
        str(key_file),
        "--port",
        "0",
        *options,
    ]
    with (
        log.open("w") as output,
        subprocess.Popen(command, stdout=output, stderr=output) as process,
    ):
        try:
            while not (address := re.search(r"listening on (\S+)\n", log.read_text())):
                if process.poll() is not None:
                    raise DlmarkError(f"the server did not start: {log.read_text().strip()[-200:]}")
                sleep(0.1)
            tokens = re.findall(r"(?m)^[^#\s]\S+", Path(f"{key_file}.tokens").read_text())
            yield Server(address[1], tokens[0], tokens[-1], log, process)
        finally:
            process.terminate()
