"""Commands that write keys lose nothing when they run together, fail or are killed."""

import os
import stat
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from helpers import LLADA, json_lines, make_key

from dlmark import Key, keyring
from dlmark.cli import main
from dlmark.core import files
from dlmark.receipts import Signer
from dlmark.steering.strength import LIFTS_THE_LIMITS


@pytest.fixture
def folder(tmp_path, monkeypatch):
    make_key(tokenizer=LLADA).save(tmp_path / "main.key")
    Signer.from_file(tmp_path / "signing")
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture(params=["Linux", "elsewhere"])
def system(request, monkeypatch):
    if request.param == "elsewhere":
        monkeypatch.delattr(os, "O_TMPFILE", raising=False)
    elif sys.platform != "linux":
        pytest.skip("only Linux has unnamed files")
    return request.param


def overlapping(monkeypatch, slow, quick):
    """Starts `quick` when `slow` has read its file, and gives it time to finish first."""
    replace, other = files._replace, threading.Thread(target=main, args=[quick])

    def late(*arguments):
        if threading.current_thread() is not other:
            other.start()
            other.join(0.5)
        replace(*arguments)

    monkeypatch.setattr(files, "_replace", late)
    assert main(slow) == 0
    other.join()


def test_a_compromise_is_not_lost_beside_another_change(folder, monkeypatch):
    (link := folder / "elsewhere" / "link.key").parent.mkdir()
    link.symlink_to(folder / "main.key")
    leak = ["key", "compromise", str(link), "--since", "2026-03-01"]
    overlapping(monkeypatch, ["key", "mark", "main.key"], leak)
    assert [change.state for change in Key.load("main.key").history] == ["marking", "compromised"]


def test_a_revocation_is_not_lost_beside_a_rotation(folder, monkeypatch):
    first, rotate = Signer.read(folder / "signing"), ["key", "rotate-signing", "signing"]
    overlapping(monkeypatch, [*rotate, "--revoke"], rotate)
    trusted = Signer.read(folder / "signing").all_public_pem.decode()
    assert (first.id in trusted, trusted.count("BEGIN")) == (False, 2)


def test_replicas_that_start_together_share_one_signing_key(tmp_path, system):
    with ThreadPoolExecutor(8) as threads:
        signers = threads.map(Signer.from_file, [tmp_path / "signing"] * 8)
    assert len({signer.id for signer in signers}) == 1


@pytest.mark.parametrize(("before", "after"), [(0o644, 0o600), (0o640, 0o640), (0o400, 0o400)])
def test_a_new_signing_key_is_never_open_to_all(run, folder, before, after):
    (folder / "signing").chmod(before)
    _, _, err = run("key", "rotate-signing", "signing")
    assert stat.S_IMODE((folder / "signing").stat().st_mode) == after
    assert ("only its owner" in err) == (before != after)


def secrets_in(folder):
    """The names of the files that hold one."""
    texts = {path.name: path.read_text() for path in folder.rglob("*") if path.is_file()}
    return {name for name, text in texts.items() if '"secret"' in text or "PRIVATE" in text}


def assert_all_works(folder):
    assert not any(key.fault for key in keyring.read_keys(folder).values())
    Signer.read(folder / "signing")


COMMANDS = [
    ["keygen", "next.key", "--model", LLADA],
    ["key", "keep", "main.key"],
    ["key", "retire", "main.key"],
    ["key", "rotate-signing", "signing"],
]
OWN = {"main.key", "next.key", "signing"}


@pytest.mark.parametrize("command", COMMANDS, ids=lambda command: command[1])
def test_a_kill_at_any_moment_breaks_nothing_and_hides_no_secret(run, folder, system, command):
    """What a kill would leave is what the folder holds before each line that writes files."""
    seen = []

    def look(frame, _event, _argument):
        if frame.f_code.co_filename != files.__file__:
            return None
        state = {path: path.stat().st_size for path in folder.rglob("*")}
        if state not in seen:
            seen.append(state)
            assert_all_works(folder)
            extra = secrets_in(folder) - OWN
            assert all(name.removesuffix(".dlmark-unfinished") in OWN for name in extra)
            assert not (extra and (system, command[0]) == ("Linux", "keygen"))
        return look

    earlier = sys.gettrace()
    sys.settrace(look)
    try:
        assert run(*command)[0] == 0
    finally:
        sys.settrace(earlier)
    assert len(seen) > 1
    assert secrets_in(folder) <= OWN


def test_the_next_command_clears_what_a_killed_one_left(run, folder):
    (folder / "main.key.dlmark-unfinished").write_text((folder / "main.key").read_text())
    assert run("key", "rotate-signing", "signing")[0] == 0
    assert secrets_in(folder) == {"main.key", "signing"}


@pytest.mark.parametrize("command", COMMANDS, ids=lambda command: command[1])
def test_a_full_disk_changes_nothing(run, folder, system, monkeypatch, command):
    def contents():
        return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}

    def full(_):
        raise OSError(28, "No space left on device")

    before = contents()
    monkeypatch.setattr("os.fsync", full)
    status, _, err = run(*command)
    assert (status, "No space left" in err, contents()) == (2, True, before)
    assert_all_works(folder)
    assert not json_lines(run("key", "info", "main.key", "--json")[1])[0]["kept"]


@pytest.mark.parametrize(
    ("flags", "exact", "lifts"),
    [
        ([], False, False),
        (["--strength", 2], False, True),
        (["--policy", "exact"], True, False),
        (["--scheme", "pair"], True, False),
        (["--scheme", "redgreen"], False, False),
    ],
)
def test_keygen_and_info_say_what_a_key_does_to_answers(run, folder, flags, exact, lifts):
    _, made, note = run("keygen", "next.key", "--model", LLADA, *flags)
    _, shown, same_note = run("key", "info", "next.key")
    assert ("(distortion-free)" in made, "exact        yes" in shown) == (exact, exact)
    assert (LIFTS_THE_LIMITS in note, LIFTS_THE_LIMITS in same_note) == (lifts, lifts)
