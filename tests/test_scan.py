import json
import subprocess
import sys
import time
from pathlib import Path

import pyarrow
import pyarrow.parquet
import pytest
from helpers import json_lines, marked_text
from hypothesis import given
from hypothesis import strategies as st
from test_documents import as_arrow, zipped

from dlmark import InputError, judge
from dlmark.documents import Options, read_documents
from dlmark.scan.corpus import _with_line_numbers, scan_corpus
from dlmark.scan.plan import Job, plan
from dlmark.scan.rows import count_lines, items_of
from dlmark.scan.shards import partial_folder, scan_shard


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
    (folder / "logo.png").write_bytes(b"\x89PNG\r\n\x1a\n" + bytes(range(256)))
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
    expected = judge([record["text"] for record in documents], key)
    assert [result["p_value"] for result in results] == [found.p_value for found in expected]
    assert [summary[name] for name in ("documents", "flagged", "problems")] == [80, 8, 2]
    assert summary["expected_by_chance"] == pytest.approx(0.08)
    assert summary["skipped_files"] == ["inner/logo.png"]
    problems = [problem["source"] for problem in lines_in(output / "problems")]
    assert problems == ["inner/a.jsonl:21", "inner/a.jsonl:22"]

    clean = scan_corpus(output / "clean", Job(corpus.parent / "again", [key], 1e-3), workers=1)
    assert [clean[name] for name in ("documents", "flagged", "problems")] == [72, 0, 0]
    kept = pyarrow.parquet.read_table(next((output / "clean").glob("*.parquet")))
    assert kept.column_names == ["id", "text", "more"]


