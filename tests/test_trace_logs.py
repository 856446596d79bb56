"""The commands around the answer log: its secret, its index, and forgetting."""

import gzip
import json
import re
import shutil
import sqlite3
import threading
from contextlib import closing

import pytest
from answer_logs import KEY, SECRET, prose, write
from helpers import ROOT, json_lines, make_key

from dlmark.bench.office import as_docx, as_pdf
from dlmark.documents import Document, read_documents
from dlmark.documents.base import Gap
from dlmark.trace import forgetting, secrets
from dlmark.trace.documents import rows_of
from dlmark.trace.index import Index
from dlmark.trace.secrets import Secret, WritingSecret

A, B, C = (prose(seed) for seed in range(3))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("keys", "logs"):
        (tmp_path / name).mkdir()
    KEY.save("keys/main.key")
    return tmp_path


@pytest.fixture
def traced(run, folder):
    def traced(text, log="logs", key="keys"):
        (folder / "text.txt").write_bytes(text.encode())
        status, out, err = run("trace", "text.txt", "--key", key, "--answer-log", log, "--json")
        [row] = json_lines(out)
        assert status == (not row["fully_searched"]), err
        return row

    return traced


@pytest.fixture
def named(traced):
    return lambda *texts, **how: [
        "+".join(one["id"] for one in traced(text, **how)["answers"]) for text in texts
    ]


def test_the_command_says_whose_answer_it_is_and_what_was_changed(run, folder):
    write("logs/a.jsonl", {"chat-1": A}, user="ann")
    write("logs/b.jsonl", {"chat-2": B}, caller="\x1b[2Jother")
    changed = A.replace(A.split()[20], "worsen\x1b", 1)
    (folder / "a.txt").write_text(f"{changed} {B} Nobody wrote this.")
    status, out, err = run("trace", "a.txt", "gone.txt", "--key", "keys", "--answer-log", "logs")
    assert (status, "gone.txt" in err, "\x1b" in out) == (1, True, False)
    assert out.startswith("a.txt: traced, not verbatim\n")
    user = run("log", "user", "ann", "--key", "keys")[1].split()[0]
    assert re.search(rf"characters 0-\d+: answer chat-1, 20\S+Z, caller acme, user {user}\n", out)
    assert re.search(r"(?s)answer chat-2.*: changed\n.*worsen.*: added\n  \| Nobody wrote", out)


def test_documents_are_read_as_detect_reads_them(run, folder):
    write("log", {"a": A, "b": B})
    (texts := folder / "texts").mkdir()
    (texts / "a.docx").write_bytes(as_docx(A))
    (texts / "b.pdf").write_bytes(as_pdf(B))
    (texts / "c.csv").write_text(f"id,text\n7,{B}\n8,{C}\n")
    status, out, _ = run("trace", texts, "--key", "keys/main.key", "--answer-log", "log", "--json")
    rows = [(row["verbatim"], [one["id"] for one in row["answers"]]) for row in json_lines(out)]
    assert (status, rows) == (0, [(True, ["a"]), (True, ["b"]), (True, ["b"]), (False, [])])


def test_a_text_that_was_not_all_read_is_not_verbatim(folder):
    write(log := folder / "log", {"a": A})
    document = Document(0, "a.pdf", A, unread=(Gap("page 2, which is a picture"),))
    [row] = rows_of([document], Index(log, [SECRET]))
    assert (row["traced"], row["verbatim"], row["fully_searched"]) == (True, False, False)


def test_an_older_log_matches_by_its_whole_hash(traced, folder):
    release = ROOT / "tests" / "release" / "274b747" / "service"
    shutil.copy(release / "answers.jsonl", "logs")
    text, first = (
        (release / "logged.txt").read_bytes().decode(),
        json_lines((release / "answers.jsonl").read_text())[0],
    )
    for form in (text, f"{text}\n", f"{text}\r\n"):
        row = traced(form)
        assert [(one["id"], one["caller"]) for one in row["answers"]] == [(first["id"], "acme")]
        assert row["verbatim"]
    row = traced(text[1:-5])
    assert (row["answers"], "3 older answer(s)" in row["caveats"][-1]) == ([], True)


