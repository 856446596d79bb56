"""Format 1 is frozen. If a test here fails, text that was marked can no longer be detected."""

import hashlib
import hmac
import json
import struct

import numpy as np
import pytest
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from helpers import LLADA, ROOT, make_key
from hypothesis import given
from hypothesis import strategies as st

from dlmark import Key, detect
from dlmark.core.noise import Noise, to_uniform
from dlmark.core.vocabulary import Vocabulary

VECTORS = json.loads((ROOT / "tests" / "vectors.json").read_text())
SECRET = bytes.fromhex(VECTORS["secret"])


def derive_as_specified(purpose):
    return hmac.digest(SECRET, f"dlmark v1 {purpose}".encode() + b"\x01", "sha256")


def words_as_specified(scheme, low, high):
    cipher = Cipher(algorithms.AES(derive_as_specified(f"noise {scheme}")), modes.ECB())
    return struct.unpack("<QQ", cipher.encryptor().update(struct.pack("<QQ", low, high)))


def uniform_as_specified(scheme, cell, lane):
    return ((words_as_specified(scheme, cell, lane // 2)[lane % 2] >> 12) + 0.5) / 2**52


@given(
    st.lists(st.integers(0, 2**40), min_size=1, max_size=4),
    st.integers(0, 2**24),
    st.integers(1, 5),
)
def test_noise_is_what_the_docs_specify(cells, first_lane, count):
    noise, lanes = Noise(SECRET, "pair"), range(first_lane, first_lane + count)
    expected = [[uniform_as_specified("pair", cell, lane) for lane in lanes] for cell in cells]
    assert noise.grid(np.array(cells), lanes).tolist() == expected
    for lane in (first_lane, np.full(len(cells), first_lane)):
        assert noise.at(np.array(cells), lane).tolist() == [row[0] for row in expected]


def test_uniforms_lie_strictly_inside():
    assert to_uniform(np.array([0, 2**64 - 1], dtype=np.uint64)).tolist() == [2**-53, 1 - 2**-53]


def test_frozen_uniforms():
    for scheme, cell, lane, uniform in VECTORS["uniforms"]:
        assert Noise(SECRET, scheme).at(np.array([cell]), lane)[0] == uniform
        assert uniform_as_specified(scheme, cell, lane) == uniform


def test_frozen_labels_and_buckets():
    key = Key.create("pair", VECTORS["tokenizer"], secret=SECRET)
    for token, text, bucket in VECTORS["buckets"]:
        assert key.engine.buckets(np.array([token]))[0] == (384 if bucket is None else bucket)
        if text:
            label = int.from_bytes(hashlib.sha256(text.encode()).digest()[:8], "little") | 1
            assert words_as_specified("pair", label, 2**63)[0] % 384 == bucket
    assert (
        Key.create("pair", secret=SECRET).engine.buckets(np.array([7]))[0]
        == words_as_specified("pair", 8, 2**63)[0] % 384
    )


def test_frozen_fingerprint_and_id():
    assert Vocabulary.of(LLADA).fingerprint == VECTORS["llada_tiny_fingerprint"]
    assert Key.create(secret=SECRET).id == VECTORS["key_id"] == derive_as_specified("id")[:8].hex()


@pytest.mark.parametrize("case", VECTORS["marked"], ids=lambda case: case["key"]["scheme"])
def test_stored_keys_still_find_the_text_that_they_marked(case, tmp_path):
    (tmp_path / "old.key").write_text(json.dumps(case["key"]))
    found = detect(case["text"], Key.load(tmp_path / "old.key"))
    assert found.log10_p <= case["log10_p"] + 1e-6  # a later detector may do better, never worse
    assert found.tag == case["tag"]
    assert not detect(
        case["text"], make_key(case["key"]["scheme"], VECTORS["tokenizer"])
    ).watermarked


def test_fars_cells_are_those_of_the_specification():
    ids, mixer = [7, 4_000_000, 0, 9, 12], 0x9E3779B97F4A7C15
    before = [2**22 + 2, 2**22 + 1, *ids]
    expected = [
        ((before[at - 1] * mixer + before[at]) * mixer + ids[at]) % 2**62 for at in range(1, 5)
    ]
    key = Key.create("far", secret=bytes(range(32)), distance=2)
    assert key.engine.chain(np.array(ids))[0].tolist() == expected


@given(
    st.lists(st.integers(0, 9), max_size=12), st.integers(1, 3), st.integers(1, 4), st.booleans()
)
def test_far_marks_the_cells_that_it_detects_at_any_width(ids, distance, width, opening):
    scheme = make_key("far", distance=distance, width=width, opening=opening).engine
    marker, expected = scheme.marker(np.random.default_rng(0), None), {}
    marker.start, marker.known = 5, dict(enumerate(ids, 5))
    for at in range(1 if opening else distance + width - 1, len(ids)):
        places = [*range(at - distance - width + 1, at - distance + 1), at]
        parts = [ids[place] if place >= 0 else 2**22 - place for place in places]
        expected[at] = sum(id_ * 0x9E3779B97F4A7C15**n for n, id_ in enumerate(parts[::-1])) % 2**62
    assert scheme.chain(np.array(ids, dtype=np.int64))[0].tolist() == list(expected.values())
    for at, token in enumerate(ids):
        assert marker.cells(np.array([at + 5]), np.array([token])).item() == expected.get(at, -1)
