import json
import pickle
import shutil
import stat
import traceback
from dataclasses import dataclass
from pathlib import Path

import pytest
from helpers import DREAM, LLADA, SMOLLM, make_key
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer
from transformers import AutoTokenizer, PreTrainedTokenizerFast

from dlmark import InputError, Key, KeyFileError, ModelError, detect, load_model
from dlmark.schemes.older.pair import Pair, PairSettings


@pytest.fixture
def saved(tmp_path):
    key = make_key("redgreen", LLADA, gamma=0.1, steps="1-5,9")
    key.save(tmp_path / "a.key")
    return key, tmp_path / "a.key"


def test_a_key_comes_back_whole_from_a_private_file(saved):
    key, path = saved
    assert Key.load(path) == key == pickle.loads(pickle.dumps(key))
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


def test_new_keys_have_new_secrets_of_256_bits():
    first, second = Key.create(), Key.create()
    assert len(first.secret) == 32
    assert first.secret != second.secret
    assert first.id != second.id


def test_python_and_the_command_make_the_same_kind_of_key(run, tmp_path):
    assert run("keygen", tmp_path / "a.key", "--model", LLADA)[0] == 0
    made = Key.load(tmp_path / "a.key")
    assert (made.scheme, made) == ("layered", Key.create(tokenizer=LLADA, secret=made.secret))


@pytest.mark.parametrize(
    ("setting", "scheme"), [("buckets", "pair"), ("streams", "pair"), ("delta", "redgreen")]
)
def test_a_setting_of_another_scheme_names_that_scheme(run, tmp_path, setting, scheme):
    with pytest.raises(InputError, match=f"scheme='{scheme}'"):
        Key.create(**{setting: 9})
    command = ("keygen", tmp_path / "a.key", "--model", LLADA, f"--{setting}", 9)
    status, _, err = run(*command)
    assert (status, f"--scheme {scheme}" in err) == (2, True)
    assert run(*command, "--scheme", scheme)[0] == 0


def test_nothing_is_overwritten_even_through_a_link(saved):
    _, path = saved
    before = path.read_bytes()
    path.with_name("link").symlink_to(path.with_name("nowhere"))
    for target in (path, path.with_name("link")):
        with pytest.raises(KeyFileError, match="never overwritten"):
            Key.create().save(target)
    assert path.read_bytes() == before


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_key_saved_by_notepad_opens(saved, encoding):
    key, path = saved
    path.write_text(path.read_text(), encoding=encoding, newline="\r\n")
    assert Key.load(path) == key


def test_any_damage_is_noticed_and_no_error_shows_the_secret(saved):
    key, path = saved
    text = path.read_text()

    @given(st.integers(0, len(text) - 3), st.sampled_from(["", "0", "x", '"', "[", "9999"]))
    def damaged(place, other):
        path.write_text(text[:place] + other + text[place + 1 :])
        try:
            loaded = Key.load(path)
        except KeyFileError as error:
            shown = "".join(traceback.format_exception(error))
            assert key.secret.hex()[:16] not in shown
            assert key.secret.hex()[-16:] not in shown
        else:
            assert (loaded.secret, loaded.settings, loaded.fingerprint) == (
                key.secret,
                key.settings,
                key.fingerprint,
            )
            assert loaded.with_tokenizer(LLADA)

    damaged()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 3}, "newer"),
        ({"settings": {}}, "damaged"),
        ({"secret": "00" * 32}, "damaged"),
        ({"scheme": []}, "damaged"),
    ],
)
def test_errors_name_the_cause(saved, change, message):
    _, path = saved
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(KeyFileError, match=message):
        Key.load(path)


def test_the_secret_is_in_no_repr_or_result(saved):
    key, _ = saved
    shown = f"{key!r} {key} {detect('some text', key)}"
    assert key.secret.hex() not in shown
    assert repr(key.secret) not in shown


def test_a_moved_tokenizer_is_accepted_and_another_is_not(saved, tmp_path):
    key, _ = saved
    moved = key.with_tokenizer(shutil.copytree(LLADA, tmp_path / "moved"))
    assert detect("the cat sat", moved) == detect("the cat sat", key)
    assert (
        make_key("layered", PreTrainedTokenizerFast.from_pretrained(LLADA)).fingerprint
        == key.fingerprint
    )
    with pytest.raises(ModelError, match="wrong tokenizer"):
        key.with_tokenizer(DREAM)


def edited(change):
    content = json.loads(Path(LLADA, "tokenizer.json").read_bytes())
    change(content)
    return Tokenizer.from_str(json.dumps(content))


def gain(text, special):
    def change(content):
        last = content["added_tokens"][-1]
        content["added_tokens"].append(last | {"id": 311, "content": text, "special": special})

    return change


