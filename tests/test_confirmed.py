"""`confirmed` and the caveats, in saved files and in every output of `detect` and `scan`."""

import csv
import json
import textwrap

import pytest
from helpers import MODERNBERT, json_lines, make_key, marked_text
from test_documents import as_docx, as_html, as_pdf, texts
from test_scan import lines_in

from dlmark import judge
from dlmark.documents.export import COLUMNS


@pytest.fixture(scope="module")
def layered():
    return make_key("layered", MODERNBERT)


@pytest.fixture(scope="module")
def sealed(layered):
    return marked_text(layered, length=200)


def test_200_tokens_are_confirmed_however_they_are_saved(layered, sealed):
    files = {
        "a.docx": as_docx(sealed),
        "a.html": as_html(sealed),
        "a.pdf": as_pdf(sealed),
        "a.txt": textwrap.fill(sealed, 40).replace("\n", "\r\n").encode(),
    }
    found = judge([texts(data, name)[0] for name, data in files.items()], layered)
    assert [one.confirmed for one in found] == [True] * len(files)


@pytest.fixture
def folder(layered, sealed, human, tmp_path):
    """Of a confirmed text, one without any long run, and an unmarked one."""
    words = marked_text(layered, length=600, seed=1).split()
    shuffled = [" ".join(words[start : start + 3]) for start in range(0, len(words), 3)][::-1]
    (folder := tmp_path / "in").mkdir()
    for name, text in (("a", sealed), ("b", " ".join(shuffled)), ("c", human[:900])):
        (folder / f"{name}.txt").write_text(text)
    layered.save(tmp_path / "a.key")
    return folder


def rows_of(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_every_output_says_what_is_confirmed(folder, layered, run, tmp_path):
    found = judge([path.read_text() for path in sorted(folder.iterdir())], layered)
    expected = [(one.confirmed, one.caveat) for one in found]
    assert [(one.watermarked, one.confirmed) for one in found[:2]] == [(True, True), (True, False)]
    key, table, page = ("--key", tmp_path / "a.key"), tmp_path / "a.csv", tmp_path / "a.html"
    earlier = "id,source,row,verdict,watermarked,partial,p_value,log10_p,tokens,key_id,tag,passages"
    table.write_text(earlier := f"{earlier},unread,guessed_encoding,problem", "utf-8-sig")
    assert ",".join(COLUMNS).startswith(earlier)

    _, out, err = run("detect", folder, *key, "--csv", table, "--html", page)
    first, second, _ = out.split(f"{folder}/")[1:]
    assert (found[0].caveat in first, ", confirmed\n" in first) == (True, True)
    assert (found[1].caveat in second, ", confirmed" in second) == (True, False)
    assert "1 of the flagged was confirmed" in err
    assert [
        (row["confirmed"] == "True", row["caveat"] or None) for row in rows_of(table)
    ] == expected
    assert [row["confirmed_passages"] for row in rows_of(table)] == ["1", "0", "0"]
    report = page.read_text().replace("&#39;", "'")
    assert (found[0].caveat in report, found[1].caveat in report) == (True, True)
    assert report.count("<td>yes</td>") == 1

    summary = json.loads(run("scan", folder, tmp_path / "out", *key, "--json", "--locate")[1])
    assert (summary["confirmed"], len(summary["caveats"])) == (1, 2)
    printed = json_lines(run("detect", folder, *key, "--json", "--locate")[1])
    for records in (printed, lines_in(tmp_path / "out" / "results")):
        assert [(one["confirmed"], one.get("caveat")) for one in records] == expected
        assert records[0]["spans"][0]["confirmed"]


def test_a_compromised_key_and_one_not_tried_are_shown(key, marked, human, run, tmp_path):
    key.with_state("compromised", since="2026-03-01").save(tmp_path / "a.key")
    lost = json.loads((other := make_key("pair", MODERNBERT, 1)).to_json())
    lost["tokenizer"]["name"] = str(tmp_path / "gone")
    (tmp_path / "b.key").write_text(json.dumps(lost))
    (path := tmp_path / "a.json").write_text(json.dumps([{"text": marked}, {"text": human[:900]}]))
    keys = ("--key", tmp_path / "a.key", "--key", tmp_path / "b.key")
    table, page, output = tmp_path / "a.csv", tmp_path / "a.html", tmp_path / "out"

    status, out, err = run("detect", path, *keys, "--csv", table, "--html", page)
    for shown in (out, err, page.read_text()):
        assert (status, "2026-03-01" in shown, other.id in shown) == (1, True, True)
    assert [
        (row["compromised_since"], row["keys_not_tried"].lstrip("'")) for row in rows_of(table)
    ] == [
        ("'2026-03-01", other.id),
        ("", other.id),
    ]
    assert "--clean needs every key" in run("scan", path, output, *keys, "--clean")[2]
    status, out, _ = run("scan", path, output, *keys, "--json", "--workers", 1)
    summary, [first, second] = json.loads(out), lines_in(output / "results")
    assert (status, summary["compromised"], summary["not_fully_checked"]) == (1, 1, 1)
    assert (first["compromised_since"], second["keys_not_tried"]) == ("2026-03-01", [other.id])
    (tmp_path / "b.key").write_text(other.to_json())
    assert "another set of untried keys" in run("scan", path, output, *keys)[2]
