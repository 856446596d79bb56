"""A key's states, its kept tokenizer, which of several marks, and rotating signing keys."""

import hashlib
import json
import shutil
import stat
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from helpers import DREAM, LLADA, ROOT, json_lines, make_key, marked_ids, random_model
from hypothesis import given
from hypothesis import strategies as st
from tiny_models import causal_lm, tiny_tokenizer

import dlmark
from dlmark import InputError, Key, KeyFileError, ModelError, detect, judge, keyring
from dlmark.core.states import Change, State
from dlmark.integrations import left_to_right
from dlmark.integrations.diffusion_gemma import DiffusionGemmaProcessor
from dlmark.integrations.llada2 import WatermarkScheduler
from dlmark.receipts import Signer

LEAK = "2026-03-01"


@pytest.fixture
def folder(tmp_path):
    (folder := tmp_path / "keys").mkdir()
    for number, name in enumerate(("main.key", "2027-02.key")):
        make_key("layered", LLADA, number).save(folder / name)
    return folder


def test_the_commands_say_which_key_marks(run, folder):
    def marks():
        records = json_lines(run("key", "info", folder, "--json")[1])
        named = [Path(record["source"]).name for record in records if record["marks"]]
        if named:
            marking = keyring.marking_key(keyring.read_keys(folder).values(), LLADA)
            assert [marking] == [Key.load(folder / name) for name in named]
        return named

    old, new = folder / "main.key", folder / "2027-02.key"
    assert marks() == ["main.key"]  # the last by name, as without states
    assert f"{old} marks" in run("key", "stage", new)[1]
    assert f"{new} marks" in run("key", "mark", new)[1]
    assert marks() == ["2027-02.key"]
    run("key", "mark", old)
    assert marks() == ["main.key"]
    run("key", "mark", new)  # again
    assert marks() == ["2027-02.key"]
    run("key", "retire", old)
    status, _, err = run("key", "compromise", new, "--since", LEAK)
    assert (status, "no key of this folder marks" in err, marks()) == (0, True, [])
    shown = run("key", "info", new)[1]
    assert all(fact in shown for fact in ("detecting since", f"compromised since {LEAK}"))
    status, _, err = run("generate", "Hi", "--key", folder)
    assert (status, "is retired" in err, "is compromised" in err) == (2, True, True)


def sample(key):
    prompts = torch.zeros((2, 1), dtype=torch.long)
    return dlmark.sample(random_model(20, 4), prompts, mask_id=19, length=2, key=key)


def generate_left_to_right(key):
    model = causal_lm(tokenizer := tiny_tokenizer())
    arguments = {"tokenizer": tokenizer, "do_sample": True, "max_new_tokens": 2}
    return left_to_right.generate(model, torch.tensor([[5, 6]]), key=key, **arguments)


ENTRY_POINTS = {
    "generate": lambda key: dlmark.generate(LLADA, ["Hi"], key=key, length=2),
    "generate_stream": lambda key: list(dlmark.generate_stream(LLADA, ["Hi"], key=key, length=2)),
    "sample": sample,
    "sample, with a key for each row": lambda key: sample([replace(key, history=()), key]),
    "Watermark": lambda key: dlmark.Watermark(key, prompts=[[]]),
    "WatermarkLogitsProcessor": left_to_right.WatermarkLogitsProcessor,
    "left_to_right.generate": generate_left_to_right,
    "DiffusionGemmaProcessor": DiffusionGemmaProcessor,
    "WatermarkScheduler": lambda key: WatermarkScheduler().with_key(key),
}


@pytest.mark.parametrize("entry_point", ENTRY_POINTS)
def test_a_key_that_may_not_mark_is_refused_in_python(entry_point):
    key = make_key(tokenizer=LLADA)
    for state, since in (("detecting", None), ("retired", None), ("compromised", LEAK)):
        with pytest.raises(InputError, match=f"is {state}, so it does not mark"):
            ENTRY_POINTS[entry_point](key.with_state(state, since=since))


def test_each_model_has_its_own_marking_key():
    ours, next_ = make_key("layered", LLADA), make_key("layered", DREAM, 1).with_state("marking")
    keys = [next_, ours]
    assert [keyring.marking_key(keys, name) for name in (LLADA, DREAM, None)] == [
        ours,
        next_,
        next_,
    ]
    with pytest.raises(ModelError, match="wrong tokenizer"):
        keyring.marking_key([next_], LLADA)
    with pytest.raises(keyring.NoMarkingKeyError, match=f"for this model: {ours.id} is retired"):
        keyring.marking_key([next_, ours.with_state("retired")], LLADA)


