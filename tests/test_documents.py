import csv
import gzip
import io
import json
import textwrap

import docx
import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st
from reportlab.pdfgen.canvas import Canvas

from dlmark import detect
from dlmark.documents import Document, Problem, base, read_documents, read_stream

FRENCH = "Le vieux port était très calme, à côté du café où l\u2019été s\u2019achève. " * 8
RUSSIAN = "Старый порт был очень тихим, и лодки медленно качались на воде. " * 8
JAPANESE = "古い港はとても静かで、小さな船が水の上でゆっくりと揺れていました。" * 8


def read(data, name, field="text"):
    items = read_stream(io.BytesIO(data), name, field=field)
    return [base.to_document(item, field) for item in items]


def texts(data, name, **options):
    return [getattr(item, "text", item) for item in read(data, name, **options)]


def saved(write):
    write(buffer := io.BytesIO())
    return buffer.getvalue()


def as_pdf(text):
    canvas = Canvas(None)
    for number, line in enumerate(textwrap.wrap(text, 80)):
        canvas.drawString(40, 800 - 14 * (number % 10), line)
        if number % 10 == 9:
            canvas.showPage()
    canvas.rect(10, 10, 20, 20)
    return canvas.getpdfdata()


def as_docx(text):
    document, half = docx.Document(), text.index(" ", len(text) // 2)
    paragraph = document.add_paragraph()
    for start in range(0, half, 7):  # Word cuts runs in the middle of words
        paragraph.add_run(text[start : min(start + 7, half)])
    document.add_table(1, 1).cell(0, 0).text = text[half:]
    return saved(document.save)


def as_html(text):
    body = "".join(f"<i>{text[start : start + 9]}</i>" for start in range(0, len(text), 9))
    return f"<title>No</title><p>{body}</p><script>hidden()</script>".encode()


def as_parquet(text):
    table = pyarrow.table({"n": [1], "text": [text]})
    return saved(lambda file: pyarrow.parquet.write_table(table, file))


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("a.md", lambda text: text.encode("utf-16")),
        ("a.HTM", as_html),
        ("a.pdf", as_pdf),
        ("a.docx", as_docx),
        ("a.jsonl.gz", lambda text: gzip.compress(json.dumps({"text": text}).encode())),
        ("a.json", lambda text: json.dumps([{"text": text}], indent=1).encode()),
        ("list.jsonl", lambda text: json.dumps([{"text": text}], indent=1).encode()),
        ("a.csv", lambda text: f"n,text\r\n1,{text}\r\n".encode("utf-8-sig")),
        ("a.parquet", as_parquet),
    ],
)
def test_the_mark_survives_each_format(name, write, key, marked):
    [text] = texts(write(marked), name)
    assert text.split() == marked.split()
    assert detect(text, key).log10_p < 0.8 * detect(marked, key).log10_p


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        *((FRENCH, name) for name in ("utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252")),
        *((RUSSIAN, name) for name in ("utf-8", "cp1251", "koi8-r")),
        *((JAPANESE, name) for name in ("utf-8", "shift_jis", "euc-jp")),
    ],
    ids=lambda value: value[:9],
)
def test_common_encodings_are_read(text, encoding):
    assert texts(text.encode(encoding), "a.txt") == [text]


@given(
    st.lists(st.text("ab ,;\t\"'\n\u00e9", max_size=30).map("x{}".format), min_size=1, max_size=5),
    st.sampled_from(",;\t|"),
    st.sampled_from(["", "Export of Monday\r\n\r\n"]),
)
def test_a_spreadsheets_csv_comes_back_whole(cells, delimiter, title):
    writer = csv.writer(buffer := io.StringIO(), delimiter=delimiter)
    writer.writerows([["ID", " Body"], *enumerate(cells), ["", ""]])
    assert texts((title + buffer.getvalue()).encode("utf-8-sig"), "a.csv", field="body") == cells


@given(st.binary(max_size=60), st.sampled_from(["txt", "html", "pdf", "docx", "jsonl", "csv"]))
def test_any_bytes_give_a_document_or_a_problem(data, suffix):
    items = read(data, f"a.{suffix}")
    assert items
    assert all(isinstance(item, Document | Problem) for item in items)


def test_bad_rows_are_named_and_the_rest_go_on():
    lines = (
        b'{"text": "a", "id": 7.0}\n{"text": \n[1]\n{"body": "b"}\n{"text": 3}\n\xff\n{"text": "c"}'
    )
    items = read(lines, "a.jsonl")
    assert [item.source for item in items] == [f"a.jsonl:{line}" for line in range(1, 8)]
    assert (items[0].id, items[-1].text) == (7, "c")
    causes = ["not valid JSON", "not a JSON object", "--field", "not text", "not UTF-8"]
    assert all(cause in item.reason for cause, item in zip(causes, items[1:6], strict=True))


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("scan.pdf", as_pdf(""), "the PDF has no text"),
        ("a.docx", b"plain", "cannot be read as docx"),
        ("a.doc", b"", "does not read doc"),
        ("a.csv", b"id,body\n1,b\n", "no field 'text' among: id, body"),
        ("a.csv", b"text,Text\na,b\n", "two columns"),
        ("a.csv", b"text\none, two\n", "more cells than the header"),
        ("a.parquet", b"PAR1", "cannot be read as parquet"),
        ("a.png", b"\x89PNG\r\n\x1a\n" + bytes(range(256)), "binary"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_problem_names_its_cause(name, data, cause):
    [problem] = read(data, name)
    assert cause in problem.reason


def test_a_file_that_unpacks_past_the_limit_is_refused():
    [problem] = read(gzip.compress(bytes(base.MOST_BYTES + 1), 1), "a.txt.gz")
    assert "larger than the limit" in problem.reason


def test_a_folder_is_read_in_order_without_hidden_files(tmp_path):
    for name in ("b.txt", "a.txt", "inner/c.txt", ".git/d.txt", "~$lock.docx"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(name)
    assert [item.text for item in read_documents(tmp_path)] == ["a.txt", "b.txt", "inner/c.txt"]
