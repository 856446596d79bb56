"""Detection under the layered key: sound, and no forgery is confirmed."""

from functools import cache

import numpy as np
import pytest
from helpers import MODERNBERT, PROSE, make_key, make_keys, marked_ids, marked_text
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from twin import pair_scores

from dlmark import detect, judge
from dlmark.core.labels import plain_text, weight_of
from dlmark.schemes.layered import Layered
from dlmark.schemes.layered.evidence import Evidence, log_p_of
from dlmark.schemes.layered.passages import passages
from dlmark.schemes.layered.scores import BINS, SHAPES, scores_of

KEY = make_key("layered", tags=64)
WORDS = make_key("layered", MODERNBERT)


def human(length, seed=0):
    return np.random.default_rng(seed).integers(5000, size=length).tolist()


@cache
def passage(seed):
    return marked_ids(KEY, 200, seed=100 + seed)


def forged(length, seed=0):
    """By someone who knows every pair's score, and nothing of the seal."""
    rng, ids = np.random.default_rng(seed), [1]
    for options in rng.integers(5000, size=(length - 1, 4)):
        ids.append(int(options[pair_scores(KEY, ids[-1], options).argmax()]))
    return ids


@pytest.mark.parametrize("ids", [human(600), human(9) * 40], ids=["plain", "looping"])
def test_each_p_value_means_what_it_says(ids):
    found = [detect(ids, key, fpr=0.1, locate=True) for key in make_keys(300, "layered")]
    for name in ("log10_p", "pairs_log10_p", "seal_log10_p"):
        flagged = sum(getattr(one, name) <= -1 for one in found)
        assert stats.binomtest(flagged, len(found), 0.1, "greater").pvalue > 0.01
    assert sum(bool(one.spans) for one in found) <= 0.05 * len(found)


@pytest.mark.parametrize("shape", np.unique(SHAPES))
def test_a_score_is_just_below_the_quantile_of_its_gamma_law(shape):
    uniforms = np.append(np.random.default_rng(0).random(20_000), [2.0**-53, 1 - 2.0**-53])
    scores = scores_of(uniforms, np.full(len(uniforms), shape))
    assert (scores <= stats.gamma.isf(uniforms, shape)).all()
    assert (scores >= stats.gamma.isf(np.minimum(uniforms + 1 / BINS, 1), shape) - 1e-3).all()


def test_a_text_is_confirmed_just_where_its_seal_passes_the_level():
    ids = forged(300) + marked_ids(KEY, 60)
    seal_p = 10 ** detect(ids, KEY).seal_log10_p
    assert 1e-9 < seal_p < 0.1
    verdicts = [detect(ids, KEY, fpr=seal_p * factor) for factor in (1.1, 0.9)]
    assert [(one.watermarked, one.confirmed) for one in verdicts] == [(True, True), (True, False)]


def evenly(*stretches):
    """A layer whose stretches each have a length, and one score for all their cells."""
    scores = np.concatenate([np.full(length, 4.0 * rise) for length, rise in stretches])
    return Evidence.of(np.arange(len(scores)), scores, np.full(len(scores), 4))


def test_the_seal_of_a_passage_pays_for_the_other_passages_and_for_its_cuts():
    def log_ps(pairs, seal):
        """Of each sealed passage: as reported, and as if nothing else had been tried."""
        found = [one for one in passages(pairs, seal, -7) if one[2].seal_log_p]
        return [(score.seal_log_p, log_p_of(*seal.total(a, b))) for a, b, score in found]

    apart = (300, 1.5), (900, 0.9), (300, 1.5)
    both = log_ps(evenly(*apart), evenly((1500, 1.15)))
    assert len(both) == 2
    assert all(reported >= alone + np.log(2) for reported, alone in both)
    [(reported, alone)] = log_ps(evenly((960, 1.5)), evenly((320, 1.25), (640, 0.85)))
    assert reported >= alone + np.log(60 * 61 / 2)


def test_a_passages_seal_pays_for_every_key_that_was_tried():
    # The whole text is confirmed by another passage, so only this one's own seal is in question.
    weak = forged(150) + marked_ids(KEY, 200, strength=1)
    ids = marked_ids(KEY, 300, seed=1) + human(1500) + weak
    others = [make_key("layered", number=number) for number in range(1, 30)]
    [*_, last] = KEY.engine.search(np.array(ids), np.log(1e-9))[1]
    level = 3 * np.exp(last.score.seal_log_p)
    alone, among = (detect(ids, keys, fpr=level, locate=True) for keys in (KEY, [KEY, *others]))
    assert (alone.confirmed, among.confirmed) == (True, True)
    assert (alone.spans[-1].confirmed, among.spans[-1].confirmed) == (True, False)


