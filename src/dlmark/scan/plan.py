"""Cutting a corpus into shards.

JSON Lines: shards of 32 MB, each reading its own bytes, after one pass that counts lines. If it is
compressed: up to 8, each unpacking the whole and taking every so many lines. Parquet: whole row
groups, up to 32 MB together; one of over 256 MB is cut. Any other file is one shard.
"""

import hashlib
import math
import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import Enum, auto
from itertools import pairwise
from pathlib import Path

from dlmark.documents import Options, Problem, json_rows
from dlmark.documents.columnar import Table
from dlmark.documents.files import opened
from dlmark.documents.folders import files_under
from dlmark.documents.formats import format_of
from dlmark.key import Key

SHARD_BYTES = 32 * 2**20
# A compressed file cannot be entered in the middle, so each of its parts unpacks all of it.
_MOST_PACKED_PARTS = 8
_MOST_NAME_BYTES = 255


@dataclass(frozen=True)
class Job:
    output: Path
    keys: list[Key]
    fpr: float
    reading: Options = Options()  # noqa: RUF009 (it is frozen)
    locate: bool = False
    clean: bool = False
    # A scan that 0.1.0 began ends under its rule, in which `locate` decides on the search.
    is_early: bool = False


class Cut(Enum):
    BYTES = auto()  # JSON Lines
    STRIPES = auto()  # compressed JSON Lines
    ROWS = auto()  # Parquet
    NONE = auto()


@dataclass(frozen=True)
class Shard:
    path: Path
    name: str  # relative to the corpus
    cut: Cut
    part: int = 0
    parts: int = 1
    start: int = 0  # it has the lines that begin in these bytes, or these rows
    stop: int = 0
    lines_before: int = 0
    neighbours: frozenset[str] = frozenset()  # in the input, with names that its files would take

    def output_name(self, suffix: str = "") -> str:
        """With the part's number in front, so that the file keeps its own suffix."""
        name = self.plain_name + suffix
        in_the_way = {f"{name}/", self.plain_name} & self.neighbours
        return self._free_name(suffix, is_taken=bool(in_the_way))

    def clean_name(self, suffix: str) -> str:
        if self.plain_name + suffix in self.neighbours:
            return self._free_name(suffix, is_taken=True)
        return self.output_name(suffix)

    @property
    def plain_name(self) -> str:
        path, digits = Path(self.name), max(3, len(str(self.parts)))
        prefix = f"part-{self.part:0{digits}}-of-{self.parts:0{digits}}-" if self.parts > 1 else ""
        return str(path.with_name(prefix + path.name))

    def _free_name(self, suffix: str, is_taken: bool) -> str:
        """A name that is taken or too long gets a hash, in front of its last two suffixes."""
        path = Path(self.plain_name + suffix)
        if not is_taken and len(os.fsencode(path.name)) <= _MOST_NAME_BYTES:
            return str(path)
        ending = "".join(one for one in path.suffixes[-2:] if len(one) <= 8)
        start = os.fsencode(path.name.removesuffix(ending))[:160].decode(errors="ignore")
        digest = hashlib.sha256(os.fsencode(f"{self.name}/{self.part}")).hexdigest()[:12]
        return str(path.with_name(f"{start}~{digest}{ending}"))


def plan(
    corpus: Path, job: Job, shard_bytes: int, earlier_parts: dict[str, int]
) -> tuple[list[Shard], list[Problem], list[str]]:
    """The shards, what could not be listed, and the names of files that are left out."""
    shards: list[Shard] = []
    problems, skipped = [], []
    for path in files_under(corpus):
        if isinstance(path, Problem):
            problems.append(path)
            continue
        name = str(path.relative_to(corpus)) if corpus.is_dir() else path.name
        if (
            job.is_early
            and name not in earlier_parts
            and format_of(name)[0] not in ("jsonl", "parquet")
        ):
            skipped.append(name)
            continue
        parts = earlier_parts.get(name) if job.is_early else None
        try:
            cut, edges = _edges(path, job.reading, shard_bytes, parts)
        except Exception:  # the shard will meet the same fault, and name it
            cut, edges = Cut.NONE, [0] * ((parts or 1) + 1)
        shards += [
            Shard(path.absolute(), name, cut, part, len(edges) - 1, start, stop)
            for part, (start, stop) in enumerate(pairwise(edges))
        ]
    return _with_neighbours(shards), problems, skipped


def _with_neighbours(shards: list[Shard]) -> list[Shard]:
    names = {shard.name for shard in shards}
    names |= {f"{folder}/" for name in names for folder in Path(name).parents}

    def neighbours(shard: Shard) -> frozenset[str]:
        wanted = (shard.plain_name + end for end in ("", "/", ".json/", ".jsonl", ".jsonl/"))
        return frozenset(name for name in wanted if name in names and name != shard.name)

    return [replace(shard, neighbours=neighbours(shard)) for shard in shards]


def _edges(
    path: Path, options: Options, shard_bytes: int, parts: int | None
) -> tuple[Cut, list[int]]:
    """Where the parts begin and end. Given their number, as 0.1.0 cut them."""
    size = path.stat().st_size
    with path.open("rb") as stream:
        file = opened(stream, path.name, options)
        if file.format == "parquet" and not file.compression:
            table = Table(stream, path.name, file.format, options)
            if not table.missing:
                layout = table.parquet.metadata
                if parts:
                    return Cut.ROWS, [layout.num_rows * part // parts for part in range(parts + 1)]
                groups = map(layout.row_group, range(layout.num_row_groups))
                sizes = [(group.num_rows, group.total_byte_size) for group in groups]
                return Cut.ROWS, [0, *_row_edges(sizes, shard_bytes, size), layout.num_rows]
    if (
        file.format in ("jsonl", "json")
        and json_rows.encoding_of(file.head, options) == "utf-8"
        and json_rows.is_lines(file.head, file.format, options)
    ):
        if file.compression:
            parts = parts or min(_MOST_PACKED_PARTS, math.ceil(3 * size / shard_bytes))
            return Cut.STRIPES, [0] * (parts + 1)
        parts = parts or max(1, math.ceil(size / shard_bytes))
        return Cut.BYTES, [-(-size * part // parts) for part in range(parts + 1)]
    return Cut.NONE, [0] * ((parts or 1) + 1)


def _row_edges(groups: list[tuple[int, int]], shard_bytes: int, file_bytes: int) -> Iterator[int]:
    """Between row groups. Only a very large one is cut, since a file may have just one."""
    row = filled = 0
    for rows, stated in groups:
        size = min(stated, 10 * file_bytes)
        if filled and filled + size > shard_bytes:
            yield row
            filled = 0
        pieces = min(rows, math.ceil(size / (8 * shard_bytes)))
        yield from (row + rows * piece // pieces for piece in range(1, pieces))
        row, filled = row + rows, filled + size
