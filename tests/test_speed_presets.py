"""The harness of the speed presets, and each of them at a tiny size. No time is asserted."""

import json
from functools import partial

import pytest
import torch

from dlmark import load_model
from dlmark.bench import timing
from dlmark.bench.context import Bench
from dlmark.bench.data import Data
from dlmark.bench.presets import SPEED, accelerator, speed

SMALL = {
    "stepping.STEPS": 2,
    "presets.speed.WIDTH": 1000,
    "presets.speed.MASK": 999,
    "presets.speed._DRAWS": 1,
    "presets.speed._IMPORTS": {"nothing": "pass"},
    "presets.speed.ROUNDS": 1,
    "presets.service._UPLOAD_BYTES": 50_000,
    "presets.serving._WIDTH": 32,
    "presets.serving._LAYERS": 1,
    "presets.serving.LLADA_VOCABULARY": 1000,
    "presets.serving._BLOCK": 2,
    "presets.serving._REQUESTS": 8,
    "presets.neighbours._WIDTH": 32,
    "presets.neighbours._TOKENS": 4,
    "presets.neighbours._ROUNDS": 1,
    "presets.neighbours._LEAD": 0.1,
    "presets.launches._BATCH": 2,
    "presets.launches._LAYERS": 1,
    "presets.accelerator._SHAPE": (32, 1, 1000),
    "presets.accelerator._BATCHES": (2,),
    "workloads._WIDTH": 100,
}


@pytest.fixture(autouse=True)
def small(monkeypatch):
    for name, value in SMALL.items():
        monkeypatch.setattr(f"dlmark.bench.{name}", value)


def test_sides_take_turns_at_going_first_and_keep_their_places():
    order = []
    sides = [partial(lambda side: order.append(side) or side, side) for side in range(3)]
    assert timing.in_turns(sides, 3) == [(0, 1, 2)] * 3
    assert order == [0, 1, 2, 1, 2, 0, 2, 0, 1]


def test_a_ratio_is_ours_over_the_baseline():
    assert timing.compared("a", lambda: 3, lambda: 2)[1:4] == ["3 s", "2 s", "1.50x"]
    assert timing.compared("a", lambda: 0.002, lambda: 2)[1:4] == ["2 ms", "2 s", "1,000x faster"]


def test_the_baseline_step_commits_one_likely_token():
    logits, canvas = torch.zeros((1, 3, 10)), torch.tensor([[1, speed.MASK, speed.MASK]])
    logits[0, :, 7] = torch.tensor([90.0, 0, 50])
    speed.upstream_step(logits, canvas)
    assert canvas.tolist() == [[1, speed.MASK, 7]]


def test_the_accelerators_model_is_timed_in_every_variant(tmp_path):
    bench = Bench(load_model, "unused", Data(None), tmp_path)
    cost, bare = accelerator.measure(bench, torch.device("cpu"))
    for table, ratios in ((cost, 3), (bare, 4)):
        assert [row[:2] for row in table.rows] == [["with", 2], ["without", 2]]
        assert all(float(ratio[:-1]) > 0 for row in table.rows for ratio in row[ratios:])


@pytest.mark.slow
@pytest.mark.parametrize("preset", [name for name in SPEED if name != "accelerator"])
def test_a_speed_preset_writes_its_tables(run, bench_options, tmp_path, preset):
    assert run("bench", preset, "--out", tmp_path, *bench_options, "--count", 1)[0] == 0
    tables = json.loads((tmp_path / "results" / f"{preset}.json").read_bytes())["blocks"]
    assert tables
    for table in tables:
        assert {len(row) for row in table["rows"]} == {len(table["columns"])}
