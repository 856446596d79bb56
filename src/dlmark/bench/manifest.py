"""What it takes to repeat a run: for each preset its command, versions, revisions and data."""

import json
import platform
from dataclasses import asdict, dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

from filelock import FileLock

from dlmark import __version__
from dlmark.bench.context import Bench
from dlmark.bench.data import PARTS
from dlmark.core.files import write_whole
from dlmark.errors import InputError

FORMAT, VERSION = "dlmark-bench", 1
_PACKAGES = ("torch", "transformers", "tokenizers", "numpy", "scipy")


@dataclass(frozen=True)
class Recipe:
    arguments: list[str]  # the options of `dlmark bench`
    versions: dict[str, str]
    revisions: dict[str, str]  # of the models that came from the hub
    data: dict[str, str]  # the checksum of each part that was read
    sampling: dict[str, Any]  # with the model's defaults, for the reader
    ours: str = "pair"  # as it was in every run that did not record it

    def check_data(self, bench: Bench) -> None:
        for part in PARTS:
            if part in self.data and bench.data.checksum(part) != self.data[part]:
                raise InputError(f"the data ({part}) is not that of the run to repeat")

    def changed_versions(self) -> list[str]:
        return [
            f"{name} is {now}, and was {then}"
            for name, now in _versions().items()
            if (then := self.versions.get(name, now)) != now
        ]


def record(bench: Bench, preset: str, arguments: list[str]) -> None:
    recipe = Recipe(
        arguments,
        _versions(),
        bench.revisions_used,
        {part: bench.data.checksum(part) for part in bench.data.parts_read},
        bench.sampling_used,
        bench.ours,
    )
    path = bench.out / "manifest.json"
    with FileLock(bench.out / ".manifest.lock"):
        recipes = read(path) if path.exists() else {}
        if preset in recipes:  # a resumed run loads only the models that it still needs
            recipe.revisions.update(recipes[preset].revisions | recipe.revisions)
        presets = {name: asdict(each) for name, each in (recipes | {preset: recipe}).items()}
        document = {"format": FORMAT, "version": VERSION, "presets": presets}
        write_whole(path, json.dumps(document, indent=1) + "\n")


def read(path: Path) -> dict[str, Recipe]:
    try:
        document = json.loads(path.read_bytes())
        recipes = {name: Recipe(**fields) for name, fields in document["presets"].items()}
        is_whole = (document["format"], document["version"]) == (FORMAT, VERSION) and all(
            isinstance(text, str)
            for each in recipes.values()
            for table in (each.versions, each.revisions, each.data)
            for text in [*table.values(), *each.arguments, each.ours]
        )
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        is_whole = False
    if not is_whole:
        raise InputError(f"{path} is damaged, or is not a manifest that this dlmark bench reads")
    return recipes


def _versions() -> dict[str, str]:
    own = {"dlmark": __version__, "python": platform.python_version()}
    return {**own, "machine": platform.machine(), **{name: version(name) for name in _PACKAGES}}