def test_the_index_follows_the_logs(named, folder):
    log = folder / "logs" / "a.jsonl"
    (folder / "logs" / "notes.txt").write_text("Not a log.")
    write(log, {"a": A})
    assert named(A, B) == ["a", ""]
    with log.open("a") as file:
        file.write('{"time": "20')  # a kill
    assert named(A) == ["a"]
    write(log, {"b": B})
    assert named(A, B) == ["a", "b"]

    (packed := log.with_suffix(".1.gz")).write_bytes(gzip.compress(log.read_bytes()))
    assert named(A) == ["a"]  # once, though it is in both
    log.write_bytes(b"")  # as logrotate's copytruncate does
    write(log, {"c": C})
    assert named(A, B, C) == ["a", "b", "c"]
    log.write_text(log.read_text().replace('"id": "c"', '"id": "d"'))
    packed.unlink()
    assert named(A, B, C) == ["", "", "d"]


def test_only_new_lines_are_read_also_after_a_rotation(named, folder, monkeypatch):
    write(log := folder / "logs" / "a.jsonl", {"a": A})
    named(A)
    write(log, {"b": B})
    log.rename(log.with_suffix(".1"))
    write(log, {"c": C})
    read = []
    monkeypatch.setattr("dlmark.trace.logs.parsed", lambda raw: read.append(raw) or json.loads(raw))
    assert named(A, B, C) == ["a", "b", "c"]
    assert sorted(json.loads(raw)["id"] for raw in read) == ["b", "c"]


