"""How the benchmarks judge a model's programs and its JSON."""

import pytest

from dlmark.bench import programs
from dlmark.bench.presets.json_answers import prose_words
from dlmark.core.processes import Workers
from dlmark.errors import InputError

RIGHT = "import math\ngcd = math.gcd\n"


@pytest.mark.parametrize(
    ("rest", "passes"),
    [
        ("room = bytearray(2**20)", True),
        ("room = bytearray(2**30)", False),
        ("raise SystemExit", False),
    ],
)
def test_a_program_must_come_to_its_test_within_its_memory(rest, passes):
    assert programs.TASKS[2].is_solved_by(RIGHT + rest) == passes


def test_a_program_that_never_ends_is_stopped(monkeypatch):
    monkeypatch.setattr(programs, "SECONDS", 0.2)
    assert not programs.TASKS[2].is_solved_by(RIGHT + "while True: pass")


def test_a_system_without_limits_is_refused(monkeypatch):
    programs.check_limits()
    monkeypatch.setattr(programs, "Workers", lambda **_: Workers())
    with pytest.raises(InputError, match="cannot limit"):
        programs.check_limits()


def test_a_models_code_runs_only_behind_the_flag(run, bench_options, tmp_path, monkeypatch):
    ran = []
    monkeypatch.setattr(programs, "check_limits", lambda: None)
    monkeypatch.setattr(programs, "_passes", lambda _, test: ran.append(test) or True)
    monkeypatch.setattr(
        "dlmark.bench.context.Bench.samples",
        lambda _, __, count, *___: [{"text": RIGHT, "pushed": 0}] * count,
    )
    command = ("bench", "correctness", "--out", tmp_path, *bench_options)
    assert "Programs, syntax alone" in run(*command)[1]
    assert not ran
    assert run(*command, "--run-model-code")[0] == 0
    assert programs.TASKS[0].test in ran
    ran.clear()  # and a manifest, which may be a stranger's, does not give the flag
    assert run("bench", "--repeat", tmp_path / "manifest.json", "--out", tmp_path)[0] == 0
    assert not ran


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        ('{"a long key": "two words", "more": [{"n": 1}, "one"]}', 3),
        ('Here:\n```json\n{"text": "two words"}\n```', 2),
        ('{"text": "cut off', None),
        ('{"text": "a raw\nbreak"}', None),
        ('"no object"', None),
    ],
)
def test_the_words_of_an_answer_in_json(answer, words):
    assert prose_words(answer) == words
