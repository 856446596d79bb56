"""No clean verdict on text that was not read."""

import base64
import io
import json
import random
import shutil
import textwrap
import zipfile
from email.message import EmailMessage

import docx
import pytest
from helpers import MODERNBERT, PROSE, ROOT, json_lines
from PIL import Image
from reportlab.lib.utils import ImageReader
from reportlab.pdfgen.canvas import Canvas
from test_documents import CASES, JAPANESE, RUSSIAN, as_docx, as_mail, read, saved, zipped
from test_scan import lines_in, scanned_here

from dlmark import Key
from dlmark.documents.legibility import gaps_in

TEXT = (CASES / "marked.txt").read_text().strip()
HUMAN = " ".join(PROSE.split())[500:1500]
NOISE = Image.frombytes("L", (64, 64), random.Random(0).randbytes(4096))
PHOTO = saved(lambda file: NOISE.save(file, "PNG"))


@pytest.fixture(scope="module")
def public_key():
    return Key.create("pair", MODERNBERT, secret=bytes(range(32)), buckets=384, streams=16)


@pytest.mark.parametrize(
    ("name", "flagged", "unread"),
    [
        ("no-tounicode.pdf", [False], "page 1 (gibberish; run OCR)"),
        ("script-page.html", [False], "text that a script supplies"),
        ("tex-gaps.pdf", [True], None),
        ("nbsp-cells.csv", [True], None),
        ("html-export.doc", [True], None),
        ("Inbox", [True, False], None),
        ("claude-export.json", [True], None),
        ("pandas-chats.csv", [True, False], None),
    ],
)
def test_a_sample_is_found_or_named(name, flagged, unread, public_key, run, tmp_path):
    public_key.save(key := tmp_path / "a.key")
    results = json_lines(run("detect", CASES / name, "--key", key, "--json")[1])
    assert [one["watermarked"] for one in results] == flagged
    assert results[0]["unread"][0].startswith(unread) if unread else "unread" not in results[0]


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        (TEXT.replace(" ", ""), "run together"),
        (RUSSIAN.replace(" ", ""), "run together"),
        (" ".join(TEXT), "spelled out"),
        ("\n".join(TEXT), "spelled out"),
        ("".join(chr(0xE000 + ord(one)) if one != " " else one for one in TEXT), "gibberish"),
        ("".join(f"(cid:{ord(one)})" for one in TEXT), "gibberish"),
        (JAPANESE.encode().decode("latin-1"), "gibberish"),
        (base64.encodebytes(zipped({"a.txt": TEXT})).decode(), "Base64"),
    ],
    ids=range(8),
)
def test_what_is_not_words_is_named_also_inside_a_text(text, fault):
    for whole in (text, f"{HUMAN}\n{text}\n{HUMAN}"):
        [gap] = gaps_in(whole)
        assert fault in gap


def test_ordinary_texts_are_legible():
    rng = random.Random(0)
    texts = [
        *(PROSE, RUSSIAN, JAPANESE, "ภาษาไทยไม่มีช่องว่างระหว่างคำ" * 30),
        *(path.read_text() for path in (ROOT / "src" / "dlmark" / "documents").glob("*.py")),
        "\n".join(" ".join(rng.choices("ABCDEF", k=12)) for _ in range(40)),  # grades
        "\n".join("\t".join(str(rng.randrange(10)) for _ in range(9)) for _ in range(40)),
        "".join(rng.choices("acgt", k=900)),
        " ".join("abcdefghijklmnopqrstuvwxyz" * 8),
        "\n".join(rng.randbytes(32).hex() for _ in range(20)),
        f"![logo](data:image/png;base64,{base64.b64encode(PHOTO).decode()})",
        "Die Donaudampfschifffahrtsgesellschaft sucht eine Haftpflichtversicherung. " * 9,
    ]
    assert [gaps_in(text) for text in texts] == [()] * len(texts)


def as_pages(*pages):
    """Of a page of prose, and then a page for each list of things to draw."""
    canvas = Canvas(None)
    for things in ([prose], *pages):
        for draw in things:
            draw(canvas)
        canvas.showPage()
    return canvas.getpdfdata()


def prose(canvas, text=HUMAN):
    for number, line in enumerate(textwrap.wrap(text, 80)):
        canvas.drawString(40, 700 - 14 * number, line)


