"""`bench compare`, and what every preset needs: data, exports and a manifest."""

import csv
import hashlib
import json
import threading
from dataclasses import astuple
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from xml.etree import ElementTree

import numpy as np
import pytest
import torch
from helpers import make_key
from hypothesis import given
from hypothesis import strategies as st
from numpy.random import default_rng
from transformers import AutoTokenizer, T5Config, T5ForConditionalGeneration

from dlmark import InputError, detect, load_model
from dlmark.bench import public_data, rewriting
from dlmark.bench.chain import Chain
from dlmark.bench.comparison import excerpts
from dlmark.bench.context import Bench
from dlmark.bench.data import Data
from dlmark.bench.entries import entries
from dlmark.bench.exports import export
from dlmark.bench.forger import Forger, contexts, kindred
from dlmark.bench.presets.compare import roc
from dlmark.bench.results import mean_share, median, share
from dlmark.schemes.older.profiles import PROFILES


@pytest.fixture(scope="module")
def models(bench_options):
    """The options without --data."""
    return bench_options[2:]


@pytest.fixture
def bench(models, tmp_path):
    return Bench(load_model, str(models[1]), Data(None), tmp_path)


def tables_of(out):
    blocks = json.loads((out / "results" / "compare.json").read_bytes())["blocks"]
    return {block["title"]: block["rows"] for block in blocks if block["kind"] == "table"}


def test_a_comparison_with_own_data_and_every_attack(run, models, human, tmp_path):
    tokenizer = AutoTokenizer.from_pretrained(models[1])
    torch.manual_seed(0)
    sizes = {"d_model": 8, "d_kv": 4, "d_ff": 8, "num_layers": 1, "num_heads": 2}
    config = T5Config(vocab_size=len(tokenizer), decoder_start_token_id=0, **sizes)
    for part in (tokenizer, T5ForConditionalGeneration(config)):
        part.save_pretrained(tmp_path / "t5")
    (tmp_path / "p.csv").write_text("id;Question\r\n1;Why so\r\n2;How so\r\n")
    (tmp_path / "h.txt").write_text(human[:400])
    status, printed, log = run(
        *("bench", "compare", "--out", out := tmp_path / "runs", *models),
        *("--prompts", tmp_path / "p.csv", "--prompt-field", "question"),
        *("--human", tmp_path / "h.txt", "--attack", "all", "--translator", tmp_path / "t5"),
        *("--rewriter", models[models.index("--judge") + 1], "--embedder", models[1]),
        *("--scheme", "stem:target_p=none,1e-4", "--scheme", "unigram:delta=0"),
        *("--scheme", "eth:delta=4:temperature=0.5:remasking=random:count=1"),
    )
    assert status == 0
    assert " left" in log
    tables = tables_of(out)
    assert [(row[0], row[1]) for row in tables["Quality and detection"]] == [
        ("no mark temperature=0.5 remasking=random", ""),
        ("no mark", ""),
        ("stem", "yes"),
        ("stem, target_p=0.0001", "no"),
        ("unigram, delta=0", "no"),
        ("eth temperature=0.5 remasking=random, delta=4", "no"),
    ]
    _, _, exact, _, nothing, theirs = tables["Quality and detection"]
    assert (exact[2], theirs[2]) == (2, 1)
    attacked = tables["Found at 0.01 after each attack"]
    assert [row[9:11] for row in tables["Side by side"]] == [[row[2], row[8]] for row in attacked]
    assert (exact[7]["value"], nothing[7]["value"]) == (1, 0)
    assert nothing[-1] == "over 32"
    assert {f"The attack {name}" for name in ("remasked", "translated", "rewritten")} < set(tables)
    assert tables["The attack remasked"][0][2]["value"] < 1
    assert "Human text that was flagged" in printed
    assert ["Why so" in path.read_text() for path in out.glob("samples/*.jsonl")] == [True] * 6
    drawn = list(out.glob("exports/compare/*.svg"))
    assert len(drawn) == 7
    assert all(ElementTree.parse(path).getroot().tag.endswith("svg") for path in drawn)


@pytest.mark.slow
def test_a_comparison_gives_forgeries_as_found_and_as_confirmed(run, bench_options, tmp_path):
    schemes = ("--scheme", "layered:strength=1", "--scheme", "eth:delta=4:temperature=0.5")
    command = ("bench", "compare", "--out", tmp_path, *bench_options, *schemes)
    assert run(*command, "--attack", "forged")[0] == 0
    ours, theirs = (row[-3:-1] for row in tables_of(tmp_path)["Side by side"])
    assert (ours[1]["value"], theirs[0]["count"], theirs[1]) == (0, 2, "")


