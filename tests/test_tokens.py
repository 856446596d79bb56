"""Which lines of the tokens file admit someone."""

import base64
import random
import string

import pytest
from fastapi import HTTPException

from dlmark import InputError
from dlmark.service.access import Access
from dlmark.service.config import Limits
from dlmark.service.tokens import Role, digest, make_tokens_if_missing, read_tokens

SECRET = "a-secret-token-0123456789"


def access_by(path, *lines):
    path.write_text("\n".join(lines), encoding="utf-8-sig")
    return Access(read_tokens(path), Limits())


@pytest.mark.parametrize(
    "line",
    [
        *(rule * 20 for rule in ("-", "=", "_", "*", "-=", "x", "0", "xo", "\u2500")),
        "---",
        "00000000-0000-0000-0000-000000000000",
        "[customer-tokens]",
        "[customers]",
        "[tokens of customers]",
        "-----customers-2027-----",
        "=====PRODUCTION=====",
        "___CustomerTokens___",
        "---- our customers ----",
        "//customer-tokens-below",
        ";customer-tokens-below",
        "customer_tokens_eu:",
        "Tokens of customers:",
        "<your-token-goes-here>",
        "<your-token-goes-here> name=acme role=scores",
        "${DLMARK_API_TOKEN}",
        "$DLMARK_API_TOKEN",
        "{{ vault.dlmark_token }}",
        "-------------------- role=scores",
    ],
)
def test_a_line_that_is_no_secret_admits_nobody(tmp_path, caplog, line):
    access = access_by(tmp_path / "tokens", "# ours", line, SECRET)
    for guess in (line, line.split()[0]):
        with pytest.raises(HTTPException, match="not valid"):
            access.identify(guess, "")
    assert access.identify(SECRET, "").sees_scores
    [warning] = caplog.messages
    assert "tokens:2: this line is no secret" in warning


def test_real_tokens_are_all_admitted(tmp_path, caplog):
    rng = random.Random(0)
    secrets = [
        "correct-horse-battery-staple",
        "!Summer-Holiday-2026",
        "public=test#token/0002",
        "8301749265018374",
        "Password-for-the-API!!!",
    ]
    for _ in range(300):
        data = rng.randbytes(32)
        secrets += [
            data.hex(),
            base64.b32encode(data).decode(),
            "//" + base64.b64encode(data).decode()[2:],
            "--" + base64.urlsafe_b64encode(data).decode()[2:40] + "---",
            "[" + "".join(rng.choices(string.ascii_letters + string.punctuation, k=30)) + "]",
        ]
    access = access_by(tmp_path / "tokens", *secrets)
    assert [token.digest for token in access.tokens] == list(map(digest, secrets))
    assert not caplog.messages


def test_a_token_that_was_starred_out_still_names_its_texts(tmp_path):
    access = access_by(tmp_path / "tokens", f"{'*' * 20} name=former tag=3")
    assert access.owner_of(3) == "former"
    with pytest.raises(HTTPException, match="not valid"):
        access.identify("*" * 20, "")


def test_an_unfinished_merge_is_a_fault(tmp_path):
    with pytest.raises(InputError, match="tokens:1: the file holds an unfinished merge"):
        access_by(tmp_path / "tokens", "<<<<<<< HEAD", SECRET, "=======", ">>>>>>> revoke")


def test_the_first_start_writes_a_token_for_the_operator_and_a_weaker_one_for_clients(tmp_path):
    make_tokens_if_missing(path := tmp_path / "tokens")
    operator, client = read_tokens(path)
    assert (operator.name, set(Role) - operator.roles) == ("operator", {Role.UNMARKED, Role.TRACE})
    assert (client.name, client.roles) == ("client", {Role.GENERATE})
    assert path.read_text().count("\ndlmark_") == 2
