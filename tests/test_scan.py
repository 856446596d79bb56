import json
import subprocess
import sys
import time
from contextlib import ExitStack

import pyarrow
import pyarrow.parquet
import pytest
from helpers import json_lines, marked_text
from hypothesis import given
from hypothesis import strategies as st

from dlmark import detect
from dlmark.scan import rows
from dlmark.scan.corpus import scan_corpus
from dlmark.scan.plan import Job, Shard


@pytest.fixture(scope="module")
def documents(key, human):
    return [
        {
            "id": number,
            "text": marked_text(key, seed=number, length=60)
            if number % 10 == 3
            else human[number * 100 :][:600],
        }
        for number in range(80)
    ]


def as_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records).encode()


@pytest.fixture
def corpus(documents, tmp_path):
    (folder := tmp_path / "corpus" / "inner").mkdir(parents=True)
    (folder / "a.jsonl").write_bytes(as_lines(documents[:20]) + b'broken\n{"text": null}')
    for name, part in (("b.jsonl.gz", documents[20:40]), ("c.jsonl.zst", documents[40:60])):
        with pyarrow.output_stream(folder.parent / name) as file:
            file.write(as_lines(part))
    table = pyarrow.Table.from_pylist([{**record, "more": 1.5} for record in documents[60:]])
    pyarrow.parquet.write_table(table, folder.parent / "d.parquet", row_group_size=7)
    (folder / "README.md").write_text("Not a table.")
    return folder.parent


def lines_in(folder):
    paths = sorted(folder.rglob("*.jsonl"))
    return [line for path in paths for line in json_lines(path.read_text())]


def files_in(folder):
    paths = (path for path in folder.rglob("*") if path.is_file() and ".state" not in path.parts)
    return {path.relative_to(folder): path.read_bytes() for path in paths}


def test_every_document_is_judged_once_and_the_marked_are_left_out(corpus, documents, key):
    output = corpus.parent / "out"
    summary = scan_corpus(corpus, Job(output, [key], 1e-3, clean=True), shard_bytes=4000)
    results = sorted(lines_in(output / "results"), key=lambda result: result["id"])
    expected = detect([record["text"] for record in documents], key)
    assert [result["p_value"] for result in results] == [found.p_value for found in expected]
    assert [summary[name] for name in ("documents", "flagged", "problems")] == [80, 8, 2]
    assert summary["expected_by_chance"] == pytest.approx(0.08)
    assert summary["skipped_files"] == ["inner/README.md"]
    problems = [problem["source"] for problem in lines_in(output / "problems")]
    assert problems == ["inner/a.jsonl:21", "inner/a.jsonl:22"]

    clean = scan_corpus(output / "clean", Job(corpus.parent / "again", [key], 1e-3), workers=1)
    assert [clean[name] for name in ("documents", "flagged", "problems")] == [72, 0, 0]
    kept = pyarrow.parquet.read_table(next((output / "clean").glob("*.parquet")))
    assert kept.column_names == ["id", "text", "more"]


@given(st.lists(st.integers(0, 30), min_size=1, max_size=20), st.integers(1, 9), st.booleans())
def test_the_parts_of_a_file_hold_each_row_once(tmp_path_factory, lengths, parts, is_parquet):
    records = [{"id": number, "text": "a" * length} for number, length in enumerate(lengths)]
    path = tmp_path_factory.mktemp("parts") / ("a.parquet" if is_parquet else "a.jsonl")
    if is_parquet:
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), path, row_group_size=3)
    else:
        path.write_bytes(as_lines(records))
    read = []
    for part in range(parts):
        shard = Shard(path, path.name, path.stat().st_size, part, parts)
        with ExitStack() as files:
            reader = (rows.Parquet if is_parquet else rows.JsonLines)(shard, "text", None, files)
            read += [(row.source, row.fields) for batch in reader.batches() for row in batch]
    assert read == [(f"{path.name}:{record['id'] + 1}", record) for record in records]


def test_ray_gives_the_same_files(corpus, key_file, run):
    local, ray = corpus.parent / "local", corpus.parent / "ray"
    status, out, err = run("scan", corpus, local, "--key", key_file, "--clean")
    assert status == 1
    assert "8 of 80 documents flagged. Chance alone would flag up to 0.08" in out
    assert "2 row(s)" in err
    command = ["scan", corpus, ray, "--key", key_file, "--clean", "--ray"]
    done = subprocess.run([sys.executable, "-m", "dlmark", *command], capture_output=True)
    assert (done.returncode, done.stdout.decode()) == (status, out), done.stderr
    assert files_in(ray) == files_in(local)


def test_a_killed_scan_resumes_with_nothing_lost_or_doubled(documents, key_file, run, tmp_path):
    (corpus := tmp_path / "corpus").mkdir()
    for number in range(40):
        (corpus / f"{number}.jsonl").write_bytes(as_lines(documents * 2))
    command = ["scan", corpus, tmp_path / "out", "--key", key_file, "--clean", "--workers", "1"]
    with subprocess.Popen([sys.executable, "-m", "dlmark", *command]) as process:
        while not (done := list(tmp_path.glob("out/.state/done/*.json"))):
            assert process.poll() is None
            time.sleep(0.005)
        process.kill()
    assert not (tmp_path / "out" / "summary.json").exists()
    first = tmp_path / "out" / "results" / done[0].with_suffix(".jsonl").name
    written = first.stat().st_mtime_ns

    summary = json.loads(run(*command, "--json")[1])
    sources = [result["source"] for result in lines_in(tmp_path / "out" / "results")]
    assert len(sources) == len(set(sources)) == summary["documents"] == 40 * 160
    assert len(lines_in(tmp_path / "out" / "clean")) == 40 * 144 == 40 * 160 - summary["flagged"]
    assert first.stat().st_mtime_ns == written


def test_a_cut_off_file_is_reported_after_its_good_rows(documents, key, tmp_path):
    with pyarrow.output_stream(path := tmp_path / "a.jsonl.gz") as file:
        file.write(as_lines({**record, "id": n} for n, record in enumerate(documents * 40)))
    path.write_bytes(path.read_bytes()[:-500])
    summary = scan_corpus(path, Job(tmp_path / "out", [key], 1e-3), workers=1)
    assert summary["documents"] > 2000
    assert "cannot be read to its end" in lines_in(tmp_path / "out" / "problems")[-1]["reason"]


def test_an_output_folder_belongs_to_one_scan(corpus, key_file, run):
    def refusal(output, *options):
        status, _, err = run("scan", corpus, output, "--key", key_file, *options)
        assert status == 2
        return err

    run("scan", corpus, output := corpus.parent / "out", "--key", key_file, "--workers", 1)
    assert "another fpr" in refusal(output, "--fpr", 0.01)
    (corpus / "inner" / "a.jsonl").write_text("")
    assert "another version of inner/a.jsonl" in refusal(output)
    assert "outside the input" in refusal(corpus / "out")
    assert "not empty" in refusal(corpus.parent)
