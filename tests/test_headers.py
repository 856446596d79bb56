"""One rule for a table's header, and the columns that are suggested."""

import csv
import io
import json

import pyarrow
import pyarrow.parquet
import pytest
from helpers import PROSE
from hypothesis import given
from hypothesis import strategies as st
from test_documents import CASES, as_xlsx, saved

from dlmark.documents import Options, to_documents
from dlmark.documents.columns import Survey, cells_of, own_name
from dlmark.documents.files import FileReader

WORDS = " ".join(PROSE.replace(";", ",").split())
A, B, C = (WORDS[start : start + 300].strip() for start in (500, 1500, 2500))
QUESTION = ("Describe a place that you know well, and say why. " * 6).strip()
BODY = [["Ann", A], ["Bob", B], ["Cy", C]]


def as_csv(rows, delimiter=","):
    """With rows of one width, as a spreadsheet saves them."""
    width = max(map(len, rows))
    writer = csv.writer(buffer := io.StringIO(), delimiter=delimiter)
    writer.writerows([*row, *[""] * (width - len(row))] for row in rows)
    return buffer.getvalue().encode()


def items(data, name, *options):
    return list(FileReader().read(io.BytesIO(data), name, Options(*options)))


def documents(data, name, *options):
    return [one for item in items(data, name, *options) for one in to_documents(item, *options)]


def surveyed(data, name):
    survey = Survey()
    for item in items(data, name):
        survey.add(item)
    return survey.columns, survey.text_column, survey.name_column


TABLES = {
    "title": ([["Class 7B"], [], ["Name", "Essay"], *BODY], ["Name", "Essay"]),
    "title that reads text": ([["Text"], ["Name", "Essay"], *BODY], ["Name", "Essay"]),
    "preamble": ([["Klasse", "7B"], [], ["Kind", "Aufsatz"], *BODY], ["Kind", "Aufsatz"]),
    "close preamble": ([["Class", "7B"], ["Pupil", "Essay"], *BODY], ["Pupil", "Essay"]),
    "blank first cell": ([["Title"], ["", "Essay"], *BODY], ["column A", "Essay"]),
    "note": ([["Kind", "Aufsatz"], ["Ann", A, "late"], *BODY[1:]], ["Kind", "Aufsatz", "column C"]),
    "label": ([["Teacher name:", "Ms A"], ["Kind", "Aufsatz"], *BODY], ["Kind", "Aufsatz"]),
    "title with a name": ([["Teacher name", "Ms A"], ["Name", "Essay"], *BODY], ["Name", "Essay"]),
    "no header": (BODY, ["column A", "column B"]),
    "cell that reads text": (
        [["Kind", "Aufsatz", "Art"], ["Ann", A, "text"], ["Bob", B, "file"], ["Cy", C, "text"]],
        ["Kind", "Aufsatz", "Art"],
    ),
}


@pytest.mark.parametrize("kind", TABLES)
def test_one_rule_holds_in_csv_and_workbooks(kind):
    rows, columns = TABLES[kind]
    files = [(as_csv(rows, mark), "a.csv") for mark in ",;\t"] + [(as_xlsx(rows), "a.xlsx")]
    for data, name in files:
        assert surveyed(data, name) == (columns, columns[1], columns[0])
        found = documents(data, name, columns[1], columns[0])
        assert [[one.id, one.text] for one in found] == BODY
        assert found[-1].row == len(rows)
        assert [(one.field, one.text) for one in documents(data, name)] == [
            (columns[1], text) for _, text in BODY
        ]


def test_the_samples_need_no_option_and_a_wrong_one_gets_a_hint():
    for name in ("title.csv", "type-cell.csv"):
        assert {one.field for one in documents((CASES / name).read_bytes(), name)} == {"Essay"}
    [wrong] = items((CASES / "type-cell.csv").read_bytes(), "a.csv", "body")
    assert wrong.columns == ("Name", "Submission type", "Essay")
    assert wrong.reason.endswith("choose one with --field, such as 'Essay'")
    assert wrong.reason_without_flags.endswith("Essay")


