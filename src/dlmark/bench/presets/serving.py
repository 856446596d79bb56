"""The batching decoder, its cache and its API, on a random model of LLaDA's architecture."""

import tempfile
from dataclasses import replace
from pathlib import Path

from dlmark.bench import stepping
from dlmark.bench.clients import Load, put_load, scratch_server
from dlmark.bench.context import Bench
from dlmark.bench.local_server import Server
from dlmark.bench.random_llada import LLADA_VOCABULARY, save_random_llada
from dlmark.bench.results import Cell, Plot, Section, Table
from dlmark.bench.stepping import TimedBatch, marking_cost, random_prompts
from dlmark.bench.timing import CPU, WALL, duration
from dlmark.generation.generate import generate
from dlmark.key import Key
from dlmark.marking.policy import Marking
from dlmark.models import load_model
from dlmark.models.base import Model

_WIDTH, _LAYERS, _BLOCK, _BATCH = 512, 8, 32, 16
_LONG_PROMPT, _LONG_OUTPUT = 512, 256
_CROWD, _REQUESTS = 64, 2000
_FLAGS = ("--cache", "--ban-end")


def run(bench: Bench) -> Section:
    with tempfile.TemporaryDirectory() as scratch:
        name = save_random_llada(Path(scratch, "model"), _WIDTH, _LAYERS, LLADA_VOCABULARY)
        model, key = load_model(name, cache=True), bench.key(model=name)
        tiny = save_random_llada(Path(scratch, "tiny"), 32, 1, size=1000)
        tables: list[Table | Plot] = [
            marking_cost(model, key, (1, _BATCH)),
            stepping.against_forward(model, (1, _BATCH)),
            _cache_gain(model, key),
            _over_http(model, key),
            _crowd(tiny, bench.key(model=tiny)),
        ]
    return Section(
        f"A model of LLaDA's architecture and vocabulary ({LLADA_VOCABULARY:,}), {_WIDTH} wide and "
        f"{_LAYERS} deep, with random weights, on {model.device}. It samples as LLaDA does, one "
        f"token a step in blocks of {_BLOCK}, under a {bench.ours} key, and never ends early. "
        f"{stepping.METHOD} The crowd calls a tiny model with room for 16 outputs in the batch and "
        "16 in the queue.",
        tables,
    )


def _cache_gain(model: Model, key: Key) -> Table:
    prompts = random_prompts(model, 1, _LONG_PROMPT)
    runs = [
        TimedBatch(replace(model, cached=cached), prompts, key, Marking(), length=_LONG_OUTPUT)
        for cached in (False, True)
    ]
    slow, fast = stepping.totals(runs, 2 * _BLOCK)
    return Table(
        f"The cache: a prompt of {_LONG_PROMPT}, and the first two of the equal blocks of an "
        f"output of {_LONG_OUTPUT}",
        ["Without", "With", "Gain"],
        [[duration(slow), duration(fast), f"{slow / fast:.1f}x"]],
    )


def _over_http(model: Model, key: Key) -> Table:
    prompts = list(map(model.decode, random_prompts(model, _BATCH, 8)))
    with scratch_server(key, "--model", model.name, *_FLAGS) as server:
        _stream(server, prompts[:1], 1, 1)
        load = _stream(server, prompts, _BLOCK, _BATCH)
    wall, cpu = WALL(), CPU()
    generate(
        model,
        prompts,
        key,
        chat=False,
        length=_BLOCK,
        ban_end=True,
        batch_size=_BATCH,
        policy="steer",
    )
    clocks = {"wall": (load.seconds, WALL() - wall), "CPU": (load.server_cpu, CPU() - cpu)}
    rows: list[list[Cell]] = []
    for clock, (served, offline) in clocks.items():
        rates = _BLOCK * load.statuses[200] / served, _BLOCK * _BATCH / offline
        rows.append([clock, *(f"{rate:.1f}" for rate in rates), f"{rates[0] / rates[1]:.0%}"])
    return Table(
        f"Tokens a second, steered and cached: {_BATCH} streaming clients against one batch",
        ["Clock", "Over HTTP", "Offline", "Share"],
        rows,
    )


def _crowd(name: str, key: Key) -> Table:
    rows: list[list[Cell]] = []
    each = _REQUESTS // 4
    with scratch_server(key, "--model", name, *_FLAGS, "--queue-size", "16") as server:
        for quarter in range(1, 5):
            load = _stream(server, ["bababa"] * each, 4, _CROWD)
            statuses = load.statuses
            failed = statuses.total() - statuses[200] - statuses[429]
            memory = f"{load.server_memory / 1e6:,.1f} MB"
            rows.append([quarter * each, statuses[429], failed, memory])
    columns = ["Served so far", "Told to wait (429)", "Other failures", "Server's memory"]
    return Table(f"{_CROWD} clients at once", columns, rows)


def _stream(server: Server, prompts: list[str], tokens: int, clients: int) -> Load:
    bodies = ({"prompt": prompt, "max_tokens": tokens, "stream": True} for prompt in prompts)
    return put_load(server, "/v1/completions", bodies, clients)
