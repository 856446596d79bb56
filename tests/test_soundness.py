"""P-values mean what they say, and these tests can tell when they do not."""

import math

import numpy as np
import pytest
from helpers import MODERNBERT, make_key, make_keys, marked_ids
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from dlmark import detect
from dlmark.core import tails
from dlmark.detection import tries
from dlmark.schemes.older import alignment, slots, tables

LEVEL = 0.05
TEXTS = {
    "varied": np.random.default_rng(0).integers(1000, size=150).tolist(),
    "looping": [5, 9, 2, 7] * 60,
    "one token": [3] * 200,
    "two tokens long": [1, 2],
}


def is_too_often(results):
    flagged = sum(result.p_value <= LEVEL for result in results)
    return stats.binomtest(flagged, len(results), LEVEL, alternative="greater").pvalue < 1e-3


@pytest.mark.parametrize("text", TEXTS)
@pytest.mark.parametrize("locate", [False, True], ids=["whole", "located"])
@pytest.mark.parametrize(
    ("scheme", "settings"),
    [
        ("pair", {}),
        ("pair", {"tags": 7}),
        ("far", {"distance": 3}),
        ("far", {"distance": 3, "width": 8, "opening": False}),
        ("gumbel", {"m": 8}),
        ("gumbel", {"m": 64}),
        ("redgreen", {"m": 8}),
    ],
    ids=str,
)
def test_a_fixed_text_is_flagged_by_few_keys(text, locate, scheme, settings):
    keys = make_keys(300, scheme, **settings)
    assert not is_too_often([detect(TEXTS[text], key, fpr=LEVEL, locate=locate) for key in keys])


def test_with_one_try_the_p_value_is_uniform():
    p_values = [detect(TEXTS["varied"], key).p_value for key in make_keys(1000, "pair", streams=1)]
    assert stats.kstest(p_values, "uniform").pvalue > 1e-3


@pytest.mark.parametrize(
    ("module", "scheme", "settings"), [(tables, "pair", {}), (slots, "redgreen", {"m": 8})]
)
def test_counting_repeats_would_be_caught(monkeypatch, module, scheme, settings):
    if module is tables:
        monkeypatch.setattr(tables, "distinct", np.sort)
    else:
        best_offset = slots.SlotScheme.best_offset
        monkeypatch.setattr(
            slots.SlotScheme,
            "best_offset",
            lambda self, ids: tuple(30 * x for x in best_offset(self, ids)),
        )
    assert is_too_often(
        [detect(TEXTS["looping"], key) for key in make_keys(300, scheme, **settings)]
    )


def test_several_keys_are_paid_for(monkeypatch):
    keys = make_keys(1200, "pair", streams=1)

    def results():
        return [detect(TEXTS["varied"], keys[first : first + 4]) for first in range(0, 1200, 4)]

    assert not is_too_often(results())
    monkeypatch.setattr(tries, "best_of", lambda log_p, _tries: log_p)
    assert is_too_often(results())


def test_several_readings_are_paid_for(monkeypatch, human):
    text = " ".join(human.split()[:80]).upper().replace(" ", "\u00a0")
    keys = [make_key("pair", MODERNBERT, number, streams=1) for number in range(300)]
    assert not is_too_often([detect(text, key) for key in keys])
    monkeypatch.setattr(tries, "best_of", lambda log_p, _tries: log_p)
    assert is_too_often([detect(text, key) for key in keys])


def test_the_alignment_has_mean_at_most_one_on_a_text_that_laps_its_slots():
    """With two values for each ratio, the mean over all keys can be summed exactly."""
    rows, total = np.array([0, 1] * 10), 0.0
    for bits in range(2**8):
        ratios = np.array([1.9 if bits >> cell & 1 else 0.1 for cell in range(8)]).reshape(2, 4)
        total += math.exp(alignment.Alignment(rows, ratios).log_ratio)
    assert total / 2**8 == pytest.approx(
        math.exp(alignment.Alignment(rows, np.ones((2, 4))).log_ratio)
    )
    assert 0.5 < total / 2**8 <= 1


@pytest.mark.parametrize("scheme", ["pair", "gumbel", "redgreen"])
def test_human_text_is_rarely_flagged(human, scheme):
    words = human.split()
    windows = [" ".join(words[start : start + 150]) for start in range(0, len(words), 150)]
    assert not is_too_often(
        [
            result
            for number in range(20)
            for result in detect(windows, make_key(scheme, MODERNBERT, number))
        ]
    )


@given(st.integers(1, 3000), st.floats(0.3, 1.6))
def test_the_gamma_tail_and_the_papers_bound_on_it(cells, score):
    ours = tails.log_gamma_tail(score * cells, cells)
    assert ours == pytest.approx(stats.gamma.logsf(score * cells, cells), rel=1e-7, abs=1e-9)
    assert ours <= tails.log_chernoff_bound(score, cells, 1) + 1e-9


@given(st.integers(1, 150), st.floats(0, 1), st.floats(0.02, 0.98))
def test_the_binomial_tail(cells, part, gamma):
    hits = round(part * cells)
    assert tails.log_binomial_tail(hits, cells, gamma) == pytest.approx(
        stats.binom.logsf(hits - 1, cells, gamma), abs=1e-8
    )


@pytest.mark.parametrize("scheme", ["pair", "gumbel"])
def test_p_values_do_not_underflow(scheme):
    key = make_key(scheme)
    found = detect(marked_ids(key, length=450, choices=400), key)
    assert -5000 < found.log10_p < -400
    assert found.p_value > 0


@pytest.mark.parametrize("scheme", ["gumbel", "redgreen"])
def test_the_alignments_likelihood_ratios_have_mean_one(scheme):
    uniforms = (np.arange(100_000) + 0.5) / 100_000
    assert make_key(scheme).engine.likelihood_ratios(uniforms).mean() == pytest.approx(1, abs=1e-6)
