"""The layered scheme's noise, worked out from docs/format.md alone. It is frozen."""

import hashlib
import hmac
import re
import unicodedata

import numpy as np
import pytest
from helpers import MODERNBERT, make_key

from dlmark.core.siphash import siphash
from dlmark.schemes.base import NO_CELL
from dlmark.schemes.layered.cells import PAIRS, SEAL, TAG

TEXT = (
    'The "Café" by **it** is 12 of 3, ÷ 4. Мир и 中文 です, 한글.\n\nA harbour lies at an old town.'
)
WEIGHTS = {
    1: "0061-007A 00DF-00F6 00F8-024F 1E00-1EFF",
    2: "0370-1DFF 1F00-1FFF 3041-30FF FFFD-FFFD",
    3: "3400-9FFF AC00-D7A3 20000-3FFFF",
}


def words(secret, purpose, count):
    stream, block = b"", b""
    for turn in range(1, 4):
        block = hmac.digest(
            secret, block + f"dlmark v1 {purpose}".encode() + bytes([turn]), "sha256"
        )
        stream += block
    return [int.from_bytes(stream[8 * n : 8 * n + 8], "little") for n in range(count)]


def sip(key0, key1, message):
    return int(siphash(np.uint64(key0), np.uint64(key1), np.array([message], np.uint64))[0])


def label_and_weight(tokenizer, token):
    text = tokenizer.decode([token])
    text = f"\ufffd{token}" if "\ufffd" in text else unicodedata.normalize("NFKC", text).casefold()
    text = re.sub("[\\s\"'`*_#>~|]", "", text)
    weight = sum(
        each
        for each, ranges in WEIGHTS.items()
        for low, high in re.findall(r"(\w+)-(\w+)", ranges)
        for letter in text
        if int(low, 16) <= ord(letter) <= int(high, 16)
    )
    return text and (
        int.from_bytes(hashlib.sha256(text.encode()).digest()[:8], "little") | 1,
        weight,
    )


def test_siphash_gives_its_published_vector():
    assert sip(0x0706050403020100, 0x0F0E0D0C0B0A0908, 0x06050403020100) == 0xAB0200F58B01D137


@pytest.mark.parametrize(
    ("name", "layer", "width", "tag"),
    [("pairs", PAIRS, 2, 0), ("seal", SEAL, 6, 0), ("tag", TAG, 2, 9)],
)
def test_cells_and_noise_are_what_the_docs_specify(name, layer, width, tag):
    key = make_key("layered", MODERNBERT, width=6)
    [ids] = key.vocabulary.encode([TEXT])
    tokens = [
        one for id_ in ids.tolist() if (one := label_and_weight(key.vocabulary.tokenizer, id_))
    ]
    multipliers, expected = [word | 1 for word in words(key.secret, "layered cells", 12)], []
    for start in range(len(tokens) - width + 1):
        labels, weights = zip(*tokens[start : start + width], strict=True)
        if 2 * np.count_nonzero(weights) > width if layer == SEAL else sum(weights) >= 5:
            cell = sum(map(int.__mul__, labels, multipliers)) % 2**64 >> 24
            word = sip(*words(key.secret, f"layered {name}", 2), cell + 2**40 * tag)
            expected.append(((word >> 12) + 0.5) / 2**52)
    assert 5 < len(expected) < len(tokens) - width

    [(_, pairs, seal)] = key.engine._evidence([ids])
    cells = (seal if layer == SEAL else pairs).cells
    assert key.engine.cells.uniforms(layer, cells[cells != NO_CELL], tag).tolist() == expected
