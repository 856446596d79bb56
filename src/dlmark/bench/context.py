"""One benchmark run: its options, its models, and the samples that it has made so far."""

import hashlib
import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from transformers import AutoTokenizer

from dlmark import __version__
from dlmark.bench import journal, writing
from dlmark.bench.data import Data
from dlmark.bench.edits import EDITS
from dlmark.bench.journal import Record
from dlmark.core.hub import Repo
from dlmark.detection.detector import detect
from dlmark.errors import InputError, ModelError, first_line
from dlmark.key import Key
from dlmark.models.base import Model
from dlmark.schemes import DEFAULT_SCHEME

LONG = 200  # tokens, for the experiments on edits, locating and tags
_USUAL_LENGTHS = (LONG, 256, 300, 400, 512)

T = TypeVar("T")


@dataclass(frozen=True)
class Arm:
    """One way of generating. `options` are those of `generate`, and override the run's."""

    scheme: str | None
    key_settings: dict[str, Any] = field(default_factory=dict)
    options: dict[str, Any] = field(default_factory=dict)
    model: str | None = None  # None is the run's

    def using(self, **options: Any) -> "Arm":
        return replace(self, options={**self.options, **options})


@dataclass
class Bench:
    load: Callable[[str], Model]
    model_name: str
    data: Data
    out: Path
    count: int = 100  # texts behind a headline figure
    side_count: int = 24  # and behind any other
    judge: str = "openai-community/gpt2"
    second_judge: str = "HuggingFaceTB/SmolLM2-360M-Instruct"
    baseline: str = "HuggingFaceTB/SmolLM2-135M-Instruct"
    editor: str = "distilbert/distilroberta-base"
    rewriter: str = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
    translator: str = "google/flan-t5-base"
    embedder: str = "sentence-transformers/all-MiniLM-L6-v2"
    entailer: str = "facebook/bart-large-mnli"
    ours: str = DEFAULT_SCHEME  # the scheme that is measured as dlmark's
    schemes: Sequence[str] = ()  # to measure beside it
    attacks: Sequence[str] = ()
    run_model_code: bool = False
    revisions: dict[str, str] = field(default_factory=dict)  # by model
    sampling: dict[str, Any] = field(default_factory=dict)
    seed: int = 0
    batch_size: int = 25
    progress: Callable[[str], AbstractContextManager[Callable[[float], None]]] = lambda _: (
        nullcontext(lambda _: None)
    )
    _models: dict[str, Model] = field(default_factory=dict)
    _helpers: dict[str, tuple[Any, Any]] = field(default_factory=dict)

    def model(self, name: str | None = None) -> Model:
        name = name or self.model_name
        if name not in self._models:
            self._models[name] = self.load(name)
        return self._models[name]

    def helper(self, name: str, auto_class: Any) -> tuple[Any, Any]:
        """A module and its tokenizer, for a model of a kind that dlmark does not write with."""
        if name not in self._helpers:
            revision = self.revisions.get(name)
            try:
                module = auto_class.from_pretrained(name, revision=revision)
                tokenizer = AutoTokenizer.from_pretrained(name, revision=revision)
            except (OSError, ValueError) as error:
                raise ModelError(f"cannot load {name!r}: {first_line(error)}") from error
            self._helpers[name] = module.to(self.model().device), tokenizer
        return self._helpers[name]

    @property
    def revisions_used(self) -> dict[str, str]:
        commits = {
            name: Repo(name, self.revisions.get(name)).pinned().revision
            for name in (*self._models, *self._helpers)
        }
        return {name: commit for name, commit in commits.items() if commit}

    @property
    def sampling_used(self) -> dict[str, Any]:
        model = self._models.get(self.model_name)
        return asdict(model.settings(**self.sampling)) if model else self.sampling

    def stages(self, title: str, items: Sequence[T]) -> Iterator[tuple["Bench", T]]:
        """Each item with a run whose progress counts as its part of one bar."""
        with self.progress(title) as advance:
            for number, item in enumerate(items):

                def part(share: float, number: int = number) -> None:
                    advance((number + share) / len(items))

                yield replace(self, progress=partial(_reporting_to, part)), item
                part(1)

    def key(
        self, scheme: str | None = None, model: str | None = None, number: int = 0, **settings: Any
    ) -> Key:
        """Derived from the seed, so that a run can be resumed. Such a key is no secret."""
        secret = hashlib.sha256(f"dlmark bench {self.seed} {number}".encode()).digest()
        name = model or self.model_name
        revision = self.revisions.get(name)
        return Key.create(scheme or self.ours, name, secret=secret, revision=revision, **settings)

    def key_of(self, arm: Arm) -> Key:
        return self.key(arm.scheme, arm.model, **arm.key_settings)

    def rng(self, purpose: str) -> np.random.Generator:
        return np.random.default_rng(list(f"{self.seed} {purpose}".encode()))

    def options_of(self, arm: Arm) -> dict[str, Any]:
        shared = self.sampling
        if arm.model not in (None, self.model_name):  # blocks and orders belong to the main model
            shared = {name: shared[name] for name in ("length", "temperature") if name in shared}
        elif "length" in arm.options and "steps" in shared:  # keep the tokens per step
            steps = (
                shared["steps"]
                * arm.options["length"]
                / shared.get("length", self.model().defaults.length)
            )
            shared = {**shared, "steps": max(1, round(steps))}
        return {**shared, **arm.options}

    def samples(self, arm: Arm, count: int, prompts: Sequence[str] | None = None) -> list[Record]:
        """Outputs for the first `count` prompts, from disk as far as they are there."""
        prompts = self.data.prompts if prompts is None else prompts
        if len(prompts) < count:
            raise InputError(f"the data has {len(prompts)} prompts, and the run needs {count}")
        model, options = self.model(arm.model), self.options_of(arm)
        if shortened := self._from_longer_outputs(arm, count, prompts):
            return shortened
        key = self.key_of(arm) if arm.scheme else None

        def make(done: int) -> Iterator[Record]:
            title = f"{model.name}, {arm.scheme or 'no mark'} {arm.key_settings} {arm.options}"
            for part, first in self.stages(title, range(done, count, self.batch_size)):
                rows = range(first, min(first + self.batch_size, count))
                with part.progress(title) as advance:
                    batch = {row: prompts[row] for row in rows}
                    yield from writing.write(model, batch, key, options, self.seed, advance)

        return journal.extend_to(self._samples_file(arm, prompts), count, make)

    def texts(self, arm: Arm, count: int, prompts: Sequence[str] | None = None) -> list[str]:
        return [sample["text"] for sample in self.samples(arm, count, prompts)]

    def edited(self, texts: Sequence[str], edit: str) -> list[str]:
        rng = self.rng(edit)
        return [EDITS[edit](text, rng, self.data.words) for text in texts]

    def log10_p(self, texts: Sequence[str], key: Key) -> list[float]:
        return [found.log10_p for found in detect(list(texts), key)]

    def remembered(
        self, name: str, inputs: Any, count: int, make: Callable[[int], Iterable[Record]]
    ) -> list[Record]:
        """Costly records other than samples. They are made anew if `inputs` changes."""

        def with_progress(done: int) -> Iterator[Record]:
            with self.progress(name) as advance:
                for number, record in enumerate(make(done), done + 1):
                    yield record
                    advance((number - done) / (count - done))

        return journal.extend_to(self.path("work", name, [self.seed, inputs]), count, with_progress)

    def for_each_text(
        self,
        name: str,
        recipe: Any,
        texts: Sequence[str],
        work: Callable[[list[str]], Sequence[T]],
        at_once: int = 1,
    ) -> list[T]:
        """What `work` gives for each text. It is asked only for texts that it has not yet seen."""
        path = self.path("work", name, [self.seed, recipe])
        known = {record["text"]: record["result"] for record in journal.read(path)}
        if missing := [text for text in dict.fromkeys(texts) if text not in known]:
            with self.progress(name) as advance:
                for first in range(0, len(missing), at_once):
                    some = missing[first : first + at_once]
                    known |= zip(some, work(some), strict=True)
                    journal.append(path, ({"text": text, "result": known[text]} for text in some))
                    advance((first + len(some)) / len(missing))
        return [known[text] for text in texts]

    def _from_longer_outputs(
        self, arm: Arm, count: int, prompts: Sequence[str]
    ) -> list[Record] | None:
        """The openings of a longer run, if neither the model nor the mark knows the length."""
        model, options = self.model(arm.model), self.options_of(arm)
        length, block = (
            options.get("length", model.defaults.length),
            options.get("block_length", model.defaults.block_length),
        )
        if (
            model.sees_length
            or {"steps", "target_p"} & set(options)
            or not block
            or length % block
            or len(journal.read(self._samples_file(arm, prompts))) >= count
        ):
            return None

        def opening(sample: Record) -> Record:
            ids, pushed = sample["token_ids"][:length], sample["pushed"]
            its_share = pushed and round(pushed * len(ids) / max(1, len(sample["token_ids"])))
            cut = {"token_ids": ids, "gaps": sample["gaps"][:length], "pushed": its_share}
            return {**sample, **cut, "text": model.decode(ids)}

        for longer in (usual for usual in _USUAL_LENGTHS if usual > length):
            samples = journal.read(self._samples_file(arm.using(length=longer), prompts))
            if len(samples) >= count:
                return list(map(opening, samples[:count]))
        return None

    def _samples_file(self, arm: Arm, prompts: Sequence[str]) -> Path:
        """Samples are reused only if the same weights, in the same precision, wrote them."""
        model, options = self.model(arm.model), self.options_of(arm)
        settings = {
            name: float(value) if type(value) is int else value  # a flag gives 3.0 for 3
            for name, value in (asdict(model.defaults) | options).items()
            if value or name not in ("frequency_penalty", "presence_penalty")
        }
        name = arm.model or self.model_name
        recipe = [
            [model.name, Repo(name, self.revisions.get(name)).pinned().revision],
            [
                str(model.module.dtype),
                model.cached,
                model.preset and model.preset.banned_words.pattern,
            ],
            [arm.scheme, asdict(self.key_of(arm).settings) if arm.scheme else None],
            [settings, self.seed, prompts[:2]],
        ]
        return self.path("samples", f"{Path(model.name).name} {arm.scheme or 'none'}", recipe)

    def path(self, folder: str, name: str, recipe: Any) -> Path:
        """Another version may write and judge otherwise, so it has files of its own."""
        named = json.dumps([__version__, recipe], sort_keys=True)
        digest = hashlib.sha256(named.encode()).hexdigest()[:12]
        return self.out / folder / f"{re.sub(r'[^A-Za-z0-9.]+', '-', name)}-{digest}.jsonl"


def _reporting_to(advance: T, _title: str) -> AbstractContextManager[T]:
    return nullcontext(advance)
