"""Work to be measured in a process of its own. Only the sampling imports PyTorch."""

import json
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import psutil

from dlmark.bench.timing import seconds
from dlmark.core.processes import Workers
from dlmark.core.vocabulary import Vocabulary
from dlmark.detection.detector import detect, detect_stream
from dlmark.key import Key

_WIDTH = 50_000
Work = Callable[[], object]


@contextmanager
def peak_memory(pid: int | None = None) -> Iterator[list[int]]:
    """A list whose one entry is the most that a process and its children have held, in bytes."""
    process, peak, done = psutil.Process(pid), [0], threading.Event()

    def watch() -> None:
        while True:
            with suppress(psutil.Error):  # a child may end at any time
                peak[0] = max(
                    peak[0],
                    sum(each.memory_info().rss for each in (process, *process.children(True))),
                )
            if done.wait(0.05):
                return

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield peak
    finally:
        done.set()
        watcher.join()


def measure(prepare: Callable[..., Work], *arguments: Any) -> tuple[float, int]:
    """The seconds and the peak bytes of the work that `prepare` returns."""
    with Workers() as worker:
        return worker.run(_measure, prepare, *arguments)


def _measure(prepare: Callable[..., Work], *arguments: Any) -> tuple[float, int]:
    work = prepare(*arguments)
    with peak_memory() as peak:
        taken = seconds(work)
    return taken, peak[0]


def corpus(key: Key, texts: list[str], count: int) -> Work:
    detect(texts, key)
    return lambda: deque(detect_stream(islice(cycle(texts), count), key), maxlen=0)


def document(key: Key, text: str, characters: int, locate: bool) -> Work:
    detect(text[:1000], key, locate=locate)
    whole = (text * (characters // len(text) + 1))[:characters]
    return lambda: detect(whole, key, locate=locate)


def sampling(key: Key, rows: int, length: int) -> Work:
    import torch

    from dlmark.decoding.sample import sample

    logits = 4 * torch.randn(_WIDTH, generator=torch.Generator().manual_seed(0))
    prompts = torch.zeros((rows, 1), dtype=torch.long)

    def write(length: int) -> object:
        return sample(
            lambda ids: logits.expand(*ids.shape, -1),
            prompts,
            mask_id=0,
            length=length,
            block_length=8,
            key=key,
        )

    write(8)  # so that no compiling is timed
    return lambda: write(length)


def tokenise_file(tokenizer_name: str, path: Path) -> None:
    tokenizer = Vocabulary.of(tokenizer_name).tokenizer
    with path.open("rb") as lines:
        while texts := [json.loads(line)["text"] for line in islice(lines, 64)]:
            tokenizer.encode_batch_fast(texts, add_special_tokens=False)
