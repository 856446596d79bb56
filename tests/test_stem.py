"""The scheme `stem`: its cells, its null law and its exactness."""

import hashlib
import random

import numpy as np
import pytest
import torch
from helpers import MODERNBERT, PROSE, count_outputs, fit, make_key, marked_text
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from dlmark import InputError, Key, detect
from dlmark.core.clocks import Clocks
from dlmark.marking.base import Commit
from dlmark.marking.plain import PlainMark
from dlmark.marking.plain_steering import Plausible
from dlmark.marking.policy import Marking
from dlmark.schemes.base import NO_CELL
from dlmark.schemes.older import stem, tables
from dlmark.schemes.older.profiles import PROFILES

KEY = make_key("stem", MODERNBERT, streams=4)
ALONE = make_key("stem", MODERNBERT, **PROFILES["robust"][1])
[WORDS] = KEY.vocabulary.encode([" The Waters of\n the **watery** sea, waters"])


def test_the_cells_are_those_of_the_specification():
    [ids] = KEY.vocabulary.encode([" The Waters of water"])
    the, waters, of, water = KEY.engine.buckets(ids).tolist()
    cell = 384**2 + int.from_bytes(hashlib.sha256(b"water").digest()[:8], "little") % 2**30
    expected = [the * 384 + waters, cell, waters * 384 + of, of * 384 + water, cell]
    assert KEY.engine.chain(ids)[0].tolist() == expected
    assert ALONE.engine.chain(ids)[0].tolist() == [cell, cell]


@given(st.lists(st.sampled_from(WORDS.tolist()), max_size=8), st.randoms(), st.booleans())
def test_marking_in_any_order_meets_the_cells_that_are_detected(ids, rng, has_pairs):
    scheme = (KEY if has_pairs else ALONE).engine
    marker, met = scheme.marker(np.random.default_rng(0), None), set()
    for at in rng.sample(range(len(ids)), len(ids)):
        met |= {*marker.cells(np.array([at]), np.array([ids[at]])).ravel().tolist()}
        marker.known[at] = ids[at]
    cells, places = scheme.chain(np.array(ids, dtype=np.int64))
    assert met - {NO_CELL} == set(cells.tolist())
    assert len(places) == len(cells) + 1 or not len(cells)


def test_the_p_value_is_the_gamma_tail_of_distinct_cells():
    cells = np.unique(KEY.engine.chain(WORDS)[0])
    totals = -np.log(KEY.engine.noise.grid(cells, range(4))).sum(0)
    expected = 4 * stats.gamma.sf(totals.max(), len(cells))
    assert np.exp(KEY.engine.score(WORDS).log_p) == pytest.approx(min(expected, 1))


def flagged_too_often(ids, **options):
    keys = (make_key("stem", MODERNBERT, number, streams=4) for number in range(150))
    flagged = sum(detect(ids, key, fpr=0.05, **options).watermarked for key in keys)
    return stats.binomtest(flagged, 150, 0.05, alternative="greater").pvalue < 1e-3


@pytest.mark.parametrize("locate", [False, True])
def test_a_fixed_text_is_flagged_by_few_keys(locate):
    assert not flagged_too_often(PROSE[:900], locate=locate)
    assert not flagged_too_often(WORDS.tolist() * 20, locate=locate)


def test_counting_a_repeated_word_would_be_caught(monkeypatch):
    monkeypatch.setattr(tables, "distinct", np.sort)
    assert flagged_too_often(WORDS.tolist() * 20)


@pytest.mark.parametrize("pairs", [True, False])
def test_the_law_is_kept_when_tokens_share_a_stem(monkeypatch, pairs):
    [tokens] = KEY.vocabulary.encode([" water waters land"])
    law, rng = np.array([0.2, 0.3, 0.5]), np.random.default_rng(0)
    keys = [make_key("stem", KEY.vocabulary, number, pairs=pairs) for number in range(600)]

    def fit_of_three_commits():
        marks = [PlainMark(Marking().plan(key), rng, 3, (), ()) for key in keys]
        drawn = [[mark.race(np.full(3, at), tokens, law) for at in (0, 2, 1)] for mark in marks]
        return fit(count_outputs(torch.tensor(drawn)), np.einsum("a,b,c", law, law, law).ravel())

    assert fit_of_three_commits() > 1e-3
    race = Clocks.race

    def forgetful_race(self, *arguments):
        self.__init__(self._uniforms, 2**62, self._rng)
        return race(self, *arguments)

    monkeypatch.setattr(Clocks, "race", forgetful_race)
    assert fit_of_three_commits() < 1e-6


def test_the_mark_outlasts_the_loss_of_every_pair(key):
    for own, survives in ((KEY, True), (ALONE, True), (key, False)):
        words = marked_text(own, length=300).split()
        random.Random(0).shuffle(words)
        assert detect(" ".join(words), own).watermarked == survives


def test_steering_brings_back_a_good_stem_but_not_for_ever(monkeypatch):
    [[short], prose] = ALONE.vocabulary.encode([" it", PROSE[:3000]])
    words = np.unique(prose[ALONE.engine.stems(prose) != NO_CELL])
    scores = -np.log(ALONE.engine.noise.at(ALONE.engine.stems(words), 0))

    def uses(word):
        plan = Marking(strength=4, guard=False).plan(ALONE)
        mark = PlainMark(plan, np.random.default_rng(0), 20, (), ())
        mark.observe(0, word)
        for at in range(1, 20):
            options = Plausible(np.array([at]), np.array([[short, word]]), np.array([[0.6, 0.4]]))
            mark.marker.known[at] = short
            mark.loop.steer([Commit(at, short)], options)
        return list(mark.marker.known.values()).count(word)

    best, usual = words[scores.argmax()], words[np.abs(scores - 1).argmin()]
    assert 3 <= uses(best) <= 10
    assert uses(usual) == 1
    monkeypatch.setattr(stem, "_LOST_IN_REWORDING", 0.0)
    assert uses(best) == 1


@pytest.mark.parametrize("own", [KEY, ALONE], ids=["with pairs", "alone"])
def test_a_passage_is_located(own):
    passage = marked_text(own, length=120)
    [span] = detect(f"{PROSE[:3000]} {passage} {PROSE[3000:6000]}", own, locate=True).spans
    assert abs(span.start - 3000) < 150
    assert abs(span.end - 3000 - len(passage)) < 150


def test_a_text_without_a_long_word_has_no_evidence():
    for locate in (False, True):
        assert detect("It is so, and we all saw it.", ALONE, locate=locate).p_value == 1


def test_a_key_without_a_tokenizer_is_refused():
    with pytest.raises(InputError, match="needs a tokenizer"):
        detect([1, 2, 3], make_key("stem"))


@pytest.mark.parametrize(("profile", "scheme"), [("robust", "stem"), ("strict", "far")])
def test_a_profile_names_a_scheme_whose_settings_can_be_changed(run, tmp_path, profile, scheme):
    command = ("keygen", tmp_path / "a.key", "--model", MODERNBERT, "--profile", profile)
    assert run(*command, "--scheme", "pair")[0] == 2
    assert run(*command, "--tags", 3)[0] == 0
    key = Key.load(tmp_path / "a.key")
    assert (key.scheme, key.settings.tags) == (scheme, 3)
    assert key.settings != make_key(scheme, tags=3).settings
