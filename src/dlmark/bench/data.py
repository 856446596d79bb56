"""Prompts, human texts and tasks: the user's own, those of a folder, or else the usual ones."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import zip_longest
from pathlib import Path
from typing import Any

from dlmark.bench import public_data
from dlmark.documents import Row, read_items
from dlmark.errors import InputError, first_line

_OUR_PROMPTS = Path(__file__).with_name("prompts.txt")
PARTS = ("prompts", "human", "finance", "gsm8k", "bbh")


class Data:
    """A folder has prompts/*.jsonl, human/*.jsonl, gsm8k/test.jsonl and bbh/*.json."""

    def __init__(
        self,
        folder: Path | None,
        prompts: Sequence[Any] | None = None,
        human: dict[str, list[str]] | None = None,
        *,
        public_prompts: bool = False,
    ) -> None:
        self._folder, self._prompts, self._human = folder, prompts, human
        self._public_prompts = public_prompts

    def checksum(self, part: str) -> str:
        return hashlib.sha256(json.dumps(getattr(self, part)).encode()).hexdigest()

    @property
    def parts_read(self) -> list[str]:
        return [part for part in PARTS if part in vars(self)]

    @cached_property
    def prompts(self) -> list[Any]:
        """Taken from each file in turn. Figures use the start of this list, and tuning its end."""
        if self._prompts is not None:
            return list(self._prompts)
        if self._folder is None and not self._public_prompts:
            return _OUR_PROMPTS.read_text(encoding="utf-8").splitlines()
        files = [
            [row.get("input") or self._field(row, "context") for row in self._rows(path)]
            for path in self._files("prompts/*.jsonl")
        ]
        return [prompt for prompts in zip(*files, strict=False) for prompt in prompts]

    @cached_property
    def human(self) -> dict[str, list[str]]:
        return self._human or {
            # Multi-News spells out its line breaks.
            path.stem: [
                self._field(row, "text")
                .replace(" NEWLINE_CHAR ", "\n")
                .replace("NEWLINE_CHAR ", "\n")
                for row in self._rows(path)
            ]
            for path in self._files("human/*.jsonl")
        }

    @cached_property
    def english(self) -> list[str]:
        plain = [texts for texts in self.human.values() if "".join(texts[:20]).count(" the ") > 20]
        return [text for texts in plain or self.human.values() for text in texts]

    @cached_property
    def words(self) -> list[str]:
        """What random edits draw from."""
        return " ".join(self.english[:200]).split()

    @cached_property
    def finance(self) -> list[tuple[str, str]]:
        """Questions with a person's answer. Own prompts, or a folder without them, give none."""
        if self._prompts is not None:
            return []
        files = [path for path in self._files("prompts/*.jsonl") if "finance_qa" in path.name]
        rows = [row for path in files for row in self._rows(path)]
        return [(self._field(row, "input"), row.get("outputs")[0]) for row in rows]

    @cached_property
    def gsm8k(self) -> list[tuple[str, str]]:
        [path] = self._files("gsm8k/test.jsonl")
        return [
            (self._field(row, "question"), self._field(row, "answer")) for row in self._rows(path)
        ]

    @cached_property
    def bbh(self) -> list[tuple[str, str]]:
        tasks = []
        for path in self._files("bbh/*.json"):
            try:
                examples = json.loads(path.read_bytes())["examples"]
                tasks.append([(example["input"], example["target"]) for example in examples])
            except (ValueError, KeyError, TypeError) as error:
                raise InputError(
                    f"{path} is not a BIG-Bench Hard task: {first_line(error)}"
                ) from error
        return [example for examples in zip_longest(*tasks) for example in examples if example]

    def _files(self, pattern: str) -> list[Path]:
        if self._folder is None:
            return public_data.files(pattern)
        if not (paths := sorted(self._folder.glob(pattern))):
            raise InputError(
                f"{self._folder} has no {pattern}; see docs/benchmarks.md for the layout"
            )
        return paths

    @staticmethod
    def _rows(path: Path) -> Iterator[Row]:
        for item in read_items(path, field="text"):
            if not isinstance(item, Row):
                raise InputError(str(item))
            yield item

    @staticmethod
    def _field(row: Row, name: str) -> Any:
        if not isinstance(value := row.get(name), str):
            raise InputError(f"{row.source}: no text in field {name!r}")
        return value