def test_a_row_with_prose_is_a_header_only_if_the_caller_names_it():
    table = as_csv([["Name", QUESTION], *BODY])
    assert [one.text for one in documents(table, "a.csv")] == [QUESTION, A, B, C]
    for options in ((QUESTION, "Name"), (None, "Name")):
        assert [[one.id, one.text] for one in documents(table, "a.csv", *options)] == BODY


def test_a_text_above_the_header_is_judged():
    rows = [[C], ["Class", "7B"], ["who", "text"], *BODY[:2]]
    for data, name in ((as_csv(rows), "a.csv"), (as_xlsx(rows), "a.xlsx")):
        found = documents(data, name, None, "who")
        assert [(one.id, one.text) for one in found] == [(f"{name}:1", C), *map(tuple, BODY[:2])]


@given(
    st.sampled_from([[], [["Class 7B"], []], [["Teacher:", "Ms A"]], [[QUESTION]]]),
    st.lists(st.sampled_from(["Name", "Essay", "", "Answer", "Student"]), max_size=3),
    st.lists(st.lists(st.sampled_from(["Ann", "", "7", None]), min_size=3, max_size=3), max_size=5),
    st.sampled_from(",;\t"),
)
def test_no_cell_of_prose_is_missed_whatever_the_header(title, header, body, mark):
    body = [
        [f"{A} {row}, {column}" if cell is None else cell for column, cell in enumerate(cells)]
        for row, cells in enumerate([*body, ["Bob", None, ""]])
    ]
    rows = [*title, header, *body]
    judged = {getattr(one, "text", None) for one in documents(as_csv(rows, mark), "a.csv")}
    assert {cell for row in rows for cell in row if len(cell) > 100} <= judged


def test_columns_of_prose_that_are_left_out_are_named(run, key_file, tmp_path):
    (path := tmp_path / "a.csv").write_bytes(as_csv([["text", "Draft", "Prompt"], [A, B, C]]))
    for options, left_out in (((), "Draft, Prompt"), (("--field", "draft"), "Prompt, text")):
        status, out, err = run("detect", path, "--key", key_file, *options)
        assert (status, len(out.splitlines())) == (0, 1)
        assert f"were not checked: {left_out}." in err


def test_a_text_column_without_prose_hides_no_other():
    table = pyarrow.Table.from_pylist([{"text": "yes", "a": A, "b": B}])
    parquet = saved(lambda file: pyarrow.parquet.write_table(table, file))
    for file in ((as_csv([["text", "a", "b"], ["yes", A, B]]), "a.csv"), (parquet, "a.parquet")):
        assert [one.text for one in documents(*file)] == ["yes", A, B]


def test_a_note_past_the_header_costs_no_row_if_the_text_is_quoted():
    first, second = documents(b'id,text\n1,"a, b",late\n2,c, d\n', "a.csv", "text")
    assert (first.text, "more cells" in second.reason) == ("a, b", True)


def test_each_sheet_has_its_own_column_of_names():
    book = as_xlsx([["Name", "text"], BODY[0]], [["No", "Pupil", "text"], [1, *BODY[1]]])
    assert [one.id for one in documents(book, "a.xlsx", "text", "Name")] == ["Ann", "Bob"]
    assert list(map(own_name, items(book, "a.xlsx"))) == ["Ann", "Bob"]
    assert all("--id-field" in one.reason for one in documents(book, "a.xlsx", "text", "Nmae"))


def test_columns_are_suggested_in_every_kind_of_table():
    records = [
        {"n": number, "task": QUESTION * 2, "class": "7B", "who": who, "answer": text}
        for number, (who, text) in enumerate(BODY)
    ]
    table = pyarrow.Table.from_pylist(records)
    parquet = saved(lambda file: pyarrow.parquet.write_table(table, file))
    for data, name in ((json.dumps(records).encode(), "a.json"), (parquet, "a.parquet")):
        assert surveyed(data, name) == (list(records[0]), "answer", "who")
        assert cells_of(items(data, name, "answer")[1]) == {"n": "1", "class": "7B", "who": "Bob"}