@given(
    st.lists(st.tuples(st.integers(0, 2), st.sampled_from([None, *State])), max_size=6), st.data()
)
def test_no_copy_of_a_key_undoes_its_state(changes, data):
    copies = [
        Key("pair", None, None, None, bytes([secret]) * 32, history=history)
        for day, (secret, state) in enumerate(changes, 10)
        for history in [(Change(state, f"2026-01-{day}"),) if state else ()]
    ]
    expected = {}
    for key in copies:  # in the order of time
        if key.state and expected.get(key.id, (None,))[0] is not State.COMPROMISED:
            expected[key.id] = key.history[0]
    shuffled = data.draw(st.permutations(copies))
    for key in keyring.reconciled(shuffled):
        assert key.history == ((expected[key.id],) if key.id in expected else ())
    marking = sorted((since, id_) for id_, (state, since) in expected.items() if state == "marking")
    stateless = [key.id for key in shuffled if key.id not in expected]
    if marking or stateless:
        assert keyring.marking_key(shuffled).id == (marking[-1][1] if marking else stateless[0])
    else:
        with pytest.raises(keyring.NoMarkingKeyError):
            keyring.marking_key(shuffled)


@pytest.mark.parametrize("path", sorted(ROOT.glob("tests/release/keys/p*")), ids=lambda p: p.stem)
def test_a_state_is_checked_and_shuts_out_releases_that_know_none(path):
    old = Key.load(path)
    stored = json.loads(old.with_state("compromised", since=LEAK).to_json())
    key = Key.from_json(json.dumps(stored))
    assert (key, key.compromised_since, stored["version"]) == (old, LEAK, 2)
    for edit in ({"states": []}, {"states": [["marking", LEAK]]}, {"version": 1}):
        with pytest.raises(KeyFileError, match="damaged"):
            Key.from_json(json.dumps(stored | edit))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["compromise", "main.key", "--since", "01/02/2026"], "YYYY-MM-DD"),
        (["compromise", "main.key", "--since", "2999-01-01"], "future"),
        (["compromise", "main.key"], "--since"),
        (["mark", "2027-02.key"], "stays so"),
        (["retire", "2027-02.key"], "stays so"),
        (["retire", "."], "is a folder"),
        (["rotate-signing", "main.key"], "not an unencrypted Ed25519"),
        (["rotate-signing", "nowhere"], "cannot read"),
        (["keep", "main.key", "--tokenizer", DREAM], "wrong tokenizer"),
    ],
)
def test_a_wrong_change_changes_nothing(run, folder, monkeypatch, arguments, cause):
    monkeypatch.chdir(folder)
    run("key", "compromise", "2027-02.key", "--since", LEAK)
    before = {path: path.read_bytes() for path in folder.iterdir()}
    status, _, err = run("key", *arguments)
    assert (status, cause in err) == (2, True)
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_only_a_compromise_takes_a_day_and_it_can_be_corrected():
    key = make_key().with_state("compromised", since="2026-06-01")
    assert key.with_state("compromised", since=LEAK).history == (("compromised", LEAK),)
    for state, since in (("retired", LEAK), ("leaked", None), ("compromised", None)):
        with pytest.raises(InputError):
            make_key().with_state(state, since=since)


def test_a_change_keeps_the_mode_and_the_link(run, folder, tmp_path):
    (target := folder / "main.key").chmod(0o440)
    (link := tmp_path / "link.key").symlink_to(target)
    assert run("key", "retire", link)[0] == 0
    assert (link.is_symlink(), stat.S_IMODE(target.stat().st_mode)) == (True, 0o440)
    assert Key.load(target).state == "retired"


@pytest.mark.parametrize("has_identity", [True, False])
def test_a_key_outlives_its_model(run, tmp_path, has_identity):
    key = make_key("layered", str(model := shutil.copytree(LLADA, tmp_path / "model")))
    stored = json.loads(key.to_json())
    if not has_identity:  # as the first release wrote it
        del stored["tokenizer"]["identity"]
    (folder := tmp_path / "keys").mkdir()
    (folder / "a.key").write_text(json.dumps(stored))
    assert run("key", "keep", folder)[0] == 0
    (folder / "a.key.tokenizer" / "tokenizer.json").write_text("{")
    assert "damaged" in Key.load(folder / "a.key").fault
    assert run("key", "keep", folder)[0] == 0

    shutil.rmtree(model)
    moved = folder.rename(tmp_path / "archive")
    assert detect("the cat sat", Key.load(moved / "a.key")) == detect("the cat sat", key)
    assert json_lines(run("key", "info", moved, "--json")[1])[0]["kept"]
    (moved / "0.key").write_text(json.dumps(stored))
    status, out, err = run("key", "keep", moved)
    assert (status, "a.key.tokenizer" in out, "0.key" in err) == (1, True, True)


