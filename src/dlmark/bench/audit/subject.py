"""What is audited, and its answers."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from dlmark import __version__
from dlmark.bench.audit.kinds import kind_of
from dlmark.bench.context import Arm, Bench
from dlmark.bench.journal import Record
from dlmark.core.hub import is_folder
from dlmark.detection.detector import judge
from dlmark.detection.result import Detection
from dlmark.key import Key


@dataclass(frozen=True)
class Answer:
    source: str  # its file of prompts
    prompt: Any
    text: str
    token_ids: list[int]
    pushed: int
    plain: str  # the unmarked answer to the same prompt
    samples: tuple[Record, Record]  # of both
    result: Detection

    @property
    def kind(self) -> str:
        return kind_of(self.text)


@dataclass(kw_only=True)
class Audit(Bench):
    """A benchmark run with one real key in place of the derived ones."""

    tested: Key
    prompts: dict[str, list[Any]]  # by file
    fpr: float
    marking: dict[str, Any] = field(default_factory=dict)
    prompting: dict[str, Any] = field(default_factory=dict)

    def key(self, *_: Any, **__: Any) -> Key:
        return self.tested

    def path(self, folder: str, name: str, recipe: Any) -> Path:
        """Answers are reused only if the same key, weights and prompts gave them."""
        if folder == "samples":
            recipe = [recipe, self.identity, self.prompts]
        return super().path(folder, name, recipe)

    def _from_longer_outputs(self, *_: Any) -> None:
        """An audit reports on answers as they were written, and never on cut ones."""

    @property
    def revision(self) -> str | None:
        self.model()
        return self.revisions_used.get(self.model_name)

    @property
    def identity(self) -> list[Any]:
        files = sorted(Path(self.model_name).glob("*.*")) if is_folder(self.model_name) else []
        weights = [path.stat() for path in files if path.suffix in (".safetensors", ".bin")]
        stamps = [(stat.st_size, stat.st_mtime_ns) for stat in weights]
        precision = str(self.model().module.dtype)
        return [self.tested.id, self.revision, stamps, precision, __version__]

    def verdicts(self, texts: list[str], fpr: float | None = None) -> list[Detection]:
        """By the rule of `dlmark detect` and of the service."""
        return judge(texts, self.tested, fpr=fpr or self.fpr)

    def answers(self) -> list[Answer]:
        plain = Arm(None, options=self.prompting)
        marked = Arm(self.tested.scheme, options=self.prompting | self.marking)
        work = [(source, arm) for source in self.prompts for arm in (marked, plain)]
        samples = [
            part.samples(arm, min(self.count, len(self.prompts[source])), self.prompts[source])
            for part, (source, arm) in self.stages("writing", work)
        ]
        return [
            Answer(
                source,
                one["prompt"],
                one["text"],
                one["token_ids"],
                one["pushed"] or 0,
                twin["text"],
                (one, twin),
                result,
            )
            for source, ours, twins in zip(self.prompts, samples[::2], samples[1::2], strict=True)
            for one, twin, result in zip(
                ours, twins, self.verdicts([one["text"] for one in ours]), strict=True
            )
        ]
