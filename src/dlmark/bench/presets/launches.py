"""What a step would ask of a GPU, counted on a CPU: tensor operations, and the sampler's memory."""

from typing import Any

import torch

from dlmark.bench import counts
from dlmark.bench.context import Bench
from dlmark.bench.random_llada import LLADA_VOCABULARY, random_llada
from dlmark.bench.results import Cell, Section, Table
from dlmark.decoding.settings import Sampling
from dlmark.key import Key
from dlmark.models import load_model

_BATCH, _WIDTH, _LAYERS = 64, 32, 32
_SURE, _FLAT = 8, 2  # spreads of the logits: top-p keeps a few tokens, or some 30,000
_SAMPLERS: dict[str, dict[str, Any]] = {
    "greedy": {"temperature": 0},
    "temperature 1": {},
    "temperature 0.7": {"temperature": 0.7},
    "top-k 50": {"temperature": 0.7, "top_k": 50},
    "top-p 0.95": {"temperature": 0.7, "top_p": 0.95},
}


def run(bench: Bench) -> Section:
    return Section(
        f"Steps are steered, in blocks of {counts.BLOCK}, with LLaDA's vocabulary. Operations are "
        f"counted with the cache, on a narrow random model of {_LAYERS} layers in bfloat16, after "
        f"prompts of {counts.SHORTEST_PROMPT} to {counts.LONGEST_PROMPT} tokens. Views are left "
        f"out. The logits are normal, with a spread of {_SURE} where the model is sure, or else "
        f"{_FLAT}.",
        [_operations(), _memory()],
    )


def _operations() -> Table:
    module, tokenizer = random_llada(_WIDTH, _LAYERS, LLADA_VOCABULARY, torch.bfloat16)
    model = load_model(module, tokenizer=tokenizer, device="cpu", cache=True)
    key = Key.create(tokenizer=model.vocabulary, secret=bytes(32))
    sure = {"top-p 0.95": {"temperature": 0.7 * _FLAT / _SURE, "top_p": 0.95}}
    cases = _SAMPLERS | sure | {"top-p 0.95, not sure": _SAMPLERS["top-p 0.95"]}
    cases["temperature 1, and two outputs join"] = {"joining": 2}
    rows: list[list[Cell]] = []
    for name, options in cases.items():
        one = counts.operations(model, key, 1, **options | {"joining": 0})
        many = counts.operations(model, key, _BATCH, **options)
        calls = counts.calls_of_attention(many)
        rows.append([name, one.total(), many.total(), f"{many.total() / one.total():.2f}x", calls])
    columns = ["Sampling", "Batch 1", f"Batch {_BATCH}", "Ratio", "Calls of attention"]
    return Table("Tensor operations in a step", columns, rows)


def _memory() -> Table:
    key = Key.create(secret=bytes(32))
    cases = {name: [Sampling(**settings)] for name, settings in _SAMPLERS.items()}
    cases["all of these in one batch"] = [one for [one] in cases.values()]
    rows: list[list[Cell]] = [[name] for name in cases]
    for spread in (_SURE, _FLAT):
        logits = counts.random_logits(_BATCH, LLADA_VOCABULARY, spread)
        for row, settings in zip(rows, cases.values(), strict=True):
            row.append(f"{counts.sampler_memory(logits, key, settings):.0%}")
    title = f"The sampler's memory at batch {_BATCH}, against that of the logits in bfloat16"
    return Table(title, ["Sampling", "Sure", "Not sure"], rows)