@pytest.mark.parametrize(
    "damage",
    [None, lambda held: held[:5000], lambda held: held[:200] + b"\xff" * len(held), lambda _: b"?"],
)
def test_a_deleted_or_damaged_index_is_made_anew(named, folder, damage):
    write("log", {"a": A})
    named(A, log="log")
    index = folder / "log.sqlite"
    assert index.stat().st_mode & 0o777 == 0o600
    index.write_bytes(damage(index.read_bytes())) if damage else index.unlink()
    assert named(A, log="log") == ["a"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["index", "--answer-log", "nowhere"], "No such file"),
        (["index", "--answer-log", "keys/main.key"], "not an answer log"),
        (["index", "--answer-log", "log", "--index", "keys/main.key"], "not overwritten"),
        (["index", "--answer-log", "log", "--index", "no/where"], "--index"),
        (["forget", "--answer-log", "log"], "say what to remove"),
        (["forget", "--answer-log", "log", "--before", "1/2/2026"], "YYYY-MM-DD"),
        (["forget", "--answer-log", "log", "--older-than", "-1"], "--older-than"),
    ],
)
def test_a_wrong_command_changes_nothing(run, folder, arguments, cause):
    write("log", {"a": A})
    before = {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    status, _, err = run("log", *arguments, "--key", "keys")
    assert (status, cause in err) == (2, True)
    assert {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()} == before


def test_what_could_not_be_searched_gives_no_clean_result(traced, folder):
    assert traced(A)["verdict"] == "not fully checked"  # there is no log yet
    write("logs/a", {"a": A}, key=(other := make_key(number=31)))
    part = A[: len(A) // 2]
    row = traced(part)
    assert (row["verdict"], "another secret" in row["caveats"][-1]) == ("not fully checked", True)
    other.save("keys/other.key")
    assert traced(part)["traced"]
    (log := folder / "logs" / "a").write_text(log.read_text()[:-20] + 'AAAA"}\n')
    assert traced(part)["verdict"] == "not fully checked"


def test_the_secret_outlives_its_key_but_not_a_leak(run, named, folder, monkeypatch):
    monkeypatch.setattr(secrets, "_SECONDS_BETWEEN_LOOKS", 0)
    write("logs/a", {"a": A}, secret=(writing := WritingSecret(["keys"], KEY)))
    kept = folder / "keys.trace"
    assert kept.stat().st_mode & 0o777 == 0o600
    assert "secret" in next(read_documents(kept)).reason
    (new := make_key(number=31)).save("keys/next.key")
    run("key", "retire", "keys/main.key")
    assert writing.current(new) == WritingSecret(["keys"], new).current(new) == SECRET

    run("key", "compromise", "keys/main.key", "--since", "2026-03-01")
    assert writing.current(new) == Secret.of(new)
    write("logs/a", {"b": B}, key=new, secret=writing)
    (folder / "keys" / "main.key").unlink()
    assert WritingSecret(["keys"], new).current(new) == Secret.of(new)
    for key in ("keys", "keys/", "keys/next.key"):
        assert named(f"{A} {B}", key=key)[0] in ("a+b", "b+a")


def test_the_secret_may_be_the_operators_own_and_its_folder_read_only(folder, caplog):
    assert WritingSecret(["nowhere/keys"], KEY).current(KEY) == SECRET
    assert "keep retired keys" in caplog.text
    (folder / "keys.trace").write_text("ab" * 32 + "\n")
    assert WritingSecret(["keys"], KEY).current(KEY) == Secret(b"\xab" * 32)
    (folder / "keys.trace").write_text("ab" * 31)
    with pytest.raises(ValueError, match=r"keys\.trace:1: a trace secret is 64"):
        WritingSecret(["keys"], KEY)


@pytest.mark.parametrize(
    ("flags", "left"),
    [
        (["--caller", "leaving"], ["old-id", "", "c-id"]),
        (["--older-than", 30], ["", "b-id", "c-id"]),
        (["--before", "2020-01-02"], ["", "b-id", "c-id"]),
        (["--user", "ann", "--key", "keys"], ["old-id", "b-id", ""]),
    ],
)
def test_forgetting_leaves_nothing_in_the_logs_or_an_index(run, named, folder, flags, left):
    write(old := folder / "old", {"old-id": A})
    aged = re.sub(r"\d{4}-\d\d-\d\d", "2020-01-01", old.read_text(), count=1)
    old.unlink()
    (folder / "logs" / "old.gz").write_bytes(gzip.compress(aged.encode()))
    write("logs/new", {"b-id": B}, caller="leaving")
    write("logs/new", {"c-id": C}, user="ann")
    (folder / "logs" / "new").chmod(0o640)
    [gone] = set(named(A, B, C)) - set(left)
    named(B, log="logs/new")  # which has an index of its own

    command = ("log", "forget", "--answer-log", "logs", *flags)
    assert run(*command, "--dry-run")[1] == "Would remove 1 line(s).\n"
    assert run(*command)[1] == "Removed 1 line(s).\n"
    for path in (folder / "logs").iterdir():
        content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        assert gone.encode() not in content
    with closing(sqlite3.connect("logs/dlmark-trace.sqlite")) as index:
        orphans = (
            "FROM anchors WHERE hash_and_answer & 0xffffffff NOT IN (SELECT number FROM answers)"
        )
        assert index.execute(f"SELECT count(*) {orphans}").fetchone() == (0,)
    assert named(A, B, C) == left
    assert (folder / "logs" / "new").stat().st_mode & 0o777 == 0o640


def test_no_answer_is_lost_that_is_logged_during_forgetting(run, named, folder, monkeypatch):
    write("logs/a", {"gone": prose(9)}, caller="leaving")
    with (folder / "logs" / "a").open("a") as file:
        file.write('{"time": "2026-01-01T00:00:00Z", "caller": "leaving", "ke')
    copy, server = forgetting._copy, threading.Thread(target=write, args=["logs/a", {"b": B}])
    answers = [lambda: write("logs/a", {"a": A}), lambda: server.start() or server.join(0.3)]

    def with_an_answer_after(*arguments):
        """The second comes when all is copied, and opens the file that is about to go."""
        copied = copy(*arguments)
        answers.pop(0)()
        return copied

    monkeypatch.setattr(forgetting, "_copy", with_an_answer_after)
    assert "Removed 2" in run("log", "forget", "--answer-log", "logs", "--caller", "leaving")[1]
    server.join()
    assert named(A, B) == ["a", "b"]
    assert "leaving" not in (folder / "logs" / "a").read_text()