def stamp(canvas):
    canvas.drawString(40, 20, "Scanned on Monday - 2")


def logo(canvas):
    canvas.drawImage(ImageReader(io.BytesIO(PHOTO)), 40, 760, 140, 60)


def scan(canvas):
    canvas.beginForm("scan")
    canvas.drawImage(ImageReader(io.BytesIO(PHOTO)), 0, 0, 590, 840)
    canvas.endForm()
    canvas.doForm("scan")


def outlines(canvas):
    for number in range(300):
        canvas.circle(40 + 8 * (number % 60), 700 - 14 * (number // 60), 3, fill=1)


def shifted(canvas):
    prose(canvas, "".join(chr(ord(one) + 2) if "a" <= one <= "x" else one for one in TEXT))


@pytest.mark.parametrize(
    ("things", "fault"),
    [
        ([scan, stamp], "hardly any text"),
        ([outlines, stamp], "hardly any text"),
        ([outlines], "no text"),
        ([shifted], "gibberish"),
        ([logo, stamp], None),
        ([scan, prose], None),  # a scan after OCR
        ([], None),
    ],
)
def test_a_page_that_is_only_drawn_is_named_and_a_logo_is_not(things, fault):
    [found] = read(as_pages(things), "a.pdf")
    assert [gap.startswith(f"page 2 ({fault}") for gap in found.gaps] == [True] * bool(fault)


def with_picture(text):
    document = docx.Document()
    document.add_paragraph(text)
    document.add_picture(io.BytesIO(PHOTO))
    return saved(document.save)


def mailed(text, *attachment, **headers):
    (message := EmailMessage()).set_content(text)
    message.add_attachment(*attachment, **headers)
    return message.as_bytes()


def test_a_body_that_something_else_supplies_is_named():
    state = json.dumps(json.dumps({"turns": [JAPANESE]}))
    named = [
        (with_picture("Essay"), "a.docx"),
        (mailed("See below", PHOTO, "image", "png"), "a.eml"),
        (b'<div id="root">Loading</div><script src="app.js"></script>', "a.html"),
        (b'<h1>Essay</h1><iframe src="essay.html"></iframe>', "a.html"),
        (f"<p>{HUMAN}</p><script>show({state})</script>".encode(), "a.html"),
        (f'<p>{HUMAN}</p><script type="text/markdown">{TEXT}</script>'.encode(), "a.html"),
    ]
    ordinary = [
        (with_picture(HUMAN), "a.docx"),
        (mailed(HUMAN, PHOTO, "image", "png"), "a.eml"),
        (b'<img src="logo.png"><p>We are closed on Monday.</p>', "a.html"),
        (f"<p>{TEXT}</p><script>/* {HUMAN} */ a = {json.dumps(TEXT)}</script>".encode(), "a.html"),
    ]
    assert [len(read(*file)[0].gaps) for file in named] == [1] * len(named)
    assert [read(*file)[0].gaps for file in ordinary] == [()] * len(ordinary)


def test_a_part_that_word_shows_in_the_body_is_read():
    with zipfile.ZipFile(io.BytesIO(as_docx("Essay one"))) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    relation = b'<Relationship Id="c" Type="http://a.example/aFChunk" Target="/word/c.mht"/></Rel'
    name = "word/_rels/document.xml.rels"
    parts |= {name: parts[name].replace(b"</Rel", relation), "word/c.mht": as_mail(TEXT)}
    [found] = read(zipped(parts), "a.docx")
    assert (found.text.split()[2:], found.unread) == (TEXT.split(), ())
    [found] = read(zipped({**parts, "word/c.mht": bytes(range(256))}), "a.docx")
    assert "the part word/c.mht" in found.gaps[0]


@pytest.mark.parametrize("name", ["a", "a.txt", "a.doc", "a.xls", "a.csv", "a.json", "a.pdf"])
def test_mail_and_pages_are_told_by_their_content(name):
    page, mail = f"<!-- saved -->\n<html><p>{TEXT}</p>", as_mail(TEXT)
    coded = b"Content-Type: message/rfc822\nContent-Transfer-Encoding: base64\n\n"
    files = [
        *(page.encode(encoding) for encoding in ("utf-8-sig", "utf-16")),
        b"\r\n" + mail,
        (CASES / "Inbox").read_bytes(),
        coded + base64.encodebytes(mail),
        mailed("", mail, "application", "octet-stream", filename=name),
        mailed("", mail.decode(), disposition="inline"),
        zipped({name: mail}),
    ]
    for data in files:
        assert any(one.text.split()[-50:] == TEXT.split()[-50:] for one in read(data, name))


@pytest.mark.parametrize(
    "content",
    [
        RUSSIAN.encode().replace(b" ", b" \xff", 1),
        RUSSIAN.encode("cp866"),
        json.dumps(RUSSIAN).encode(),
        " ".join(HUMAN).encode(),
    ],
    ids=["a stray byte", "a DOS code page", "escapes", "spelled out"],
)
def test_a_text_with_a_gap_is_not_fully_checked(content, run, key_file, tmp_path):
    (corpus := tmp_path / "corpus").mkdir()
    (corpus / "a.txt").write_bytes(content)
    status, out, _ = run("detect", corpus, "--key", key_file)
    assert (status, "a.txt: not fully checked" in out) == (1, True)
    [result] = lines_in(scanned_here(corpus, Key.load(key_file)) / "results")
    assert result["verdict"] == "not fully checked"


def test_a_stray_byte_costs_only_its_own_character_and_row():
    first, second = read(f"text\n{RUSSIAN}\n".replace(",", "").encode() + b"a\xffb", "a.csv")
    assert (first.text, first.gaps) == (RUSSIAN.replace(",", ""), ())
    assert "not utf-8" in second.gaps[0]


def test_a_shadow_root_is_read():
    page = f'<p>One</p><div><template shadowrootmode="open"><p>{HUMAN}</p></template></div>'
    assert read(page.encode(), "a.html")[0].text.split() == ["One", *HUMAN.split()]


@pytest.mark.parametrize("count", [2, 3])
def test_columns_that_are_drawn_row_by_row_are_read_in_order(count):
    def draw(canvas):
        canvas.setFontSize(10)
        canvas.drawString(40, 760, heading)
        for row in range(height):
            for column, line in enumerate(lines[row::height]):
                canvas.drawString(40 + 520 // count * column, 700 - 14 * row, line)

    heading, lines = HUMAN[:100], textwrap.wrap(TEXT, 90 // count)
    height = -(-len(lines) // count)
    expected = " ".join([heading, *lines]).split()
    assert read(as_pages([draw]), "a.pdf")[0].text.split()[-len(expected) :] == expected


def test_what_is_skipped_on_purpose_is_no_failure(run, key_file, tmp_path):
    (corpus := tmp_path / "corpus").mkdir()
    (corpus / "a.eml").write_bytes(mailed(HUMAN, HUMAN, filename="b.txt"))
    shutil.copy(key_file, corpus)
    status, out, err = run("detect", corpus, "--key", key_file)
    assert (status, "not read" in out + err, "1 was skipped on purpose" in err) == (0, False, True)
    assert run("detect", key_file, "--key", key_file)[0] == 1  # nothing at all was judged


def test_a_memo_stays_a_text():
    memo = f"From: Ann\nTo: Bob\nNote: {TEXT}\n\nThanks"
    assert read(memo.encode(), "a.txt")[0].text == memo


def test_a_clean_copy_has_nothing_that_was_not_read(public_key, tmp_path):
    (corpus := tmp_path / "corpus").mkdir()
    rows = [json.dumps({"text": text}) + "\n" for text in (HUMAN, " ".join(TEXT))]
    files = {
        "logo.pdf": as_pages([logo, prose]),
        "rows.jsonl": "".join(rows).encode(),
        "scan.pdf": as_pages([scan, stamp]),
        "script.zip": zipped({"a.html": (CASES / "script-page.html").read_bytes()}),
    }
    for name, content in files.items():
        (corpus / name).write_bytes(content)
    output = scanned_here(corpus, public_key)
    assert sorted(path.name for path in (output / "clean").iterdir()) == ["logo.pdf", "rows.jsonl"]
    assert (output / "clean" / "rows.jsonl").read_text() == rows[0]
    problems = [problem["source"] for problem in lines_in(output / "problems")]
    assert problems == ["rows.jsonl:2", "scan.pdf", "script.zip/a.html"]