def test_a_key_that_cannot_be_tried_is_named_and_gives_no_clean_verdict(
    run, key, marked, human, tmp_path
):
    lost = Key.from_json(make_key("layered", LLADA, 1).to_json().replace(LLADA, "/gone/for/good"))
    for text, verdict in (
        (marked, "watermark found"),
        (human[:3000], "not fully checked"),
        ("Hi", "not fully checked"),
    ):
        found = judge(text, [lost, key])
        assert found == replace(judge(text, key), keys_not_tried=(lost.id,))
        assert found.verdict == verdict
    for keys in (lost, [lost, replace(lost, secret=bytes(32))]):
        with pytest.raises(ModelError, match="/gone/for/good"):
            detect(marked, keys)

    key.save(tmp_path / "a.key")
    lost.save(tmp_path / "b.key")
    (path := tmp_path / "a.txt").write_text(human[:3000])
    _, out, err = run("detect", path, "--key", tmp_path)
    assert ("not fully checked" in out, "b.key" in err, "/gone/for/good" in err) == (True,) * 3
    status, out, _ = run("detect", path, "--key", tmp_path, "--tokenizer", LLADA)
    assert (status, "no watermark found" in out) == (0, True)


def test_a_finding_under_a_compromised_key_says_so_and_is_never_confirmed():
    sound, other = make_key("layered"), make_key("layered", number=1)
    strong, weak = (marked_ids(one, size, 50) for one, size in ((sound, 300), (other, 150)))
    text = [*strong, *range(300), *weak]

    def spans(found):
        return {(one.key_id, one.confirmed, one.compromised_since) for one in found.spans}

    found = judge(text, [sound, other])
    assert spans(found) == {(sound.id, True, None), (other.id, True, None)}
    found = judge(text, [sound, other.with_state("compromised", since=LEAK)])
    assert (found.verdict, found.confirmed) == ("watermark found", True)
    assert spans(found) == {(sound.id, True, None), (other.id, False, LEAK)}

    keys = [sound, other, sound.with_state("compromised", since=LEAK)]  # the first is a stale copy
    partly = judge(text, keys)  # the sound key's finding stands, though it is the weaker
    assert (partly.key_id, partly.partly_compromised) == (other.id, True)
    leaked = judge(strong, keys)
    assert (leaked.p_value, leaked.compromised_since) == (
        judge(strong, [sound, other]).p_value,
        LEAK,
    )
    assert (leaked.confirmed, LEAK in leaked.caveat) == (False, True)
    assert leaked.verdict == "watermark found, under a compromised key"
    assert judge(list(range(300)), keys) == judge(list(range(300)), [sound, other])


def test_receipts_outlive_their_signing_key(run, tmp_path):
    release = ROOT / "tests" / "release" / "service"
    signing, content = shutil.copy(release / "signing.pem", tmp_path / "s"), release / "content.txt"
    fields = json.loads((release / "receipt.json").read_bytes())
    assert fields.pop("signature")
    assert fields["sha256"] == hashlib.sha256(content.read_bytes()).hexdigest()
    receipts, signers = [release / "receipt.json"], []
    for number, flags in enumerate(([], [], ["--revoke"])):
        assert run("key", "rotate-signing", signing, *flags)[0] == 0
        signers.append(Signer.read(signing))
        receipts.append(tmp_path / f"{number}.json")
        receipts[-1].write_text(json.dumps(signers[-1].sign(fields)))
    assert signing.read_text().count("BEGIN PRIVATE") == 1

    def verify(receipt, *pems):
        flags = []
        for number, pem in enumerate(pems):
            (tmp_path / f"{number}.pem").write_bytes(pem)
            flags += ["--public-key", tmp_path / f"{number}.pem"]
        return run("verify", receipt, content, *flags)

    last, revoked = signers[2], signers[1]
    assert [verify(receipt, last.all_public_pem)[0] for receipt in receipts] == [0, 0, 1, 0]
    assert [verify(receipt, last.public_pem)[0] for receipt in receipts] == [1, 1, 1, 0]
    assert revoked.id in verify(receipts[2], last.all_public_pem)[2]
    assert (
        f"signing key {revoked.id}" in verify(receipts[2], last.public_pem, revoked.public_pem)[1]
    )
    assert verify(receipts[3], last.all_public_pem[:-60])[0] == 2
    renamed = json.loads(receipts[3].read_text()) | {"signing_key": signers[0].id}
    receipts[3].write_text(json.dumps(renamed))
    assert verify(receipts[3], last.all_public_pem)[0] == 1
