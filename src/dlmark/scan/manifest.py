"""What ties an output folder to one scan."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

from dlmark.core.files import write_whole
from dlmark.documents.base import TEXT
from dlmark.errors import InputError
from dlmark.scan.plan import Job, Shard
from dlmark.scan.shards import tally_path


class Manifest:
    def __init__(self, output: Path) -> None:
        self._output, self._path = output, output / ".state" / "manifest.json"
        self._earlier = json.loads(self._path.read_bytes()) if self._path.exists() else None

    @property
    def is_early(self) -> bool:
        return self._earlier is not None and "rule" not in self._earlier["settings"]

    @property
    def parts(self) -> dict[str, int]:
        files = self._earlier["files"] if self._earlier else {}
        return {name: stamp[2] for name, stamp in files.items()}

    def claim(self, job: Job, shards: list[Shard]) -> None:
        """Write it, or check that the one there is of the same scan."""
        settings: dict[str, Any] = {
            "keys": [[key.id, key.scheme] for key in job.keys],
            **({} if job.is_early else {"rule": "standard"}),
            "set of untried keys": [key.id for key in job.keys if key.fault] or None,
            "set of compromised keys": [
                [key.id, key.compromised_since] for key in job.keys if key.compromised_since
            ]
            or None,
            **{name: getattr(job, name) for name in ("fpr", "locate", "clean")},
            **asdict(job.reading),
            "field": job.reading.field or TEXT,
        }
        # Earlier releases could not tell the usual field from one that was chosen.
        if not self._earlier or "choice of field" in self._earlier["settings"]:
            settings["choice of field"] = job.reading.field is not None
        files = {
            shard.name: [(status := shard.path.stat()).st_size, status.st_mtime_ns, shard.parts]
            for shard in shards
        }
        if self._earlier:
            changes = [
                f"another {name.replace('_', ' ')}"
                for name, value in settings.items()
                if self._earlier["settings"].get(name) != value
            ]
            changes += [
                f"another version of {name}"
                for name, stamp in self._earlier["files"].items()
                if files.get(name) != stamp
            ]
            if changes:
                raise InputError(
                    f"{self._output} holds a scan with {changes[0]}; choose a new output folder"
                )
            for shard in shards:
                copy = self._output / "clean" / shard.output_name()
                tally = tally_path(job, shard)
                if shard.name not in self._earlier["files"] and (copy.exists() or tally.exists()):
                    raise InputError(
                        f"the new {shard.name} would overwrite the output of another; rename it"
                    )
        write_whole(self._path, json.dumps({"settings": settings, "files": files}))
