"""Each p-value equals its closed form, with every correction. A simulation would miss a lost
factor of two, and anything wrong as far out as one in a million."""

import math

import numpy as np
import pytest
from helpers import make_key, make_keys, marked_ids
from scipy import stats

from dlmark import detect
from dlmark.core.noise import Noise

NO_SPANS = 1e-300  # a rate that no passage reaches, so the p-value is the whole text's


def uniforms(key, cells, lanes):
    return Noise(key.secret, key.scheme).grid(np.array(cells), range(lanes))


def unmarked(length, seed=0):
    return np.random.default_rng(seed).integers(5000, size=length).tolist()


def buried(ids):
    return unmarked(150, 1) + ids + unmarked(150, 2)


def best_table(key, ids):
    """The tail of the best table's sum over distinct pairs, times the number of tables."""
    count = key.settings.buckets
    buckets = Noise(key.secret, "pair").buckets(np.array(ids, np.uint64) + 1, count).astype(int)
    cells = np.unique(buckets[:-1] * count + buckets[1:])
    tables = (key.settings.tags + 1) * key.settings.streams
    totals = -np.log(uniforms(key, cells, tables)).sum(0)
    return tables * stats.gamma.sf(totals.max(), len(cells))


def at_each_offset(key, ids):
    """[offsets, distinct cells] of uniforms."""
    m = key.settings.m
    tokens, slots = np.array(sorted({(token, place % m) for place, token in enumerate(ids)})).T
    table = uniforms(key, tokens, m)
    return np.array([table[np.arange(len(tokens)), (slots + offset) % m] for offset in range(m)])


def best_offset(key, ids):
    drawn = at_each_offset(key, ids)
    m, cells = drawn.shape
    if key.scheme == "gumbel":
        return m * stats.gamma.sf((-np.log(drawn)).sum(1).max(), cells)
    gamma = key.settings.gamma
    return m * stats.binom.sf((drawn < gamma).sum(1).max() - 1, cells, gamma)


