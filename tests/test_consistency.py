"""One result does not contradict itself, and names nobody for another's words."""

import json
from functools import cache
from itertools import pairwise

import numpy as np
import pytest
from helpers import MODERNBERT, make_key, marked_ids, marked_text
from hypothesis import given
from hypothesis import strategies as st

from dlmark import Span, detect, judge
from dlmark.detection.edges import at_whole_words
from dlmark.detection.result import BURIED, MIXED_TAGS, NO_TAG
from dlmark.schemes.layered import tags

KEY = make_key(tags=64)


def human(length, seed=0):
    return np.random.default_rng(seed).integers(5000, size=length).tolist()


@cache
def answer(tag, length):
    return marked_ids(KEY, length, 20, seed=1 + (tag or 0), tag=tag)


@cache
def gentle():
    return marked_ids(KEY, 1500, 2, strength=1)


@pytest.mark.parametrize("owners", [(3, 40), (40, 3, 40), (3, None), (None, 3)], ids=str)
def test_answers_side_by_side_are_cut_where_the_tag_changes(owners):
    halves = [answer(tag, 640)[320 * (n // 2) :][:320] for n, tag in enumerate(owners)]
    ids = np.concatenate(halves)
    found = judge(ids, KEY)
    assert tuple(span.tag for span in found.spans) == owners
    for number, span in enumerate(found.spans):
        assert (span.start, span.end) == pytest.approx((320 * number, 320 * number + 320), abs=60)
    for whole in (found, detect(ids, KEY)):
        assert (whole.tag, whole.tag_note) == (None, MIXED_TAGS)


def test_a_short_answer_beside_a_long_one_does_not_get_its_name():
    found = judge(answer(3, 640) + answer(40, 640)[:100], KEY)
    [named] = [span for span in found.spans if span.tag == 3]
    assert (named.end <= 650, found.tag) == (True, None)


def test_one_answer_keeps_its_tag_alone_or_buried():
    for ids in (answer(3, 640), human(500) + answer(3, 640) + human(500, 1)):
        for found in (judge(ids, KEY), detect(ids, KEY)):
            assert (found.tag, found.tag_note) == (3, None)
            assert {span.tag for span in found.spans or ()} <= {3}


def test_a_text_that_is_too_short_for_its_tag_says_so():
    found = judge(short := answer(3, 640)[:24], KEY)
    assert (found.watermarked, found.tag, found.tag_note) == (True, None, NO_TAG)
    assert judge(short, KEY, tags=False).tag_note is None
    assert judge(marked_ids(make_key()), make_key()).tag_note is None


def test_a_tag_among_many_is_read_from_more_cells_than_all_can_be_scored_on(monkeypatch):
    monkeypatch.setattr(tags, "_MOST_WORK", 64 * 40)
    assert detect(answer(3, 640), KEY).tag == 3


def test_a_wrong_tag_is_not_named_however_the_text_is_cut():
    ids, level = np.array(answer(None, 640)), np.log(0.05)
    readers = [make_key(number=number, tags=8).engine for number in range(150)]
    parts = [one.read_tags(ids, one.score(ids), level) for one in readers]
    assert sum(any(part.tag is not None for part in one) for one in parts) <= 0.05 * len(parts)


def test_a_text_is_confirmed_just_if_one_of_its_passages_is():
    ids = gentle()
    excerpts = [ids[start : start + size] for size in (128, 160) for start in range(0, 1300, 20)]
    found = [one for one in judge(excerpts, KEY) if one.spans]
    assert {one.confirmed for one in found} == {False, True}
    assert all(one.confirmed == any(span.confirmed for span in one.spans) for one in found)
    sealed = [one.confirmed for one in found if one.seal_log10_p <= -3]
    assert np.mean(sealed) > 0.8


def test_partial_needs_evidence_that_the_rest_is_unmarked():
    ids = gentle()
    # So short a rest could as well be the weak end of one answer.
    ends = [ids[100:360] + human(90, seed) for seed in range(10)]
    found = [one for one in judge(ends, KEY) if one.spans]
    assert (len(found), sum(one.partial for one in found)) == (10, 0)
    essays = judge([ids[100:600] + human(1000, seed) for seed in range(10)], KEY)
    assert sum(one.partial for one in essays) >= 8


def test_fenced_code_is_no_unmarked_part(key, marked, human):
    fenced, plain = judge([f"{marked}\n```\n{human[:3000]}\n```", f"{marked}\n{human[:3000]}"], key)
    assert (fenced.watermarked, fenced.partial, plain.partial) == (True, False, True)


@pytest.mark.parametrize("lengths", [(150, 400), (400, 150)], ids=["weaker", "stronger"])
def test_a_compromised_key_neither_hides_nor_spoils_a_sound_one(lengths):
    sound, other = make_key(number=1), make_key(number=2)
    ids = marked_ids(other, lengths[0], 20) + human(300) + marked_ids(sound, lengths[1], 20, 1)
    keys = [other.with_state("compromised", since="2026-05-01"), sound]
    found = judge(ids, keys)
    assert [(span.confirmed, span.compromised_since) for span in found.spans] == [
        (False, "2026-05-01"),
        (True, None),
    ]
    for one in (found, detect(ids, keys)):
        assert (one.key_id, one.compromised_since) == (sound.id, "2026-05-01")
        assert (one.verdict, "2026-05-01" in one.caveat) == ("watermark found", True)
    assert found.confirmed


def test_a_receipt_warns_of_a_compromised_key_beside_a_sound_one(key, marked, tmp_path):
    from serving import running

    (keys := tmp_path / "keys").mkdir()
    key.with_state("compromised", since="2026-05-01").save(keys / "leaked.key")
    (sound := make_key("layered", MODERNBERT, 1)).save(keys / "sound.key")
    with running(keys) as site:
        text = f"{marked} {marked_text(sound, length=400)}"
        receipt = site.http.post("/v1/detect", json={"text": text}).json()["receipt"]
    assert (receipt["verdict"], receipt["confirmed"]) == ("contains marked text", True)
    assert (receipt["compromised_since"], receipt["key_id"]) == ("2026-05-01", sound.id)
    assert "compromised key" in receipt["caveat"]


@given(
    st.lists(st.sampled_from(["harbour", "it's", "été", "a", "well-known", "42"]), min_size=1),
    st.sets(st.integers(0, 60), max_size=6),
)
def test_passages_begin_and_end_at_whole_words(words, cuts):
    text = " ".join(words)
    edges = sorted(cut for cut in cuts if cut <= len(text))
    spans = [
        Span(end - len(part.lstrip()), start + len(part.rstrip()), 0, 0, "", None)
        for start, end in pairwise(edges)
        if (part := text[start:end]).strip()
    ]
    moved = list(at_whole_words(text, spans))
    assert bool(moved) == bool(spans)
    assert all(set(text[one.start : one.end].split(" ")) <= set(words) for one in moved)
    assert all(one.end <= other.start for one, other in pairwise(moved))


def test_a_script_without_spaces_is_not_one_word():
    text, span = "政府は今週新しい経済対策を発表した", Span(3, 9, 0, 0, "", None)
    assert list(at_whole_words(text, [span])) == [span]


def test_a_found_passage_does_not_begin_inside_a_word(key, marked, human):
    text = f"{human[:2000]} zzqx{marked}qqzx {human[2000:4000]}"
    [span] = judge(text, key).spans
    assert not text[span.start - 1].isalpha()
    assert not text[span.end].isalpha()


def test_a_negative_verdict_says_what_may_be_missed(run, key_file, human, tmp_path):
    (folder := tmp_path / "in").mkdir()
    (folder / "a.json").write_text(json.dumps([{"text": human[:2000]}, {"text": human[2000:]}]))
    _, out, err = run("detect", folder, "--key", key_file, "--html", tmp_path / "a.html")
    assert (out + err).count(BURIED) == 1
    assert BURIED in (tmp_path / "a.html").read_text()
    assert BURIED in run("scan", folder, tmp_path / "out", "--key", key_file, "--workers", 1)[1]
    (path := tmp_path / "a.txt").write_text(human)
    assert BURIED in run("detect", path, "--key", key_file)[1]
