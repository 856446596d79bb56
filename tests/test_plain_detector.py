"""The detector works on many texts at once. Here it is held to one that takes a cell at a time."""

import math
from collections import Counter

import numpy as np
import pytest
from helpers import MODERNBERT, PROSE, make_key
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from dlmark.core import tails, words
from dlmark.core.labels import NO_LABEL
from dlmark.core.vocabulary import Vocabulary
from dlmark.detection import lookalikes
from dlmark.detection.readings import _plain_characters
from dlmark.schemes.base import NEVER, NO_CELL
from dlmark.schemes.layered import batch, evidence, scheme, windows
from dlmark.schemes.layered.cells import PAIRS, SEAL
from dlmark.schemes.layered.evidence import Evidence
from dlmark.schemes.layered.scores import SHAPES, scores_of

ENGINE = make_key("layered", MODERNBERT).engine
# Few and common, so that cells repeat within a text and between texts. Some have no label.
[TOKENS] = ENGINE.vocabulary.encode(['The old bridge, of "stone"\n\n** 12 a'])
TEXTS = st.lists(st.lists(st.sampled_from(TOKENS.tolist()), max_size=40), min_size=1, max_size=6)


def log_p(scored):
    """Of (score, shape) pairs."""
    total, shape = sum(score for score, _ in scored), sum(shape for _, shape in scored)
    return stats.gamma.logsf(total / 1.005, shape) if shape else 0.0


def distinct_cells(ids, layer):
    labels, weights = ENGINE.labels_and_weights(ids)
    labels, weights = labels[labels != NO_LABEL, None], weights[labels != NO_LABEL, None]
    cells, found = ENGINE.cells, {}
    width, cell_of = (2, cells.pairs) if layer == PAIRS else (cells.width, cells.runs)
    for end in range(width, len(labels) + 1):
        cell = cell_of(list(labels[end - width : end]), list(weights[end - width : end]))
        if cell[0] != NO_CELL:
            shape = SHAPES[layer, weights[end - 1]]
            found[cell[0]] = scores_of(cells.uniforms(layer, cell), shape)[0], shape[0]
    return list(found.values())


@settings(max_examples=30, deadline=None, derandomize=True)
@given(TEXTS, st.sampled_from([7, batch.TOKENS_AT_ONCE]))
def test_a_text_in_a_batch_scores_as_its_distinct_cells_do(texts, at_once):
    texts = [np.array(ids, np.int64) for ids in [*texts, texts[0]]]
    with pytest.MonkeyPatch.context() as patch:
        for module in (batch, scheme):
            patch.setattr(module, "TOKENS_AT_ONCE", at_once)
        scores = ENGINE.score_all(texts)
        assert [one for one, _ in ENGINE.search_all(texts, [-7] * len(texts))] == scores
    assert scores == list(map(ENGINE.score, texts))
    for ids, score in zip(texts, scores, strict=True):
        pairs, seal = distinct_cells(ids, PAIRS), distinct_cells(ids, SEAL)
        whole = min(0, min(log_p(pairs), log_p(pairs + seal)) + math.log(2))
        assert score.scored == max(len(pairs), len(seal))
        assert (score.log_p, score.pairs_log_p, score.seal_log_p) == pytest.approx(
            (whole, log_p(pairs), log_p(seal)), abs=1e-9
        )


@pytest.mark.parametrize("place_bits", [24, 3], ids=["in one word", "too long for that"])
@given(st.lists(st.sampled_from([NO_CELL, 0, 1, 2**39, 2**40 - 1]), max_size=30))
def test_each_place_knows_where_its_cell_last_stood(place_bits, cells):
    expected, last = [], {}
    for place, cell in enumerate(cells):
        expected.append(0 if cell == NO_CELL else place - last[cell] if cell in last else NEVER)
        last[cell] = place
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(evidence, "_PLACE_BITS", place_bits)
        assert Evidence.of(np.array(cells, np.int64), None, None).since.tolist() == expected


