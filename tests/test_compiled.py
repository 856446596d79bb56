"""Compiled code is kept on disk, and no state of the disk stops a start."""

import warnings

import numpy as np
import pytest

from dlmark.core import compiled_cache
from dlmark.core.compiled import compiled


def twice(value):
    return 2 * value


def start(value=21):
    """Whether a new process would have had to compile."""
    function = compiled(twice)
    assert function(value) == 2 * value
    return bool(function.stats.cache_misses)


@pytest.fixture
def folders(tmp_path, monkeypatch):
    both = [tmp_path / "first", tmp_path / "second"]
    monkeypatch.setattr(compiled_cache, "folders", lambda: both)
    compiled_cache._warn_once.cache_clear()
    return both


def test_code_is_kept_for_each_signature_and_each_state_of_the_sources(folders, monkeypatch):
    assert [start(), start(), start(np.float32(0.25)), start()] == [True, False, True, False]
    monkeypatch.setattr("dlmark.core.compiled._DIGEST", "changed")
    assert start()


def flipped(stored):
    """In the machine code, where the file would still unpickle."""
    at = len(stored) // 4
    return stored[:at] + bytes([stored[at] ^ 1]) + stored[at + 1 :]


@pytest.mark.parametrize("damage", [lambda _: b"", lambda stored: stored[:-99], flipped])
def test_a_damaged_file_is_compiled_again_and_mended(folders, damage):
    start()
    [file] = folders[0].iterdir()
    file.write_bytes(damage(file.read_bytes()))
    assert [start(), start()] == [True, False]


def test_a_read_only_image_uses_what_was_compiled_into_it(folders, monkeypatch):
    start()
    monkeypatch.setattr(compiled_cache, "_is_writable", lambda _: False)
    with warnings.catch_warnings(action="error"):
        assert not start()


def test_the_next_folder_serves_and_with_none_left_the_wait_is_explained(folders):
    folders[0].write_text("no folder")
    with warnings.catch_warnings(action="error"):
        assert [start(), start()] == [True, False]
    folders.pop()
    with pytest.warns(UserWarning, match="every start compiles.*NUMBA_CACHE_DIR") as caught:
        assert [start(), start()] == [True, True]
    assert len(caught) == 1


def test_a_full_disk_does_not_stop_the_start(folders, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", full)
    with pytest.warns(UserWarning, match="No space left"):
        assert start()
    assert not list(folders[0].iterdir())
