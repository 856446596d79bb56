"""`dlmark audit`."""

import base64
import json

import pytest
from helpers import make_key

from dlmark import judge
from dlmark.bench.audit.kinds import kind_of

PRIVATE = "bababe bababi bababo"


@pytest.fixture
def audit(run, bench_options, word_model, human, tmp_path, monkeypatch):
    """Runs it under a key, on two files of prompts."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("dlmark.bench.stepping.STEPS", 2)
    monkeypatch.setattr("dlmark.bench.audit.sections._LONG", 100)
    (tmp_path / "<b>.csv").write_text(f"id;Prompt\r\n1;{PRIVATE}\r\n2;bababu\r\n")
    (tmp_path / "more.txt").write_text("babada\n")
    (tmp_path / "human.txt").write_text(human[:5000])
    models = ("--judge", bench_options[bench_options.index("--judge") + 1])
    sampling = ("--length", 100, "--steps", 50, "--ban-end", "--batch-size", 2, "--cache")

    def audit(key, *flags):
        (tmp_path / "main.key").write_text(key.to_json())
        files = ("<b>.csv", "more.txt", "--key", "main.key", "--human", "human.txt")
        return run("audit", *files, *models, *sampling, *flags)

    return audit


def tables_of(folder):
    sections = json.loads((folder / "audit.json").read_bytes())["sections"]
    blocks = [block for section in sections for block in section["blocks"] if "rows" in block]
    return {block["title"]: {row[0]: row[1:] for row in block["rows"]} for block in blocks}


def answers_in(folder, scheme):
    lines = (path.read_text().splitlines() for path in folder.glob(f"samples/*-{scheme}-*.jsonl"))
    return [json.loads(line)["text"] for some in lines for line in some]


def test_the_report_is_on_the_given_key_and_keeps_its_secret(audit, word_model, tmp_path):
    key, out = make_key("layered", word_model, number=7, strength=2), tmp_path / "audit"
    status, printed, log = audit(key)
    assert status == 0, log
    assert [one.watermarked for one in judge(answers_in(out, "layered"), key)] == [True] * 3

    tables = tables_of(out)
    summary = tables["At a false-positive rate of 0.001"]
    assert [summary["All answers, found"][0][part] for part in ("value", "count")] == [1, 3]
    assert summary["Unmarked answers flagged"][0]["value"] == 0
    assert summary["Human texts flagged"][0]["value"] == 0
    assert summary["Found once a model has reworded it"][0] == "not tested"
    by_file = tables["By the file of prompts"]
    assert {name: row[0] for name, row in by_file.items()} == {"<b>.csv": 2, "more.txt": 1}
    assert "All answers, found" in printed

    page = (out / "audit.html").read_text()
    assert (key.id in page, "<b>" in page, PRIVATE in page) == (True, False, False)
    assert summary["Answers that the mark changed"][0]["value"] == 1
    assert summary["Gap"][0]["value"] > 0
    pairs = (out / "private" / "answers.html").read_text()
    assert ("<mark>" in pairs, "<b>" in pairs, PRIVATE in pairs) == (True, False, True)
    written = b"".join(path.read_bytes() for path in out.rglob("*") if path.is_file())
    for form in (key.secret, key.secret.hex().encode(), base64.b64encode(key.secret)[:20]):
        assert form not in written + printed.encode() + log.encode()

    # A run that was cut off ends the same, and writes only what is missing.
    whole = {path: path.read_bytes() for path in out.glob("samples/*.jsonl")}
    cut, *others = whole
    cut.write_bytes(whole[cut][:-20])
    times = [path.stat().st_mtime_ns for path in others]
    assert audit(key)[:2] == (0, printed)
    assert {path: path.read_bytes() for path in out.glob("samples/*.jsonl")} == whole
    assert [path.stat().st_mtime_ns for path in others] == times

    # Another key's answers are never taken for this one's.
    assert audit(make_key("layered", word_model, number=8), "--count", 1)[0] == 0
    assert tables_of(out)["By the form of the answer"]["prose"][1]["value"] == 1


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--temperature", 0, "--policy", "exact"], "temperature 0"),
        (["--attack", "forged"], "no attack 'forged'"),
        (["--prompt-field", "question"], "--prompt-field"),
        (["--count", 0], "count must be"),
    ],
)
def test_what_cannot_be_audited_is_refused_before_any_writing(
    audit, word_key, tmp_path, flags, cause
):
    status, _, log = audit(word_key, *flags)
    assert (status, cause in log) == (2, True), log
    assert not (tmp_path / "audit").exists()


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ("In 1969, two people walked on the Moon for a while.", "prose"),
        ("", "prose"),
        ("Call it so:\n```py\nf()\n```\nIt returns as soon as the file is there.", "prose"),
        ("Here:\n```python\ndef f(x):\n    return x + 1\n", "code"),
        ('```json\n{"name": "Ada", "born": 1815}\n```', "JSON"),
        ('[{"name": "Ada", "bo', "JSON"),
        ("42", "numbers and tables"),
        ("| Year | Sales |\n| 2020 | 1,200 |", "numbers and tables"),
    ],
)
def test_an_answer_has_a_kind(text, kind):
    assert kind_of(text) == kind