def plain_windows(pairs, log_level):
    size = len(pairs.cells)
    lengths = sorted({min(round(16 * 2 ** (step / 2)), size) for step in range(17)})
    for length in lengths:
        starts = [*range(0, size - length, max(1, length // 8)), size - length]
        is_counted = pairs.since >= length
        scores, shapes = pairs.scores * is_counted, pairs.shapes * is_counted
        totals = [scores[start : start + length].sum() / 1.005 for start in starts]
        log_ps = stats.gamma.logsf(totals, [shapes[n : n + length].sum() for n in starts])
        for start, paid in zip(starts, log_ps + math.log(len(lengths) * len(starts)), strict=True):
            if paid <= log_level:
                yield start, start + length, paid


@pytest.mark.parametrize("size", [5, 16, 17, 200, 256, 1500, 4096, 5000])
def test_the_windows_that_pass_are_those_of_a_test_of_each(size):
    rng = np.random.default_rng(size)
    shapes, cells = rng.choice(SHAPES[PAIRS], size), rng.integers(NO_CELL, 3 * size, size)
    scores = rng.gamma(shapes) * (cells != NO_CELL)
    scores[size // 3 : size // 3 + 60] *= 1.8 if size > 60 else 3
    pairs = Evidence.of(cells, scores, shapes)
    expected = np.array([*plain_windows(pairs, -5)])
    assert len(expected)
    assert np.array([*windows.passing_windows(pairs, -5)]) == pytest.approx(expected)


@pytest.mark.parametrize("shape", [1, 2, 30, 1500, 10**5, 10**7])
@pytest.mark.parametrize("z", [-6, -0.5, -1e-3, 0, 1e-3, 3, 30])
def test_the_gamma_tail_leaves_out_no_term_that_counts(shape, z):
    total = max(shape + z * math.sqrt(shape), 1e-9)
    expected = stats.gamma.logsf(total, shape)
    assert tails.log_gamma_tail(total, shape) == pytest.approx(expected, rel=1e-7, abs=1e-9)


@given(st.text("ab cdHOP1\n\t\v\u043e\u0436\u0431\u65e5\u00e9\u2019\u00a0\ufb01\ud800"))
def test_counting_as_bytes_gives_the_forms_of_counting_each_character(text):
    votes = Counter(dict.fromkeys(["latin", "cyrillic", "other"], 0))
    votes.update(filter(None, map(lookalikes._script_of, text)))
    [(script, _)] = votes.most_common(1)
    forms = {ord(one): lookalikes.plain_form(one, script) for one in text}
    changed = {code: form for code, form in forms.items() if form != chr(code)}
    assert _plain_characters(text)[1] == changed


def test_every_wide_space_is_known():
    spaces = {one for one in map(chr, range(128, 0x10000)) if one.isspace()}
    assert set(words._WIDE_SPACES) == spaces


@pytest.mark.parametrize(
    "limit", [{}, {"_SLOT_BITS": 2}, {"_MOST_WORDS": 40}, {"_MOST_IDS": 60}], ids=str
)
def test_remembered_words_keep_their_ids_in_a_crowded_table(limit, monkeypatch):
    for name, value in limit.items():
        monkeypatch.setattr(words, name, value)
    tokenizer = ENGINE.vocabulary.tokenizer
    vocabulary = Vocabulary("", tokenizer)
    # These differ only about the last byte of a key.
    alike = [f" {'a' * length}{last}" for length in range(28, 35) for last in ("", "b", "\0")]
    texts = [*PROSE.split(".")[:30], *alike, "\0" * 32, ""] * 2
    for first in range(0, len(texts), 3):
        some = texts[first : first + 3]
        for encoded, text in zip(vocabulary.encode_with_offsets(some), some, strict=True):
            whole = tokenizer.encode(text, add_special_tokens=False)
            assert encoded.ids.tolist() == whole.ids
            assert list(map(encoded.characters, range(0, len(whole.ids), 7))) == whole.offsets[::7]