@given(
    st.lists(st.integers(0, 30), min_size=1, max_size=20),
    st.integers(1, 300),
    st.sampled_from([b"\n", b"\r\n", b"\r", None]),
    st.sampled_from([{}, {"a.jsonl": 7, "a.parquet": 7}]),
)
def test_the_parts_of_a_file_hold_each_row_once(tmp_path_factory, lengths, size, end, earlier):
    records = [{"id": number, "text": "a" * length} for number, length in enumerate(lengths)]
    path = tmp_path_factory.mktemp("parts") / ("a.jsonl" if end else "a.parquet")
    if end:
        path.write_bytes(as_lines(records).replace(b"\n", end))
    else:
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), path, row_group_size=3)
    shards, _, _ = plan(path, Job(path, [], 0.1, is_early=bool(earlier)), max(size, 9), earlier)
    if earlier or end:
        assert len(shards) == (7 if earlier else -(-path.stat().st_size // max(size, 9)))
    numbered = _with_line_numbers(shards, shards, lambda _, some: enumerate(map(count_lines, some)))
    read = [(row.source, row.fields) for shard in numbered for row in items_of(shard, Options())]
    assert read == [(f"{path.name}:{record['id'] + 1}", record) for record in records]


def scanned_here(corpus, key):
    """The output folder of a scan with a clean copy, made without starting workers."""
    job = Job(corpus.parent / "out", [key], 1e-3, clean=True)
    partial_folder(job).mkdir(parents=True)
    for shard in plan(corpus, job, 2**20, {})[0]:
        scan_shard(job, shard)
    return job.output


def test_scan_reads_what_detect_reads_and_copies_no_secret(key, key_file, marked, human, tmp_path):
    (corpus := tmp_path / "corpus").mkdir()
    plain, secret = "Nothing to see.", Path(key_file).read_text()
    records = [{"id": "a", "text": plain}, {"id": "b", "text": marked}]
    files = {
        "a.json": json.dumps(records, indent=1).encode(),
        "b.jsonl": as_lines([*records, {"text": plain, "key": secret}]).replace(b"\n", b"\r"),
        "c.csv": f'id;text\r\na;"{plain}"\r\nb;{marked}\r\n'.encode("utf-16"),
        "d.txt": plain.encode(),
        "e.md": f"{human} {marked} {human}".encode(),
        "f.zip": zipped({"a.txt": plain, "b.txt": marked}),
        "g.zip": zipped({"a.txt": plain, "key.txt": secret}),
        "h.arrow": as_arrow(plain),
        "key.jsonl": json.dumps(json.loads(secret)).encode(),
    }
    for name, content in files.items():
        (corpus / name).write_bytes(content)
    output = scanned_here(corpus, key)
    read = [item for item in read_documents(corpus) if hasattr(item, "text")]
    results = lines_in(output / "results")
    assert [one["p_value"] for one in results] == [judge(item.text, key).p_value for item in read]
    assert [one["source"] for one in results if one["partial"]] == ["e.md"]
    kept = [(Path(item.source).name, item.text) for item in read_documents(output / "clean")]
    names = [
        "a.json:1",
        "b.jsonl:1",
        "c.csv:2",
        "d.txt",
        "f.zip.jsonl:1",
        "g.zip.jsonl:1",
        "h.arrow:1",
    ]
    assert kept == [(name, plain) for name in names]
    assert key.secret.hex().encode() not in b"".join(files_in(output).values())


def test_a_row_stays_unless_one_of_its_texts_has_to_go(key, marked, human, tmp_path):
    (corpus := tmp_path / "corpus").mkdir()
    plain, checksum = (
        " ".join(human.replace(",", "").replace('"', "").split()[80:140]),
        "aB3" * 14 + "A",
    )
    innocent = as_lines(
        [{"text": plain, "sum": checksum}, {"role": "user", "text": marked}, {"n": 1}]
    )
    (corpus / "a.jsonl").write_bytes(innocent + as_lines([{"a": plain, "b": marked}]))
    top, last = f"{plain},,\nName,One,Two\n", f"Bob,{plain},{plain}\n"
    (corpus / "b.csv").write_text(f"{top}Ann,{plain},{marked}\n{last}")
    summary = scan_corpus(
        corpus, Job(output := tmp_path / "out", [key], 1e-3, clean=True), workers=1
    )
    assert [summary[name] for name in ("flagged", "not_judged", "problems")] == [2, 2, 0]
    assert (output / "clean" / "a.jsonl").read_bytes() == innocent
    assert (output / "clean" / "b.csv").read_text() == top + last
    flagged = [one for one in lines_in(output / "results") if one["watermarked"]]
    assert (flagged[1]["field"], flagged[1]["cells"]) == ("Two", {"Name": "Ann"})


def test_a_bad_cell_costs_one_row_and_the_copy_keeps_its_layout(key, marked, tmp_path):
    cells = [b"one", b"\xff", b"three", marked.encode(), b"five", b"six", b"seven"]
    table = pyarrow.table(
        {
            "text": pyarrow.array(cells).view(pyarrow.string()),
            "note": pyarrow.array(list("abcdefg"), pyarrow.string_view()),
        }
    )
    (corpus := tmp_path / "corpus").mkdir()
    codecs = {"text": "ZSTD", "note": "GZIP"}
    pyarrow.parquet.write_table(table, corpus / "a.parquet", row_group_size=3, compression=codecs)
    output = scanned_here(corpus, key)
    assert lines_in(output / "problems") == [
        {"source": "a.parquet:2", "reason": "a cell is not valid UTF-8"}
    ]
    copy = pyarrow.parquet.ParquetFile(output / "clean" / "a.parquet")
    groups = [copy.metadata.row_group(number) for number in range(copy.num_row_groups)]
    assert (copy.schema_arrow, copy.read()["note"].to_pylist()) == (table.schema, list("acefg"))
    assert [group.num_rows for group in groups] == [2, 2, 1]
    assert [groups[0].column(number).compression for number in (0, 1)] == list(codecs.values())


@pytest.mark.slow
def test_ray_gives_the_same_files(corpus, key_file, run, ray_environment):
    local, ray = corpus.parent / "local", corpus.parent / "ray"
    status, out, err = run("scan", corpus, local, "--key", key_file, "--clean")
    assert status == 1
    assert "8 of 80 documents flagged. At most 1 in 1,000 unmarked texts" in out
    assert "2 row(s)" in err
    command = ["scan", corpus, ray, "--key", key_file, "--clean", "--ray"]
    done = subprocess.run(
        [sys.executable, "-m", "dlmark", *command], capture_output=True, env=ray_environment
    )
    assert (done.returncode, done.stdout.decode()) == (status, out), done.stderr
    assert files_in(ray) == files_in(local)


def test_a_killed_scan_resumes_with_nothing_lost_or_doubled(documents, key_file, run, tmp_path):
    (corpus := tmp_path / "corpus").mkdir()
    for number in range(40):
        (corpus / f"{number}.jsonl").write_bytes(as_lines(documents))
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
    assert len(sources) == len(set(sources)) == summary["documents"] == 40 * 80
    assert len(lines_in(tmp_path / "out" / "clean")) == 40 * 72 == 40 * 80 - summary["flagged"]
    assert first.stat().st_mtime_ns == written
    assert summary["flagged_groups"] == 8  # the same eight texts, in every file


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


def test_every_file_has_outputs_of_its_own_whatever_its_name(key, marked, tmp_path):
    (corpus := tmp_path / "corpus").mkdir()
    (corpus / "note.jsonl").mkdir()
    files = {
        "a" * 247 + ".txt": b"one",
        "\u00e9" * 125 + "1.zip": zipped({"a.txt": "two", "b.txt": marked}),
        "\u00e9" * 125 + "2.zip": zipped({"a.txt": "three", "b.txt": marked}),
        "batch.zip": zipped({"a.txt": "four", "b.txt": marked}),
        "batch.zip.jsonl": as_lines([{"text": "five"}]),
        "note": b"six",
        "note.jsonl/a.txt": b"seven",
        "empty.jsonl": b"",
        "blank.jsonl": b"\n\n",
    }
    for name, content in files.items():
        (corpus / name).write_bytes(content)
    job = Job(tmp_path / "out", [key], 1e-3, clean=True)
    summary = scan_corpus(corpus, job, workers=1)
    assert (summary["documents"], summary["problems"]) == (10, 2)
    kept = {item.text for item in read_documents(job.output / "clean")}
    assert kept == {"one", "two", "three", "four", "five", "six", "seven"}
    assert len(files_in(job.output / "results")) == len(files)
    assert scan_corpus(corpus, job, workers=1) == summary

    (corpus / "late.zip").write_bytes(files["batch.zip"])
    scan_corpus(corpus, job, workers=1)
    (corpus / "late.zip.jsonl").write_bytes(files["batch.zip.jsonl"])
    with pytest.raises(InputError, match=r"late\.zip\.jsonl would overwrite"):
        scan_corpus(corpus, job, workers=1)
