"""What `dlmark detect` gives for many documents."""

import csv
import json

import pytest
from helpers import marked_text

from dlmark.documents.likeness import Groups, bands_of


@pytest.fixture
def table(marked, human, tmp_path):
    rows = [
        ("=1+1", marked),
        ("007", human[500:1500]),
        ("a;=2", f"Dear Ann, {marked}"),
        ("12", None),
    ]
    (folder := tmp_path / "in").mkdir()
    (folder / "a.json").write_text(json.dumps([{"id": id_, "text": text} for id_, text in rows]))
    return folder


def test_a_summary_and_a_status_for_a_find(run, key_file, table, human):
    status, _, err = run("detect", table, "--key", key_file)
    assert status == 1
    assert "2 of 3 documents flagged. At most 1 in 1,000 unmarked texts" in err
    assert "only 1 group(s) of near-identical" in err
    assert run("detect", table, "--key", key_file, "--fail-on-find")[0] == 3
    (table / "a.json").write_text(json.dumps({"text": human}))
    assert run("detect", table, "--key", key_file, "--fail-on-find")[::2] == (0, "")


def test_the_export_keeps_text_as_text_and_is_not_its_own_input(run, key_file, table):
    for _ in range(2):
        run("detect", table, "--key", key_file, "--csv", table / "out.csv")
    with (table / "out.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [(row["id"], row["row"], row["verdict"]) for row in rows] == [
        ("'=1+1", "1", "watermark found"),
        ("'007", "2", "no watermark found"),
        ("a;'=2", "3", "watermark found"),
        ("", "", "could not be read"),
    ]
    assert float(rows[0]["log10_p"]) < -10
    status, _, err = run("detect", table, "--key", key_file, "--csv", table / "a.json")
    assert (status, "not overwritten" in err) == (2, True)


def test_the_report_holds_only_flagged_text_unless_asked(
    run, key_file, table, marked, human, tmp_path
):
    for more, has_all in (([], False), (["--all-text"], True)):
        run("detect", table, "--key", key_file, "--html", tmp_path / "a.html", *more)
        page = (tmp_path / "a.html").read_text()
        assert (human[600:630] in page, marked[100:200] in page) == (has_all, True)
        assert all(words in page for words in ("2 of 3 documents flagged", "(id 007)"))


def test_a_buried_passage_is_found_and_said_to_be_a_part(run, key_file, marked, human, tmp_path):
    (path := tmp_path / "a.txt").write_text(f"{human} {marked} {human}")
    [line] = run("detect", path, "--key", key_file)[1].splitlines()
    assert ": watermark found" in line
    assert "only a part is marked, which --locate shows" in line


def test_form_letters_are_one_group_and_other_texts_are_not(key, human):
    letters, others = Groups(), Groups()
    for number in range(60):
        letters.add(
            bands_of(f"Dear no. {number**5}, {human[900:1300]} ref {number} {human[1300:1600]}")
        )
    for text in (
        *(human[n : n + 500] for n in range(0, 9000, 500)),
        marked_text(key, length=30),
        "",
    ):
        others.add(bands_of(text))
    assert (letters.count, others.count) == (1, 20)