def test_no_data_is_needed_and_a_manifest_repeats_the_run(run, models, tmp_path):
    first, again = tmp_path / "first", tmp_path / "again"
    _, printed, _ = run("bench", "variety", "--out", first, *models, "--seed", 5, "--count", 1)
    assert run("bench", "--repeat", first / "manifest.json", "--out", again)[:2] == (0, printed)
    samples = [
        {path.name: path.read_bytes() for path in out.glob("samples/*.jsonl")}
        for out in (first, again)
    ]
    assert samples[0] == samples[1] != {}

    document = json.loads((first / "manifest.json").read_bytes())
    recipe = document["presets"]["variety"]
    assert recipe["sampling"]["top_k"] == 50
    recipe["versions"]["torch"] = "1.0"
    (path := tmp_path / "edited.json").write_text(json.dumps(document), encoding="utf-8-sig")
    assert "and was 1.0" in run("bench", "--repeat", path, "--out", again)[2]
    assert "give only --out" in run("bench", "--repeat", path, "--count", 3)[2]
    recipe["data"]["prompts"] = "0"
    path.write_text(json.dumps(document))
    assert "not that of the run" in run("bench", "--repeat", path, "--out", again)[2]
    path.write_text("[]")
    assert "not a manifest" in run("bench", "--repeat", path, "--out", again)[2]


def test_our_prompts_are_enough_for_a_default_run():
    assert len(set(Data(None).prompts)) >= Bench.count + 20


@pytest.mark.parametrize(
    ("choice", "names"),
    [
        ("eth", ["eth, delta=2", "eth, delta=4", "eth, delta=8"]),
        ("paper", ["paper"]),
        ("layered", [f"layered, strength={strength}" for strength in (0.75, 1, 1.75)]),
        ("layered:policy=exact", ["layered policy=exact"]),
        (
            "far: distance=4 :target-p=None, 1e-3",
            ["far distance=4", "far distance=4, target_p=0.001"],
        ),
        ("redgreen:steps=1-2,5:delta=1", ["redgreen steps=1-2,5, delta=1"]),
        ("pair", ["pair", *(f"pair, target_p={p}" for p in ("0.001", "1e-08", "1e-16"))]),
    ],
)
def test_a_choice_gives_its_entries(bench, choice, names):
    assert [entry.name for entry in entries(bench, choice)] == names


@pytest.mark.parametrize(
    ("choice", "cause"),
    [
        ("nope", "not installed"),
        ("eth:strength=1", "one of gamma, delta"),
        ("eth:count=0", "count must be"),
        ("eth:remasking=nope", "remasking must be"),
        ("eth:delta=much", "delta must be"),
        ("eth:target_p=0.1", "needs a distortion-free scheme"),
        ("gumbel:every_step=maybe", "true or false"),
        ("pair:target_p=none", "temperature 0"),
        ("layered:policy=exact", "temperature 0"),
    ],
)
def test_a_bad_choice_is_refused_before_any_writing(bench, choice, cause):
    bench.sampling = {"temperature": 0}
    with pytest.raises(InputError, match=cause):
        entries(bench, choice)


def test_an_entry_is_exact_only_if_it_is_not_steered(bench):
    steered, exact = entries(bench, "layered:policy=steer,exact", sweep=False)
    assert [(one.exact, one.steered) for one in (steered, exact)] == [(False, True), (True, False)]


def test_an_entrys_own_sampling_holds_for_its_unmarked_twin_too(bench):
    [entry] = entries(bench, "eth:delta=4:temperature=0.5:block-length=25")
    assert entry.arm.key_settings == {"delta": 4}
    assert entry.arm.options == entry.plain.options == {"temperature": 0.5, "block_length": 25}
    assert entry.plain.scheme is None


@given(st.integers(0, 300))
def test_excerpts_are_whole_and_reach_both_ends(length):
    parts = excerpts(list(range(length)))
    assert all(part == list(range(part[0], part[0] + 100)) for part in parts)
    assert (parts[0][-1] == length - 1 and parts[-1][0] < 20) if length >= 100 else not parts


@given(st.lists(st.booleans(), min_size=1, max_size=50))
def test_a_mean_of_shares_has_the_interval_of_single_trials(hits):
    assert astuple(mean_share(hits)) == pytest.approx(astuple(share(hits)), abs=1e-9)


