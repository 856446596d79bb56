"""One rule for a table's header, and the columns that are suggested."""

import csv
import io
import json

import pyarrow
import pyarrow.parquet
import pytest
from helpers import PROSE
from test_documents import CASES, as_xlsx, saved

from dlmark.documents import Options, to_document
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
    return list(FileReader(every_column=True).read(io.BytesIO(data), name, Options(*options)))


def documents(data, name, *options):
    return [to_document(item, *options) for item in items(data, name, *options)]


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
    "long heading": ([["Name", QUESTION], *BODY], ["Name", QUESTION]),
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


def test_the_samples_ask_for_their_column():
    [title], [types] = (items((CASES / n).read_bytes(), n) for n in ("title.csv", "type-cell.csv"))
    assert (title.columns, types.columns) == (
        ("Name", "Essay"),
        ("Name", "Submission type", "Essay"),
    )
    assert types.reason.endswith("choose one with --field, such as 'Essay'")
    assert types.reason_without_flags.endswith("Essay")


def test_a_text_above_the_header_is_named():
    rows = [[C], ["Class", "7B"], ["who", "text"], *BODY[:2]]
    for data, name in ((as_csv(rows), "a.csv"), (as_xlsx(rows), "a.xlsx")):
        above, *found = items(data, name)
        assert (above.source, "above the header" in above.reason) == (f"{name}:1", True)
        assert [row.get("text") for row in found] == [A, B]
        assert C[:50].encode() not in found[0].heading  # which a clean copy keeps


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