def test_a_forgery_is_found_and_not_confirmed():
    found = judge([forged(300, seed) for seed in range(20)], KEY)
    assert {(one.watermarked, one.confirmed, one.tag) for one in found} == {(True, False, None)}
    assert not any(span.confirmed for one in found for span in one.spans)
    assert "imitation" in found[0].caveat
    real = judge(marked_ids(KEY, 300), KEY)
    assert (real.confirmed, "in large part" in real.caveat) == (True, True)
    assert [span.confirmed for span in real.spans] == [True]


@pytest.mark.parametrize("layout", ["RF", "FR", "RFR", "HRFH", "FFRFF"])
def test_a_forged_paragraph_does_not_borrow_the_seal_of_its_neighbour(layout):
    borrowed, kept = [], []
    for seed in range(4):
        # Strong, since a part of a passage pays for every other way to cut it.
        makers = {"R": lambda n: marked_ids(KEY, 320, seed=n, strength=1.6)}
        makers["F"] = lambda n: forged(200, n)
        parts = [
            makers.get(kind, lambda n: human(700, n))(9 * seed + n) for n, kind in enumerate(layout)
        ]
        kinds = np.repeat(list(layout), list(map(len, parts)))
        found, is_confirmed = judge(np.concatenate(parts), KEY), np.zeros(len(kinds), dtype=bool)
        for span in found.spans:
            is_confirmed[span.start : span.end] = span.confirmed
        borrowed.append(is_confirmed[kinds == "F"].mean())
        kept.append(is_confirmed[kinds == "R"].mean())
    assert np.median(borrowed) < 0.15 < 0.7 < np.median(kept)
    assert max(borrowed) < 0.6


@pytest.mark.parametrize(("before", "after"), [(0, 900), (400, 400), (2500, 2500), (30_000, 9000)])
def test_a_passage_is_located_in_a_long_text(before, after):
    found = judge(human(before) + marked_ids(KEY, 300, 20, tag=7) + human(after, 1), KEY)
    [span] = found.spans
    assert (span.start, span.end) == pytest.approx((before, before + 300), abs=40)
    assert (span.tag, found.partial, found.confirmed) == (7, True, True)


@given(st.lists(st.integers(300, 3000), min_size=2, max_size=4))
def test_every_passage_is_found_whatever_lies_between_them(gaps):
    ids, middles = human(gaps[0]), []
    for number, gap in enumerate(gaps[1:], 1):
        middles.append(len(ids) + 100)
        ids += passage(number) + human(gap, number)
    spans = judge(ids, KEY).spans
    assert all(any(span.start < at < span.end for span in spans) for at in middles)
    assert sum(span.end - span.start for span in spans) < 300 * len(middles)


def test_a_tag_is_looked_for_only_after_a_finding(monkeypatch):
    monkeypatch.setattr(Layered, "read_tags", None)
    assert not judge(human(500), KEY).watermarked


def test_only_the_key_that_matched_can_confirm():
    other = make_key("layered", number=1)
    found = detect(marked_ids(other, 150, strength=1.6) + forged(900), [other, KEY])
    assert (found.key_id, found.confirmed) == (KEY.id, False)


def test_breaks_case_and_wrapping_cost_the_seal_nothing_much():
    text = marked_text(WORDS)
    words = text.split()
    forms = ["\n\n".join(" ".join(words[n : n + 7]) for n in range(0, 200, 7)), text.upper()]
    plain = detect(text, WORDS).seal_log10_p
    assert all(found.seal_log10_p < plain + 0.6 for found in detect(forms, WORDS))


def test_only_a_reading_with_other_cells_is_paid_for():
    key = make_key("layered", MODERNBERT)
    text = f"The {marked_text(key).strip()}"
    [ids] = key.vocabulary.encode([text])
    assert detect(f" {text}\n", key).seal_log10_p == detect(ids.tolist(), key).seal_log10_p
    paid = detect(text.replace("e", "\u200be"), key).seal_log10_p
    assert paid == pytest.approx(detect(ids.tolist(), key).seal_log10_p + np.log10(2))


def test_what_most_texts_share_is_left_out():
    table = "\n".join(", ".join(str(row * column) for column in range(9)) for row in range(40))
    japanese = "政府は今週、新しい経済対策を発表し、地方の企業に対する支援を強化する方針を示した。"
    scored = [found.scored for found in detect([table, "It is. To be, or", japanese], WORDS)]
    assert scored[:2] == [0, 2]  # runs of six, and no pair
    assert scored[2] > 25
    texts = ("12", ",", " Of", "\u306e", "\u653f", " \u0434\u0430", "harbour")
    assert [weight_of(plain_text(0, text)) for text in texts] == [0, 0, 2, 2, 3, 4, 5]


@given(st.lists(st.text(PROSE[:400], max_size=60), max_size=4))
def test_a_text_gets_the_same_result_in_any_company(texts):
    assert detect(texts, WORDS, locate=True) == [detect(one, WORDS, locate=True) for one in texts]
