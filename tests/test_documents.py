import csv
import gzip
import io
import json
import os
import subprocess
import sys
import textwrap
import zipfile
from email.message import EmailMessage
from functools import reduce

import docx
import odfdo
import openpyxl
import pptx
import pyarrow
import pyarrow.parquet
import pypdf.annotations
import pytest
from helpers import MODERNBERT, ROOT, json_lines
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from reportlab.lib.utils import ImageReader
from reportlab.pdfgen.canvas import Canvas
from warcio.warcwriter import WARCWriter

from dlmark import Key, detect
from dlmark.documents import (
    FORMATS,
    Document,
    Options,
    Problem,
    base,
    confined,
    documents_of,
    read_documents,
    read_stream,
    tables,
    to_documents,
)
from dlmark.errors import TooLargeError

CASES = ROOT / "tests" / "cases"
FRENCH = "Le vieux port était très calme, à côté du café où l\u2019été s\u2019achève. " * 8
RUSSIAN = "Старый порт был очень тихим, и лодки медленно качались на воде. " * 8
JAPANESE = "古い港はとても静かで、小さな船が水の上でゆっくりと揺れていました。" * 8


def read(data, name, field=None):
    items = read_stream(io.BytesIO(data), name, field=field)
    return [one for item in items for one in to_documents(item, field)]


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


def zipped(members):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def as_strict(text):
    with zipfile.ZipFile(io.BytesIO(as_docx(text))) as archive:
        old = b"http://schemas.openxmlformats.org/wordprocessingml/2006/main"
        new = b"http://purl.oclc.org/ooxml/wordprocessingml/main"
        return zipped({name: archive.read(name).replace(old, new) for name in archive.namelist()})


