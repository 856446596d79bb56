"""Marked against plain generation on a GPU, with a random model of LLaDA-8B's size."""

import tempfile

import torch

from dlmark.bench import stepping
from dlmark.bench.context import Bench
from dlmark.bench.random_llada import LLADA_VOCABULARY, random_llada
from dlmark.bench.results import Section, Table
from dlmark.models import load_model

_SHAPE = (4096, 32, LLADA_VOCABULARY)
_BATCHES, _PROMPT = (1, 16, 64), 256


def run(bench: Bench) -> Section:
    method = (
        f"A model of LLaDA-8B's size with random weights in bfloat16, under a {bench.ours} key. "
        f"{stepping.METHOD}"
    )
    if (device := torch.accelerator.current_accelerator(check_available=True)) is None:
        return Section(f"{method} This machine has no GPU.", [Table("Not measured", ["Batch"], [])])
    return Section(f"{method} The device is {device}.", [*measure(bench, device)])


def measure(bench: Bench, device: torch.device) -> list[Table]:
    with device:
        module, tokenizer = random_llada(*_SHAPE, dtype=torch.bfloat16)
    with tempfile.TemporaryDirectory() as folder:
        tokenizer.save_pretrained(folder)
        model = load_model(module, tokenizer=tokenizer)
        cost = stepping.marking_cost(model, bench.key(model=folder), _BATCHES, _PROMPT)
    return [cost, stepping.against_forward(model, _BATCHES, _PROMPT)]