def stopping_paths(key, ids, first, last):
    """The alignment, plainly: the weight of the paths within ids[first:last] that stop after each
    token. A path skips some slots, then inserts or matches, then may stop."""
    m, insert, skip = key.settings.m, 0.04, 0.05
    drawn = uniforms(key, ids, m)
    if key.scheme == "gumbel":
        ratios = 0.25 + 0.75 * 0.11 / (drawn + 0.1) ** 2
    else:
        ratios = 0.4 + 0.6 * (drawn < key.settings.gamma) / key.settings.gamma
    skips = np.triu(skip ** np.abs(np.subtract.outer(np.arange(m), np.arange(m))))
    stopped = np.zeros(last - first)
    for arc in (0, m // 2):
        weight = np.zeros(m)
        for place in range(first, last):
            weight = (weight + (1 / len(ids) + (place == 0)) / (2 * 2 * m)) @ skips
            matched = weight * (1 - insert - skip) * np.roll(ratios[place], -arc)
            weight = weight * insert + np.append(0, matched[:-1])
            stop = 1 if place == len(ids) - 1 else 1 / 256
            stopped[place - first] += stop * weight.sum() + matched[-1]
            weight *= 1 - stop
    return stopped


def aligned(key, ids):
    return 1 / stopping_paths(key, ids, 0, len(ids)).sum()


def assert_p(found, expected):
    assert expected < 0.01  # or the cap at 1 would hide a factor
    assert found.p_value == pytest.approx(expected, rel=1e-6, abs=0)
    assert found.log10_p == pytest.approx(math.log10(expected))


@pytest.mark.parametrize("keys", [1, 3])
@pytest.mark.parametrize("locate", [False, True], ids=["whole", "located"])
@pytest.mark.parametrize(
    ("scheme", "settings", "deleted", "closed_form", "detectors"),
    [
        ("pair", {}, False, best_table, 1),
        ("pair", {"tags": 5, "streams": 3}, False, best_table, 1),
        ("gumbel", {"m": 8}, False, best_offset, 2),
        ("gumbel", {"m": 128}, True, aligned, 2),
        ("redgreen", {"m": 8, "gamma": 0.3}, False, best_offset, 1),
    ],
    ids=["pair", "tags", "gumbel by offset", "gumbel by alignment", "redgreen"],
)
def test_a_text_pays_for_every_try(scheme, settings, deleted, closed_form, detectors, locate, keys):
    *others, key = make_keys(keys, scheme, **settings)
    ids = marked_ids(key, length=64)
    ids = [token for place, token in enumerate(ids) if place % 9] if deleted else ids + ids[:16]
    found = detect(ids, [*others, key], locate=locate, fpr=NO_SPANS)
    assert_p(found, closed_form(key, ids) * detectors * keys * (2 if locate else 1))


@pytest.mark.parametrize("keys", [1, 3])
def test_a_span_of_pairs_pays_for_every_window(keys):
    *others, key = make_keys(keys, "pair", tags=2)
    passage = marked_ids(key, length=90)
    ids = buried(passage[:50] + passage[45:])  # with a few repeated pairs
    found = detect(ids, [*others, key], locate=True)
    [span], pairs = found.spans, len(ids) - 1
    shares = (span.end - span.start - 1) * pairs * (1 + math.log(pairs))
    assert_p(span, best_table(key, ids[span.start : span.end]) * shares * 2 * keys)
    assert found.p_value == span.p_value


@pytest.mark.parametrize("keys", [1, 3])
@pytest.mark.parametrize("scheme", ["gumbel", "redgreen"])
def test_an_aligned_span_pays_for_every_start(scheme, keys):
    *others, key = make_keys(keys, scheme, m=128)
    ids = buried(marked_ids(key, length=60))
    [span] = detect(ids, [*others, key], locate=True).spans
    assert_p(span, 2 * keys / stopping_paths(key, ids, span.start, span.end)[-1])


@pytest.mark.parametrize("scheme", ["pair", "gumbel", "redgreen"])
def test_a_verdict_and_a_span_turn_exactly_at_the_rate(scheme):
    key = make_key(scheme)
    ids = marked_ids(key, length=80)
    p = detect(ids, key).p_value
    above, below = (detect(ids, key, fpr=p * factor) for factor in (1.01, 0.99))
    assert (above.watermarked, above.key_id) == (True, key.id)
    assert (below.watermarked, below.key_id) == (False, None)

    p = detect(buried(ids), key, locate=True).spans[0].p_value
    above, below = (detect(buried(ids), key, locate=True, fpr=p * x) for x in (1.01, 0.99))
    assert (len(above.spans), len(below.spans)) == (1, 0)


@pytest.mark.parametrize(
    ("fpr", "needed", "locate"), [(0.1, 1e-6, False), (0.1, 1e-6, True), (1e-9, 1e-9, False)]
)
def test_a_tag_is_named_only_at_one_in_a_million(fpr, needed, locate):
    keys = make_keys(3, "pair", tags=4, streams=1)
    results = []
    for seed in range(4 if locate else 12):
        ids = marked_ids(keys[0], length=100, tag=3, seed=seed)
        texts = [buried(ids[:end]) if locate else ids[:end] for end in range(5, 100, 2)]
        found = detect(texts, keys, fpr=fpr, locate=locate)
        results += found + [span for one in found for span in one.spans or ()]
    assert all(one.tag == (3 if one.p_value <= needed else None) for one in results)
    assert any(needed / 3 < one.p_value <= needed for one in results)
    assert any(needed < one.p_value < 3 * needed for one in results)


def test_redgreens_z_and_gumbels_mean_score():
    key = make_key("redgreen", m=8, gamma=0.3)
    found, green = detect(ids := marked_ids(key, 60), key), at_each_offset(key, ids) < 0.3
    share, cells = green.mean(1).max(), green.shape[1]
    assert (found.mean_score, found.scored) == (pytest.approx(share), cells)
    assert found.z == pytest.approx((share - 0.3) * math.sqrt(cells / 0.21))

    key = make_key("gumbel", m=8)
    scores = -np.log(at_each_offset(key, ids := marked_ids(key, 60)))
    assert detect(ids, key).mean_score == pytest.approx(scores.mean(1).max())


def test_a_corrected_p_value_stops_at_one():
    assert (
        max(found.p_value for found in detect([[0, n] for n in range(20)], make_key("pair"))) == 1
    )