def as_pptx(text):
    """Over eleven slides, and the speaker's notes."""
    deck, lines = pptx.Presentation(), textwrap.wrap(text, len(text) // 14)
    for line in lines[:11]:
        (slide := deck.slides.add_slide(deck.slide_layouts[5])).shapes.title.text = line
    slide.notes_slide.notes_text_frame.text = " ".join(lines[11:])
    return saved(deck.save)


def as_odt(text):
    document, half = odfdo.Document("text"), text.index(" ", len(text) // 2)
    document.body.clear()
    document.body.append(paragraph := odfdo.Paragraph(text[:half].replace(" ", "  ", 3)))
    paragraph.insert_note(after=text[:20].split()[1], note_id="a", citation="1", body=text[half:])
    return saved(document.save)


def as_rtf(text):
    half = text.index(" ", len(text) // 2)
    return rb"{\rtf1\ansi{\fonttbl{\f0 Arial;}}%s{\*\footnote\pard %s}}" % (
        text[:half].encode(),
        text[half:].encode(),
    )


def as_xlsx(*sheets):
    book = openpyxl.Workbook(write_only=True)
    for number, rows in enumerate(sheets, 1):
        sheet = book.create_sheet(f"Class {number}")
        for row in rows:
            sheet.append(row)
    return saved(book.save)


def as_ods(text):
    document, table = odfdo.Document("spreadsheet"), odfdo.Table("One")
    document.body.clear()
    table.set_values([["text"], [text]])
    document.body.append(table)
    return saved(document.save)


def as_mail(text):
    message = EmailMessage()
    message.set_content(text, cte="quoted-printable")
    message.add_alternative(as_html(text).decode(), subtype="html", cte="base64")
    return message.as_bytes()


def as_wet(text):
    writer = WARCWriter(buffer := io.BytesIO())
    writer.write_record(writer.create_warcinfo_record("a", {"software": "a test"}))
    page = io.BytesIO(text.encode())
    writer.write_record(
        writer.create_warc_record(
            "http://a.example/", "conversion", page, warc_content_type="text/plain"
        )
    )
    return buffer.getvalue()


def as_arrow(text, new=pyarrow.ipc.new_stream):
    table = pyarrow.table({"text": [text]})
    with new(buffer := io.BytesIO(), table.schema) as writer:
        writer.write_table(table)
    return buffer.getvalue()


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
        ("strict.docx", as_strict),
        ("a.pptx", as_pptx),
        ("a.odt", as_odt),
        ("a.rtf", as_rtf),
        ("rtf.doc", as_rtf),
        ("a.xlsx", lambda text: as_xlsx([["text"], [text]])),
        ("a.ods", as_ods),
        ("a.eml", as_mail),
        ("a.mbox", lambda text: b"From a@b.example Sat Jan  3 01:05:34 1996\n" + as_mail(text)),
        (
            "a.zip",
            lambda text: zipped({"__MACOSX/a": "", "in/b.zip": zipped({"c.pdf": as_pdf(text)})}),
        ),
        ("a.arrow", as_arrow),
        ("a.feather", lambda text: as_arrow(text, pyarrow.ipc.new_file)),
        ("a.warc.wet.gz", as_wet),
        ("a.xhtml", lambda text: f"<head><script src='a'/></head><p><![CDATA[{text}]]>".encode()),
        ("a.log", lambda text: text.replace(" ", "\x1b[0m \x1b[1;32m").encode()),
        ("cr.jsonl", lambda text: b"\r" + json.dumps({"text": text}).encode() + b"\r"),
        ("wide.jsonl", lambda text: json.dumps({"text": text}).encode("utf-16")),
        *(("-", write) for write in (as_pdf, as_docx, as_parquet, as_mail)),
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


@given(st.binary(max_size=60), st.sampled_from(["txt", *FORMATS]))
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
        ("a.doc", b"\xd0\xcf", "does not read doc"),
        ("a.csv", b"id,body\n1,b\n", "it holds no prose"),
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


def test_linked_folders_are_read_once(tmp_path):
    for name in ("in/own/a.txt", "out/b.txt"):
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(name)
    for link, target in {
        "again": "own",
        "loop": ".",
        "other": "../out",
        "up": "..",
        "gone": "x",
    }.items():
        (tmp_path / "in" / link).symlink_to(target)
    found = {item.source.split("/in/")[1]: item for item in read_documents(tmp_path / "in")}
    assert set(found) == {"own/a.txt", "other/b.txt", "gone", "up"}
    assert (found["other/b.txt"].text, "above the input" in found["up"].reason) == (
        "out/b.txt",
        True,
    )


@pytest.mark.parametrize(
    ("name", "flagged"),
    [
        *((name, [(None, None)]) for name in ("footnote.docx", "base64.eml", "script.xhtml")),
        *((name, [(3, "r2")]) for name in ("lines.csv", "quotes.tsv")),
    ],
)
def test_the_right_text_is_flagged(name, flagged, run, tmp_path):
    Key.create("pair", MODERNBERT, secret=bytes(range(32))).save(key := tmp_path / "a.key")
    status, out, _ = run("detect", CASES / name, "--key", key, "--json")
    results = json_lines(out)
    assert (status, len(results)) == (0, 4 if flagged[0][0] else 1)
    found = [
        (one.get("row"), one.get("row") and one["id"]) for one in results if one["watermarked"]
    ]
    assert found == flagged


def test_quote_marks_that_can_be_read_both_ways_are_not_guessed():
    table = b'id\ttext\nr1\t"one\nr2\ttwo"\n'
    for data in (table, (CASES / "quotes-pair-up.tsv").read_bytes()):
        [problem] = read(data, "a.tsv")
        assert "quote marks in row 2" in problem.reason
    assert "--" not in problem.reason_without_flags
    for format, expected in (("csv", ["one\nr2\ttwo"]), ("unquoted-tsv", ['"one', 'two"'])):
        rows = read_stream(io.BytesIO(table), "a.tsv", field="text", format=format)
        assert [row.get("text") for row in rows] == expected


def test_rows_are_numbered_as_a_spreadsheet_shows_them():
    table = b'sep=;\r\nTitle\r\n\r\nid;text\r\na;"x\r\ny"\r\n\r\nb;z\r\n'
    table += b'c;"open\r\nd;6" wide\r\ne;last\r\n'
    *found, stray, last = read(table, "a.csv")
    assert [(item.row, item.id) for item in (*found, last)] == [(4, "a"), (6, "b"), (8, "e")]
    assert (stray.source, "stray quote mark" in stray.reason) == ("a.csv:7", True)
    book = as_xlsx([[], ["Title"], ["ID", "Text"], [7, "x"], [], [8, "y"]], [["name"], ["z"]])
    *found, other = read(book, "a.xlsx")
    assert [(item.source, item.id) for item in found] == [
        ("a.xlsx/Class 1:4", "7"),
        ("a.xlsx/Class 1:6", "8"),
    ]
    assert (other.source, type(other)) == ("a.xlsx/Class 2:2", base.Skipped)


@pytest.mark.parametrize("suffix", ["jsonl", "parquet"])
def test_nested_fields_and_chats(suffix, tmp_path):
    roles = ("system", "user", "assistant", "user", "assistant")
    turns = [{"role": role, "content": f"{role} {number}"} for number, role in enumerate(roles)]
    record = {"messages": turns, "meta": {"body": "inner", "who": "ann"}}
    if suffix == "jsonl":
        (path := tmp_path / "a.jsonl").write_text(json.dumps(record))
    else:
        pyarrow.parquet.write_table(
            pyarrow.Table.from_pylist([record]), path := tmp_path / "a.parquet"
        )

    def one(*options):
        [item] = documents_of(path, Options(*options))
        return item

    assert (one().text, one().field) == ("assistant 2\n\nassistant 4", "messages")
    assert (one("meta.body", "meta.who").text, one("meta.body", "meta.who").id) == ("inner", "ann")
    assert one("messages.-1.content").text == "assistant 4"
    assert "--id-field" in one("text", "pupil").reason
    assert "meta.body, meta.who" in one("meta").reason


def test_other_forms_of_chat():
    parts = [{"type": "text", "text": "yes"}, {"type": "image_url"}]
    chats = [
        {"messages": [{"role": "assistant", "content": parts}]},
        {"conversations": [{"from": "human", "value": "no"}, {"from": "gpt", "value": "yes"}]},
        {"messages": [{"role": "user", "content": "no"}]},
    ]
    first, second, third = read(json.dumps(chats).encode(), "a.json")
    assert (first.text, first.unread, second.text) == ("yes", ("1 non-text part",), "yes")
    assert "only what a user" in third.reason


PICTURE = saved(lambda file: Image.new("RGB", (4, 4)).save(file, "PNG"))


def test_all_that_a_reader_of_a_docx_sees_is_read_or_named():
    document = docx.Document()
    run = document.add_paragraph().add_run("body")
    document.add_comment(run, "comment")
    document.sections[0].header.paragraphs[0].text = "header"
    document.add_picture(io.BytesIO(PICTURE))
    inner = """<w:p xmlns:w="http://schemas.openxmlformats.org/wordprocessingml/2006/main">
        <w:hyperlink><w:ins><w:r><w:t>link</w:t></w:r></w:ins></w:hyperlink>
        <w:sdt><w:sdtContent><w:ins><w:r><w:t>ed</w:t></w:r></w:ins></w:sdtContent></w:sdt>
        <w:moveFrom><w:r><w:t>moved</w:t></w:r></w:moveFrom>
        <w:del><w:r><w:delText>deleted</w:delText></w:r></w:del></w:p>"""
    document.element.body.insert(1, docx.oxml.parse_xml(inner))
    [found] = read(saved(document.save), "a.docx")
    assert (found.text.split(), found.unread) == (
        ["body", "linked", "comment", "header"],
        ("1 picture",),
    )


def test_all_that_a_reader_of_a_pdf_sees_is_read_or_named():
    canvas = Canvas(None)
    for is_scan in (False, True):
        canvas.drawImage(ImageReader(io.BytesIO(PICTURE)), 10, 10)
        if not is_scan:
            canvas.drawString(40, 800, "page")
            canvas.acroForm.textfield(name="answer", value="filled")
        canvas.showPage()
    writer = pypdf.PdfWriter(clone_from=io.BytesIO(canvas.getpdfdata()))
    writer.add_annotation(0, pypdf.annotations.FreeText(text="note", rect=(0, 0, 9, 9)))
    writer.add_attachment("more.txt", b"more")
    [found] = read(saved(writer.write), "a.pdf")
    assert found.text.split() == ["page", "filled", "note"]
    assert found.unread == (
        "page 2 (no text, as in a scan; run OCR)",
        "1 picture",
        "1 embedded file",
    )


def test_all_that_a_reader_of_an_email_sees_is_read_or_named():
    message, forwarded = EmailMessage(), EmailMessage()
    message["Subject"] = "caf\u00e9"
    message.set_content("plain differs", charset="koi8-r")
    message.add_alternative("<p>rich</p>", subtype="html")
    forwarded.set_content("forwarded")
    message.add_attachment(forwarded)
    message.add_attachment(PICTURE, "image", "png")
    message.add_attachment(as_docx("an attached essay"), "application", "zip", filename="b.docx")
    body, essay = read(message.as_bytes(), "a.eml")
    assert body.text.split() == ["caf\u00e9", "rich", "plain", "differs", "forwarded"]
    assert body.unread == ("1 picture",)
    assert body.skipped == ("the attachment b.docx, which has its own result",)
    assert (essay.source, essay.text.split()) == ("a.eml/b.docx", ["an", "attached", "essay"])


def test_rtf_has_text_boxes_and_characters_of_two_halves():
    data = (
        rb"{\rtf1 a \u-10179?\u-8704? {\shp{\*\shpinst{\sp{\sn x}{\sv 1}}{\shptxt box}}}{\pict 00}}"
    )
    [found] = read(data, "a.rtf")
    assert (found.text.split(), found.unread) == (["a", "\U0001f600", "box"], ("1 picture",))


@pytest.mark.parametrize(
    "text", ["It\u2019s here", "She didn\u2019t go \u2013 he did.", "caf\u00e9 au lait"]
)
def test_a_short_file_in_cp1252_is_read(text):
    assert texts(text.encode("cp1252"), "a.txt") == [text]


def test_a_guessed_encoding_is_named_and_can_be_overridden(run, key_file, tmp_path):
    (path := tmp_path / "a.txt").write_bytes(RUSSIAN.encode("cp866"))
    assert "a guess that --encoding overrides" in run("detect", path, "--key", key_file)[1]
    [found] = documents_of(path, Options(encoding="cp866"))
    assert (found.text, found.guessed_encoding, found.unread) == (RUSSIAN, None, ())
    status, _, err = run("detect", path, "--key", key_file, "--encoding", "zip")
    assert (status, "not a text encoding" in err) == (2, True)


def test_small_files_that_unpack_to_gigabytes_are_refused_under_a_cap_on_memory(tmp_path):
    repeated = pyarrow.DictionaryArray.from_arrays([0] * 300, ["ab " * 3_000_000])
    table = pyarrow.table({"text": repeated})
    pyarrow.parquet.write_table(
        table,
        tmp_path / "a.parquet",
        compression="zstd",
        store_schema=False,
        write_statistics=False,
    )
    packed = pyarrow.ipc.IpcWriteOptions(compression="zstd")
    with pyarrow.ipc.new_file(tmp_path / "a.arrow", table.schema, options=packed) as writer:
        writer.write_table(table)
    (tmp_path / "a.docx").write_bytes(
        zipped({"word/document.xml": b"<p/>" * 2**24 + b" ", "[Content_Types].xml": ""})
    )
    (tmp_path / "a.html").write_text("<div>" * 300_000)
    book = openpyxl.Workbook()
    book.active["A1"] = book.active["XFD1048576"] = "text"
    book.save(tmp_path / "a.xlsx")
    (tmp_path / "a.zip").write_bytes(
        reduce(lambda inner, _: zipped({"a.zip": inner}), range(5), b"")
    )
    code = (
        "import resource, sys; resource.setrlimit(resource.RLIMIT_DATA, (2**29, 2**29));"
        "from dlmark.documents import read_documents; "
        "print(*read_documents(sys.argv[1]), sep='\\n')"
    )
    small = {**os.environ, "OPENBLAS_NUM_THREADS": "1", "ARROW_DEFAULT_MEMORY_POOL": "system"}
    done = subprocess.run(
        [sys.executable, "-c", code, tmp_path], capture_output=True, text=True, env=small
    )
    assert ["limit" in line for line in done.stdout.splitlines()] == [True] * 6, done.stdout


def test_a_reader_that_runs_too_long_is_ended_and_the_next_file_is_read(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(confined._READER, "seconds", 0.1)
        with pytest.raises(TooLargeError, match=r"limit of 0\.1 seconds"):
            confined.confined(sum, range(10**12))
    assert texts(as_rtf("one two"), "a.rtf")[0].split() == ["one", "two"]


def test_notes_beside_the_cells_of_any_workbook_are_named():
    document = odfdo.Document(io.BytesIO(as_ods("words")))
    table = document.body.get_table(0)
    cell = table.get_cell("A2")
    cell.append(odfdo.Annotation("a note", creator="A", name="n"))
    table.set_cell("A2", cell)
    row, rest = read(saved(document.save), "a.ods")
    assert (row.text, rest.reason) == ("words", "only cells were read, and not: 1 note")
    records = b"\x5d\0\x34\0\x15\0\x12\0\x19\0" * 2 + b"\x5d\0\x26\0\x15\0\x12\0\x08\0"
    assert tables._beside_cells(records) == ("2 notes", "1 picture")
