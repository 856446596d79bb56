import json
from dataclasses import replace
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.random import default_rng
from tiny_models import causal_lm, tiny_tokenizer

from dlmark import load_model
from dlmark.bench import journal
from dlmark.bench.answers import bbh_is_right, final_number, gsm8k_is_right
from dlmark.bench.context import LONG, Arm, Bench
from dlmark.bench.data import Data
from dlmark.bench.edits import edit_words, sentences
from dlmark.bench.presets import BEYOND, PAPER
from dlmark.bench.programs import TASKS
from dlmark.bench.quality import repetition
from dlmark.bench.results import share
from dlmark.generation.perplexity import losses


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    return tmp_path_factory.mktemp("runs")


# Quick tests run most of the code of these, in test_compare.py and test_bench_answers.py.
SLOW = ("compare", "correctness", "json-answers", "samplers", "tasks", "trade-off")
PRESETS = [
    pytest.param(name, marks=[pytest.mark.slow] if name in SLOW else [])
    for name in (*PAPER, *BEYOND)
]


@pytest.mark.parametrize("preset", PRESETS)
def test_a_preset_writes_its_tables_and_the_report(run, bench_options, out, preset, monkeypatch):
    monkeypatch.setattr("dlmark.bench.presets.meaning._ROOM_TO_FINISH", 32)
    monkeypatch.setattr("dlmark.bench.presets.meaning._SOURCE_WORDS", 60)
    monkeypatch.setattr("dlmark.bench.presets.sharpness._LENGTH", 8)
    monkeypatch.setattr("dlmark.bench.presets.forgery._SCHEMES", ["strict:target_p=none,0.1"])
    monkeypatch.setattr("dlmark.bench.presets.forgery._LENGTH", 40)
    monkeypatch.setattr("dlmark.bench.presets.false_positives._KEYS", 3)
    monkeypatch.setattr("dlmark.bench.presets.trace._CROWD_FOR_EACH_TEXT", 200)
    status, printed, log = run("bench", preset, "--out", out, *bench_options)
    assert status == 0, log
    result = json.loads((out / "results" / f"{preset}.json").read_bytes())
    tables = [block for block in result["blocks"] if block["kind"] == "table"]
    assert tables
    for table in tables:
        assert {len(row) for row in table["rows"]} == {len(table["columns"])}
        assert table["title"] in printed
    report = (out / "report.html").read_text()
    assert f'id="{preset}"' in report
    assert report.count("src=") == report.count('src="data:image/svg')


def test_a_run_that_was_cut_off_ends_with_the_same_samples(run, bench_options, tmp_path):
    command = ("bench", "open-ended", "--out", tmp_path, *bench_options)
    _, first, _ = run(*command)
    whole = {path: path.read_bytes() for path in tmp_path.glob("samples/*.jsonl")}
    assert len(whole) == 5
    assert "no mark" not in run(*command)[2]
    for path, lines in whole.items():
        path.write_bytes(lines[:-20])
    assert run(*command)[1] == first
    assert {path: path.read_bytes() for path in whole} == whole
    assert "100% (" in first.split("| layered (not exact) |")[1].splitlines()[0]


def test_samples_are_shared_by_a_preset_a_flag_and_a_shorter_run(bench_options, tmp_path):
    bench = Bench(load_model, str(bench_options[3]), Data(None), tmp_path)
    preset = Arm("layered", options={"temperature": 0, "block_length": 4, "ban_end": True})
    [long] = bench.samples(preset.using(length=LONG), 1)
    flagged = preset.using(temperature=0.0, length=LONG)
    assert bench.samples(flagged, 1) == [long]
    [short] = bench.samples(flagged.using(length=32), 1)
    assert len(list(tmp_path.glob("samples/*.jsonl"))) == 1
    [afresh] = replace(bench, out=tmp_path / "afresh").samples(flagged.using(length=32), 1)
    assert short["token_ids"] == afresh["token_ids"]


def test_missing_data_is_named(run, bench_options, tmp_path):
    status, _, err = run("bench", "tasks", "--out", tmp_path, *bench_options, "--data", tmp_path)
    assert status == 2
    assert "has no gsm8k/test.jsonl" in err


@given(st.integers(0, 40))
def test_a_journal_survives_being_cut_anywhere(tmp_path_factory, cut):
    def make(done):
        return ({"n": number} for number in range(done, 4))

    path = tmp_path_factory.mktemp("journal") / "a.jsonl"
    whole = journal.extend_to(path, 4, make)
    path.write_bytes(path.read_bytes()[:cut])
    assert journal.extend_to(path, 4, make) == whole == list(make(0))


@given(st.integers(1, 200), st.floats(0, 1))
def test_an_edit_touches_exactly_its_share_of_words(count, part):
    text = " ".join(["old"] * count)
    edited = edit_words(text, default_rng(0), ["new"], share=part, kinds=["replace"])
    assert edited.count("new") == round(part * count) == count - edited.count("old")