def test_the_roc_takes_no_p_value_on_trust():
    null = np.linspace(-9, 0, 1000)  # a detector that flags human text freely
    rates = {rate: found.value for rate, found in roc([-8.95, -5], null)}
    assert (min(rates), rates[1e-3], rates[1e-2], rates[0.3]) == (1e-3, 0, 0.5, 0.5)


def test_the_interval_of_a_median_is_the_sign_tests():
    middle = median(range(1, 21))
    assert (middle.value, middle.low, middle.high) == (10.5, 6, 15)


def test_exports_keep_numbers_as_numbers_and_text_as_text(tmp_path):
    rows = [["=a_b & 5%", share([1, 0]), "-3.5"], ["c", "", 2]]
    table = {"kind": "table", "title": "../A b", "columns": ["x", "y", "z"], "rows": rows}
    export(tmp_path, [table | {"title": "stale"}])
    export(tmp_path, [table])
    assert sorted(path.name for path in tmp_path.iterdir()) == ["01-a-b.csv", "01-a-b.tex"]
    assert list(csv.reader((tmp_path / "01-a-b.csv").read_text().splitlines())) == [
        ["x", "y", "y, low", "y, high", "y, n", "z"],
        ["'=a_b & 5%", "0.5", "0.0945312", "0.905469", "2", "-3.5"],
        ["c", "", "", "", "", "2"],
    ]
    assert r"=a\_b \& 5\% & 50\% (9 to 91) & -3.5" in (tmp_path / "01-a-b.tex").read_text()


def test_public_data_is_fetched_once_and_checked(tmp_path, monkeypatch):
    content, name = b'{"question": "1 + 1?", "answer": "2"}\n', "openai/grade-school-math/0/t.jsonl"
    (served := tmp_path / "site" / name).parent.mkdir(parents=True)
    (registry := tmp_path / "list.txt").write_text(f"{name} {hashlib.sha256(content).hexdigest()}")
    monkeypatch.setattr(public_data, "REGISTRY", registry)
    monkeypatch.setenv(public_data.CACHE_VARIABLE, str(tmp_path / "cache"))
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path / "site")
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv(public_data.MIRROR_VARIABLE, f"http://127.0.0.1:{server.server_port}")
        with pytest.raises(InputError, match=r"cannot fetch .*--human"):
            _ = Data(None).gsm8k
        served.write_bytes(content.replace(b"2", b"3"))
        with pytest.raises(InputError, match="wrong checksum"):
            _ = Data(None).gsm8k
        served.write_bytes(content)
        assert Data(None).gsm8k == [("1 + 1?", "2")]
        server.shutdown()
    assert Data(None).gsm8k == [("1 + 1?", "2")]


@given(st.lists(st.text("ab .\n", max_size=400), max_size=3), st.integers(1, 3))
def test_cutting_into_passages_loses_no_word(texts, size):
    work = rewriting._in_passages(lambda some: list(map(str.upper, some)), size, 2)
    assert [text.split() for text in work(texts)] == [text.upper().split() for text in texts]


@pytest.fixture(scope="module")
def chain():
    return Chain([default_rng(0).integers(150, size=4000)])


def test_the_forger_learns_a_mark_only_from_its_outputs(chain):
    key, other, rng = (
        make_key("pair", streams=1),
        make_key("pair", number=1, streams=1),
        default_rng(1),
    )
    forger = Forger(chain, [chain.write(60, rng, key) for _ in range(15)], contexts(None)["pairs"])
    forged = forger.write(200, rng, 3)
    assert (detect(forged, key).watermarked, detect(forged, other).watermarked) == (True, False)


def test_a_wide_context_without_the_opening_stops_the_forger(chain):
    for settings, passes in (({}, True), (PROFILES["strict"][1], False)):
        key, rng = make_key("far", streams=1, **settings), default_rng(3)
        outputs = [chain.write(80, rng, key) for _ in range(30)]
        assert detect(outputs[0], key).watermarked
        forged = Forger(chain, outputs, contexts(key.settings)["far cells"]).write(80, rng, 8)
        assert detect(forged, key).watermarked == passes


def test_outputs_of_one_stream_are_found_together(chain):
    keys, rng = [make_key("pair", number=number, streams=1) for number in range(3)], default_rng(2)
    outputs = [chain.write(100, rng, keys[number % 3]) for number in range(12)]
    assert sorted(kindred(outputs, contexts(None)["pairs"], 4)) == sorted(outputs[::3])
