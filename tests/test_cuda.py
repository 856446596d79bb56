"""What only a GPU can show. The other tests of models and samplers use one too, if there is one."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from helpers import LAW, LLADA, fit, make_key, make_keys, table_counts
from test_attention import rows_of_an_output
from test_exactness import ACCEPT, settings_of
from test_reference_models import EXPECTED, assert_logits, logits_of

import dlmark
from dlmark.bench.random_llada import save_random_llada
from dlmark.decoding.laws import Laws
from dlmark.decoding.logits import Logits

# On a machine without one they run on the CPU as well, so that they are known to work.
NEEDS_CUDA = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
CUDA = pytest.param("cuda", marks=NEEDS_CUDA)
pytestmark = pytest.mark.parametrize("device", [CUDA, "cpu"])


@pytest.mark.parametrize("name", EXPECTED, ids=["llada", "dream"])
def test_the_logits_are_upstreams(device, name):
    model = dlmark.load_model(name, device=device, dtype="float32", cache=True)
    assert model.device.type == device
    for case in EXPECTED[name]["forward"]:
        [logits] = logits_of(model, [case["input_ids"]])
        assert_logits(name, logits, case["positions"], case["logits"])


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_half_precision_over_the_shared_cache_stays_near_full_precision(device, dtype):
    def logits(device, dtype):
        model = dlmark.load_model(LLADA, device=device, dtype=dtype, cache=True)
        denoiser = model.denoiser()
        outputs = [rows_of_an_output(model, lane, size) for lane, size in enumerate((3, 40, 17))]
        with torch.no_grad():
            return torch.cat([denoiser.logits(rows) for rows in zip(*outputs, strict=True)]).cpu()

    expected = logits("cpu", "float32")
    assert (logits(device, dtype) - expected).abs().mean() < 0.1 * expected.std()


@pytest.mark.parametrize("top_p", [1, 0.3, 0.95])
def test_a_wide_law_is_that_of_the_cpu(device, top_p):
    logits = torch.randn((8, 126_464), generator=torch.Generator().manual_seed(0)).mul(3).bfloat16()
    expected = Laws(Logits(logits.float()), 0.7, top_p=top_p).dense()
    laws = Laws(Logits(logits.to(device)), 0.7, top_p=top_p)
    assert (laws.dense().cpu() - expected).abs().sum(1).max() < 1e-3
    tokens = laws.draw(1 - np.random.default_rng(0).random(8), 64).tokens.cpu()
    times = torch.zeros_like(expected).scatter_add_(1, tokens, torch.ones(tokens.shape))
    assert (times - 64 * expected).abs().max() < 1.01


def test_the_exact_policy_keeps_the_law_of_llada(device):
    run, keys = LAW["runs"][0], make_keys(1000, "layered")
    options = {"policy": "exact", "device": device, **settings_of(run)}
    counts = sum(
        table_counts(250, keys[at : at + 250], at, **options) for at in range(0, 1000, 250)
    )
    assert fit(counts, run["exact"]) > ACCEPT


def test_a_mark_is_found_by_a_process_that_sees_no_gpu(device, tmp_path):
    folder = save_random_llada(tmp_path / "model", 64, 2, 20_000)
    model = dlmark.load_model(folder, device=device, dtype="bfloat16", cache=True)
    key = make_key("layered", folder)
    key.save(tmp_path / "main.key")
    for name, own in (("marked", key), ("unmarked", None)):
        text = dlmark.generate(model, "Hi", own, length=256, ban_end=True, seed=0).text
        (tmp_path / f"{name}.txt").write_text(text, encoding="utf-8")
    command = [sys.executable, "-m", "dlmark", "detect", "marked.txt", "unmarked.txt"]
    printed = subprocess.run(
        [*command, "--key", "main.key", "--json"],
        cwd=tmp_path,
        env={**os.environ, "CUDA_VISIBLE_DEVICES": ""},
        capture_output=True,
        check=False,
    ).stdout
    assert [json.loads(line)["watermarked"] for line in printed.splitlines()] == [True, False]