def of_the_first_release(key, name=LLADA):
    stored = json.loads(key.to_json())
    stored["tokenizer"] = {"name": name, "fingerprint": key.fingerprint}
    return Key.from_json(json.dumps(stored))


HARMLESS = {
    "a new special token": gain("Human:", special=True),
    "a new marker": gain("<think>", special=False),
    "a renamed token": lambda content: content["added_tokens"][4].update(content="<|tool|>"),
    "a lost token": lambda content: content["added_tokens"].pop(),
}
HARMFUL = {
    "a new word": gain("harbour", special=False),
    "a lost merge": lambda content: content["model"]["merges"].pop(),
    "merges in another order": lambda content: content["model"]["merges"].reverse(),
    "lower case": lambda content: content.update(normalizer={"type": "Lowercase"}),
    "NFKC": lambda content: content.update(normalizer={"type": "NFKC"}),
    "another splitter": lambda content: content.update(pre_tokenizer={"type": "Whitespace"}),
}


@pytest.mark.parametrize("change", HARMLESS)
def test_a_change_to_special_tokens_locks_no_key_out(saved, change):
    key, tokenizer = Key.load(saved[1]), edited(HARMLESS[change])
    keys = [key, of_the_first_release(key)]
    keys += [of_the_first_release(key, "/gone")] if "new" in change else []
    for one in keys:
        assert detect("the cat sat", one.with_tokenizer(tokenizer)) == detect("the cat sat", key)


@pytest.mark.parametrize("change", HARMFUL)
def test_a_tokenizer_that_cuts_text_otherwise_is_refused(saved, change):
    key, tokenizer = Key.load(saved[1]), edited(HARMFUL[change])
    with pytest.raises(ModelError, match="other tokens" if "word" in change else "another way"):
        key.with_tokenizer(tokenizer)
    if "word" in change:
        with pytest.raises(ModelError, match="other tokens"):
            of_the_first_release(key).with_tokenizer(tokenizer)


def test_a_tokenizer_that_transformers_has_rebuilt_is_the_same():
    key, rebuilt = make_key("layered", SMOLLM), AutoTokenizer.from_pretrained(SMOLLM)
    assert key.with_tokenizer(rebuilt).vocabulary.identity[:2] == key.vocabulary.identity[:2]


@pytest.mark.parametrize(
    ("scheme", "settings"),
    [
        ("ring", {}),
        ("pair", {"m": 4}),
        ("pair", {"tags": 65_537}),
        ("gumbel", {"tags": 2}),
        ("gumbel", {"m": 0}),
        ("redgreen", {"gamma": 1}),
        ("redgreen", {"delta": float("nan")}),
        ("redgreen", {"steps": "5-2"}),
    ],
)
def test_bad_settings_are_refused(scheme, settings):
    with pytest.raises(InputError):
        Key.create(scheme, **settings)


def test_a_key_opens_after_its_scheme_has_gained_a_setting(monkeypatch):
    @dataclass(frozen=True)
    class Grown(PairSettings):
        width: int = 1

    old = make_key("pair", buckets=100)
    stored, ids = old.to_json(), list(range(40))
    with monkeypatch.context() as later:
        later.setattr(Pair, "Settings", Grown)
        opened, newer = Key.from_json(stored), make_key("pair", width=2).to_json()
    assert opened.settings == Grown(buckets=100, width=1)
    assert detect(ids, opened) == detect(ids, old)
    with pytest.raises(KeyFileError, match=r"newer version.*'width'"):
        Key.from_json(newer)


@pytest.mark.parametrize("form", ["saved", "one line", "the secret alone", "cut off"])
def test_a_key_given_in_place_of_a_name_is_never_shown(run, key_file, tmp_path, form):
    key = make_key("layered", LLADA)
    given = {
        "saved": key.to_json(),
        "one line": json.dumps(json.loads(key.to_json())),
        "the secret alone": key.secret.hex(),
        "cut off": key.to_json()[:-70],
    }[form].replace(LLADA, "tiny")
    shown = []
    calls = (
        [Key.load, key.with_tokenizer, load_model, Key.create]
        if form != "the secret alone"
        else [Key.load]
    )
    for call in calls:
        with pytest.raises(ValueError) as error:  # noqa: PT011 (the test is of what it does not say)
            call(given)
        shown += traceback.format_exception(error.value)
    for arguments in (
        ["detect", "-", "--key", given],
        ["detect", given, "--key", key_file, "--json"],
        ["detect", "-", "--key", key_file, "--fpr", given],
        ["generate", "Hi", "--key", given],
        ["generate", "Hi", given, "--key", key_file],
        ["scan", given, tmp_path / "out", "--key", key_file],
        ["verify", given, given, "--public-key", given],
        [given],
    ):
        status, *output = run(*arguments)
        assert status != 0
        shown += output
    assert key.secret.hex()[:12] not in "".join(shown)
