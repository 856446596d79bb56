"""Each ratio of speed, with both sides measured in the same run."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from transformers import PretrainedConfig, WatermarkDetector, WatermarkingConfig

from dlmark.bench import stepping, timing
from dlmark.bench.context import Bench
from dlmark.bench.presets.detection_speed import afresh
from dlmark.bench.results import Cell, Section, Table
from dlmark.bench.timing import CPU, ROUNDS, WALL, compared, seconds, warm
from dlmark.bench.windows import text_windows
from dlmark.core.vocabulary import Vocabulary
from dlmark.decoding.sample import sample
from dlmark.detection.detector import detect
from dlmark.detection.readings import readings
from dlmark.key import Key

WIDTH, CANVAS, BLOCK, MASK = 126_464, 300, 32, 126_336  # LLaDA's
_DRAWS = 500  # of the 300 x 512 that alignment would take, which all cost the same
_ALWAYS_LOADED = (
    "import numpy, tokenizers, chardet, huggingface_hub.file_download, "
    "cryptography.hazmat.primitives.ciphers"
)
_IMPORTS = {
    "its dependencies": (f"{_ALWAYS_LOADED}, pyarrow.parquet, pypdf, lxml.etree, jinja2"),
    "only those that a text file loads": _ALWAYS_LOADED,
}
Rows = Iterator[list[Cell]]


def run(bench: Bench) -> Section:
    generation = stepping.marking_cost(bench.model(), bench.key(), (1, 16))
    steps = list(_steps(bench))
    with timing.one_tokenizer_thread():
        detection = [*_against_other_detectors(bench), *_cold_start(bench)]
    return Section(
        f"The key is {bench.ours}, unless stated. {stepping.METHOD} The other rows are medians of "
        f"{ROUNDS} or more rounds in which the two sides take turns. A step's time is the mean "
        "over a block, without the model or the guard. Detection runs on one thread, on "
        "human text, and its time includes tokenising.",
        [
            generation,
            Table("A step at LLaDA's shape, against upstream's", timing.COLUMNS, steps),
            Table("Detection, for each text", timing.COLUMNS, detection),
        ],
    )


def upstream_step(logits: Tensor, canvas: Tensor) -> None:
    """Float64 noise and a softmax over the whole canvas, then the most confident position."""
    uniforms = torch.rand_like(logits, dtype=torch.float64)
    candidates = (logits.double().exp() / -uniforms.log()).argmax(-1)
    confidence = logits.softmax(-1).gather(-1, candidates[..., None])[..., 0]
    best = confidence.masked_fill(canvas != MASK, -torch.inf).argmax(-1, keepdim=True)
    canvas.scatter_(1, best, candidates.gather(1, best))


def _steps(bench: Bench) -> Rows:
    logits = 4 * torch.randn((1, CANVAS, WIDTH), generator=torch.Generator().manual_seed(0))
    prompt = torch.zeros((1, CANVAS - BLOCK), dtype=torch.long)
    block = partial(sample, lambda _: logits, prompt, mask_id=MASK, length=BLOCK, guard=False)
    upstream = warm(lambda: upstream_step(logits, torch.full((1, CANVAS), MASK)))
    cases = (bench.ours, "low_confidence"), (bench.ours, "random"), ("gumbel", "low_confidence")
    for scheme, order in cases:
        ours = warm(partial(block, key=Key.create(scheme), remasking=order), BLOCK)
        yield compared(f"{scheme}, {order}", ours, upstream)


def _against_other_detectors(bench: Bench) -> Rows:
    vocabulary = Vocabulary.of(bench.model_name)
    width, texts = len(vocabulary.tokens), text_windows(bench, 200)[: 3 * bench.count]
    texts = [text for text in texts if len(readings(text, thorough=False)) == 1]
    config = PretrainedConfig(vocab_size=width, bos_token_id=width - 1)

    def theirs() -> None:
        detector = WatermarkDetector(
            config, "cpu", WatermarkingConfig(), ignore_repeated_ngrams=True
        )
        for ids in vocabulary.encode(texts[:8]):
            detector(torch.from_numpy(ids)[None])

    def draw() -> None:
        for seed in range(_DRAWS):
            np.random.default_rng(seed).random(width, np.float32)

    yield compared(
        f"{bench.ours} against transformers' WatermarkDetector",
        warm(partial(afresh, detect, texts, bench.key()), len(texts)),
        warm(theirs, len(texts[:8])),
    )
    longer = text_windows(bench, 300)[:30]
    yield compared(
        "gumbel with alignment, 300 tokens, against a vocabulary's draw for each token and offset",
        warm(partial(afresh, detect, longer, bench.key("gumbel")), len(longer)),
        lambda: seconds(draw, CPU) * 300 * 512 / _DRAWS,
    )


def _cold_start(bench: Bench) -> Rows:
    def python(*arguments: str | Path) -> timing.Side:
        command = [sys.executable, *arguments]
        return warm(partial(subprocess.run, command, check=True, capture_output=True), clock=WALL)

    with tempfile.TemporaryDirectory() as folder:
        key, text = Path(folder, "bench.key"), Path(folder, "text.txt")
        bench.key().save(key)
        text.write_text(bench.data.english[0][:1000], encoding="utf-8")
        ours = python("-m", "dlmark", "detect", text, "--key", key)
        for name, imports in _IMPORTS.items():
            work = f"A cold start of dlmark detect, against importing {name}"
            yield compared(work, ours, python("-c", imports), 2 * ROUNDS)
