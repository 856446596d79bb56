import gzip
import io
import json
import secrets
from pathlib import Path

import pytest

from dlmark.cli.prompts import PromptRow, read_prompts
from dlmark.documents import Document, Problem, read_documents, read_stream
from dlmark.errors import InputError
from dlmark.receipts import Signer

TOKEN = "q3Zr8-Lw0_vXyT5bNc7JhK2mPd9sFg4AeU6iO1aBcDE"


@pytest.fixture
def secret_files(key, key_file, tmp_path):
    """(content, the part of it that must never be shown)"""
    Signer.from_file(signing := tmp_path / "signing")
    saved, pem, chosen = Path(key_file).read_text(), signing.read_text(), secrets.token_hex(8)
    return [
        (saved, key.secret.hex()),
        (json.dumps(json.loads(saved)), key.secret.hex()),
        (saved[saved.index("{") : saved.index('"check"')], key.secret.hex()),
        (pem, pem.splitlines()[1]),
        (f"{TOKEN}\n", TOKEN),
        (f"# staff\r\n{chosen}\r\n\r\n{TOKEN} name=ann role=writer tag=7\r\n", chosen),
    ]


@pytest.mark.parametrize("name", ["a", "a.md", "a.csv", "a.json", "a.jsonl", "a.html", "a.txt.gz"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_secret_file_is_skipped_under_any_name(secret_files, name, encoding):
    for content, _ in secret_files:
        data = content.encode(encoding)
        data = gzip.compress(data) if name.endswith(".gz") else data
        [item] = read_stream(io.BytesIO(data), name, field="secret")
        assert isinstance(item, Problem)
        assert item.reason.startswith("skipped, because it looks like")


def test_no_output_of_a_folder_holds_a_secret(secret_files, run, key_file, marked, tmp_path):
    (folder := tmp_path / "texts").mkdir()
    half = marked.index(" ", 400)
    for number, (content, _) in enumerate(secret_files):
        (folder / f"{number}.txt").write_text(content)
    for number, (content, _) in enumerate(secret_files[:5]):
        (folder / f"pasted{number}.txt").write_text(f"{marked[:half]}\n{content}\n{marked[half:]}")
    _, out, err = run("detect", folder, "--key", key_file, "--html", report := tmp_path / "a.html")
    assert err.count("which is secret") == len(secret_files)
    assert out.count(": watermark found") == 5
    for _, secret in secret_files:
        assert secret[-16:] not in out + err + report.read_text()


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.txt", "https://example.org/a/long/address\n"),
        ("a.txt", "Congratulations!\n"),
        ("mimetype", "application/epub+zip"),
        ("class.txt", "ann.miller@example.org\nbob.taylor@example.org\n"),
        ("a.md", "# Title\n\n--------------------\n"),
        ("wiki.tokens", "The game began development in 2010 .\n"),
        ("a.txt", 'A key file has "format": "dlmark-key" in it.'),
        ("a.jsonl", '{"text":"no-spaces-in-this-line"}\n'),
    ],
)
def test_other_files_are_read(name, text, tmp_path):
    (tmp_path / name).write_text(text)
    [item] = read_documents(tmp_path / name)
    assert isinstance(item, Document)


def test_a_secret_file_is_no_prompt(secret_files, tmp_path):
    for content, _ in secret_files:
        (path := tmp_path / "prompts.txt").write_text(content)
        with pytest.raises(InputError, match="which is secret"):
            read_prompts(str(path), "prompt")


def test_a_prompt_has_its_rows_tag(tmp_path):
    (path := tmp_path / "a.csv").write_text("id,prompt,Tag\na,One,7.0\n,Two,\n")
    assert read_prompts(str(path), "prompt") == [PromptRow("a", "One", 7), PromptRow(1, "Two")]
    path.write_text("prompt,tag\nOne,-1\n")
    with pytest.raises(InputError, match=r"a\.csv:2: the tag must be a whole number"):
        read_prompts(str(path), "prompt")


@pytest.mark.parametrize(
    "line", ["correct-horse-battery", "qwhdkslxpqmxnvbe", "Congratulations! name=ann", "0f" * 8]
)
def test_a_chosen_token_is_still_secret(line):
    [item] = read_stream(io.BytesIO(line.encode()), "a.txt", field="text")
    assert "bearer tokens" in item.reason


@pytest.mark.parametrize("cell", ["", '" "'])
def test_an_empty_prompt_is_refused(cell, tmp_path):
    (path := tmp_path / "a.csv").write_text(f"id,prompt\na,One\nb,{cell}\n")
    with pytest.raises(InputError, match=r"a\.csv:3: the prompt is empty"):
        read_prompts(str(path), "prompt")
