import gzip
import io
import json
import secrets
import uuid
from pathlib import Path

import pytest

from dlmark.cli.prompts import PromptRow, read_prompts
from dlmark.documents import Document, read_documents, read_stream
from dlmark.documents.base import Skipped
from dlmark.documents.secret_files import blanked
from dlmark.errors import InputError
from dlmark.receipts import Signer
from dlmark.service.tokens import make_tokens_if_missing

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
        (f"dlmark_{TOKEN}\n", TOKEN),
        (f"{TOKEN} name=ann\n", TOKEN),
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
        assert isinstance(item, Skipped)
        assert item.reason.endswith("which is secret")


def test_no_output_of_a_folder_holds_a_secret(secret_files, run, key_file, marked, tmp_path):
    (folder := tmp_path / "texts").mkdir()
    half = marked.index(" ", 400)
    for number, (content, _) in enumerate(secret_files):
        (folder / f"{number}.txt").write_text(content)
    for number, (content, _) in enumerate(secret_files[:6]):
        (folder / f"pasted{number}.txt").write_text(f"{marked[:half]}\n{content}\n{marked[half:]}")
    _, out, err = run("detect", folder, "--key", key_file, "--html", report := tmp_path / "a.html")
    assert err.count("which is secret") == len(secret_files)
    assert out.count(": watermark found") == 6
    for _, secret in secret_files:
        assert secret[-16:] not in out + err + report.read_text()


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.txt", "https://example.org/a/long/address\n"),
        ("a.txt", "Congratulations!\n"),
        ("ids.txt", "".join(f"{uuid.UUID(int=7**n)}\n" for n in range(40, 45))),
        ("sums.txt", f"{TOKEN}\n{TOKEN.swapcase()[:-1]}A\n"),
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
def test_a_chosen_token_is_secret_in_a_file_that_shows_what_it_is(line):
    for name, more in (("a.key.tokens", ""), ("a.txt", f"\n{'ab' * 9} role=scores")):
        [item] = read_stream(io.BytesIO((line + more).encode()), name)
        assert "bearer tokens" in item.reason


def test_a_token_that_the_service_makes_is_known_anywhere(tmp_path):
    make_tokens_if_missing(path := tmp_path / "tokens")
    token = path.read_text().strip()
    assert token[-43:] not in blanked(f'curl -H "Authorization: Bearer {token}"')


@pytest.mark.parametrize("cell", ["", '" "'])
def test_an_empty_prompt_is_refused(cell, tmp_path):
    (path := tmp_path / "a.csv").write_text(f"id,prompt\na,One\nb,{cell}\n")
    with pytest.raises(InputError, match=r"a\.csv:3: the prompt is empty"):
        read_prompts(str(path), "prompt")