def test_repetition_and_intervals():
    assert repetition("a b c d e") == 0
    assert repetition("a b " * 11) == pytest.approx(0.9)
    assert str(share([True] * 95 + [False] * 5)) == "95% (89 to 98)"


@pytest.mark.parametrize(
    ("output", "number"),
    [
        ("She makes 9 * 2 = $<<9*2=18>>18 a day.\n#### 18", "18"),
        ("So the answer is $70,000. That took 3 steps.", "70000"),
        ("Therefore \\boxed{-2.5} degrees, on day 4", "-2.5"),
        ("**Answer:** 12 cups", "12"),
        ("He runs 3 x 60 = 180, then 180-20 = 160.", "160"),
        ("From 10-15", "15"),
        ("I cannot say.", None),
        # The ends of answers by SmolLM2-360M-Instruct:
        ("per day at the farmers' market.\n\nThe answer is $1.50.", "1.50"),
        ("4. The answer is 4. The robe takes 4 bolts of blue fiber and 1 bolt of white", "4"),
        ("= $80,000 - $50,000\n= $30,000\n\nThe answer is 30,000.", "30000"),
        ("16000 + 12000 =  28000 seconds\n\nSo, James", "28000"),
    ],
)
def test_the_final_number_is_extracted(output, number):
    assert final_number(output) == (number and Decimal(number))
    assert gsm8k_is_right(output, f"#### {number or 0}") == (number is not None)
    assert not gsm8k_is_right(output, "#### 99")


@pytest.mark.parametrize(
    ("output", "right", "wrong"),
    [
        ("Option (A) fails. So the answer is (C).", "(C)", "(A)"),
        ("The answer is: B", "(B)", "(A)"),
        ("not True is False, so the answer is True.", "True", "False"),
        ("Yes, they move. Do they return? No.", "No", "Yes"),
        # The ends of answers by SmolLM2-360M-Instruct:
        ("is the same as 12/02/1987.\n\nThe answer is (C) 03/02/1986.", "(C)", "(A)"),
        ("(A) and (B), we can conclude that statement (A) is the correct answer.", "(A)", "(B)"),
        ("So, the answer is:\nThe answer is 15, and the number of grapes is 2", "15", "2"),
        ("the details of the match.\n\nThe answer is: Yes", "yes", "no"),
        ("3 + 5 = 8. The answer is 8.", "8", "5"),
        ("So the answer is apple, it&t, pear.", "apple it&t pear", "apple pear it&t"),
    ],
)
def test_a_bbh_answer_is_extracted(output, right, wrong):
    assert bbh_is_right(output, right)
    assert not bbh_is_right(output, wrong)


def test_a_loop_does_not_flatter_the_fresh_loss():
    tokenizer = tiny_tokenizer()
    judge = load_model(causal_lm(tokenizer), tokenizer=tokenizer)
    short, long = (losses(judge, "x y z " * times) for times in (3, 9))
    assert short["fresh"] == pytest.approx(long["fresh"], abs=1e-5)
    assert short["loss"] != pytest.approx(long["loss"], abs=1e-5)


@pytest.mark.parametrize(
    ("body", "is_right"),
    [("import math\ngcd = math.gcd", True), ("gcd = min", False), ("def gcd(a, b:", False)],
)
def test_a_program_is_run_against_its_test(body, is_right):
    assert TASKS[2].is_solved_by(f"Here it is:\n```python\n{body}\n```\nDone.") == is_right


def test_the_judge_keeps_its_own_precision(run, bench_options, tmp_path, monkeypatch):
    asked = {}

    def load(name, **settings):
        asked[name] = settings.get("dtype")
        return load_model(name, **settings)

    monkeypatch.setattr("dlmark.models.load_model", load)
    run("bench", "open-ended", "--out", tmp_path, *bench_options, "--dtype", "bfloat16")
    model, judge = (str(bench_options[bench_options.index(x) + 1]) for x in ("--model", "--judge"))
    assert (asked[model], asked[judge]) == ("bfloat16", None)


def test_the_step_preset_times_each_mark(run, tmp_path, monkeypatch):
    monkeypatch.setattr("dlmark.bench.presets.step._SIZES", [(2, 32)])
    monkeypatch.setattr("dlmark.bench.presets.step.BATCH", 2)
    monkeypatch.setattr("dlmark.bench.presets.step.LATE", 64)
    assert run("bench", "step", "--out", tmp_path)[0] == 0
    marks, scaling = json.loads((tmp_path / "results" / "step.json").read_bytes())["blocks"]
    assert [row[1:3] for row in marks["rows"]] == [[2, 32]] * 3
    assert len(scaling["rows"]) == 3


def test_sentences_end_at_marks_and_lines_but_not_at_initials():
    russian = ["\u041e\u043d \u0442\u0443\u0442.", "\u041c\u044b \u0442\u0430\u043c."]
    parts = ["Mr. J. Smith left the U.S. Navy.", 'He said "never."', "Why?", *russian]
    assert sentences(" ".join(parts) + "\n\n- an item\n") == [*parts, "- an item"]
