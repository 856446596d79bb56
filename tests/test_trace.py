"""Tracing a text to logged answers: what is named, what is not, and what is said of changes."""

import json
import textwrap
from functools import partial

import numpy as np
import pytest
from answer_logs import KEY, SECRET, prose, sentences, write
from helpers import PROSE
from hypothesis import given
from hypothesis import strategies as st

from dlmark.bench.edits import REFORMATS
from dlmark.errors import TooLargeError
from dlmark.trace import result
from dlmark.trace.anchors import anchors_of_answers, anchors_of_text
from dlmark.trace.fingerprints import fingerprint, units_of
from dlmark.trace.index import Index
from dlmark.trace.tracing import MOST_CHARACTERS, trace
from dlmark.trace.words import Kind, pieces_of, words_of

NOTICE = (
    "Please note that this is general information and no financial advice, and that you should "
    "always talk to a licensed professional who knows your own situation before you decide."
)
ADVICE = """## How to improve air quality

Cities can improve air quality by 12.5% within a decade, and it's a long-term gain worth $300 each.

1. **Plant trees** along the roads that carry the most lorries and buses.
2. Close the "old town" to traffic on Sundays.

- Measure it daily, from -5 degrees up."""
CODE = "def fee(amount, days):\n    if days < 30 and amount > limit:\n        return amount * rate - 2\n    return base + surcharge(days)"  # noqa: E501
JAPANESE = "港の朝は早い。漁師たちは夜明け前に船を出し、昼までに魚を市場へ運ぶ。町の人々はその音で目を覚まし、今日の天気と海の様子を語り合う。"  # noqa: E501
LETTER, ORIGINAL = prose(900, 8), prose(901, 8)
TEXTS = {f"a{n}": prose(n, 12) for n in range(40)}
TEXTS |= {f"noted{n}": f"{prose(100 + n, 5)} {NOTICE}" for n in range(300)}
TEXTS |= {"advice": ADVICE, "code": CODE, "japanese": JAPANESE, "short": "The fee is 12 euros."}
TEXTS |= {"twin1": prose(902, 6), "twin2": prose(902, 6), "original": ORIGINAL, "yes": "Yes."}
TEXTS |= {"loop": "and so on " * 700}


@pytest.fixture(scope="module")
def traced(tmp_path_factory):
    write(log := tmp_path_factory.mktemp("trace") / "answers.jsonl", TEXTS)
    faulty = " ".join(word[::-1] if n % 7 == 3 else word for n, word in enumerate(LETTER.split()))
    write(log, {"proofread": LETTER}, prompt=f"Proofread this: {faulty}")
    write(log, {f"copy{n}": ORIGINAL for n in range(4)}, prompt=f"Repeat this: {ORIGINAL}")
    index = Index(log, [SECRET])
    index.run(index.update)
    return lambda text: index.run(partial(trace, text, index))


def ids(found):
    return [answer.id for answer in found.answers]


def changes(found):
    return [(remark.kind, remark.text) for remark in found.changes]


def excerpt(name, start, count=40):
    return " ".join(TEXTS[name].split()[start : start + count])


@given(st.integers(0, 39), st.integers(0, 90), st.integers(20, 60))
def test_any_twenty_words_in_a_row_are_traced_as_verbatim(traced, number, start, count):
    found = traced(text := excerpt(f"a{number}", start, count))
    assert (ids(found), found.verbatim, found.changes) == ([f"a{number}"], True, [])
    assert [(one.text, one.words) for one in found.passages] == [(text, count)]


@given(st.integers(0, 39), st.data())
def test_one_word_changed_added_or_dropped_is_never_verbatim(traced, number, data):
    parts = sentences(number, 12)
    which = data.draw(st.integers(0, 11))
    words = parts[which].removesuffix(".").split()
    is_inside = st.integers(which == 0, len(words) - 1 - (which == 11))  # or it is an excerpt
    at, new = data.draw(is_inside), data.draw(st.sampled_from([["not"], [], None]))
    words[at : at + 1] = ["not", words[at]] if new is None else new
    parts[which] = " ".join(words) + "."
    found = traced(" ".join(parts))
    assert (ids(found), found.verbatim) == ([f"a{number}"], False)
    assert changes(found) == [("changed", parts[which])]


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("advice", "can improve", "can worsen"),
        ("advice", "How", "Why"),
        ("advice", "up.", "down."),
        ("advice", "12.5%", "125%"),
        ("advice", "12.5%", "12.5"),
        ("advice", "$300", "€300"),
        ("advice", "-5", "5"),
        ("advice", "it's", "its"),
        ("advice", "Sundays.", "Sundays?"),
        ("advice", "2. Close", "7. Close"),
        ("code", "<", ">"),
        ("code", "* rate", "/ rate"),
        ("code", "- 2", "+ 2"),
        ("japanese", "早", "遅"),
    ],
)
def test_a_change_of_meaning_is_no_formatting(traced, name, old, new):
    assert traced(TEXTS[name]).verbatim
    found = traced(TEXTS[name].replace(old, new))
    assert (ids(found), found.verbatim) == ([name], False)
    assert [kind for kind, _ in changes(found)] == ["changed"]
    assert old == "2. Close" or new in found.changes[0].text


FORMATS = {name: edit for name, edit in REFORMATS.items() if name != "quote marks stripped"} | {
    "on one line": lambda text: " ".join(text.split()),
    "other bullets": lambda text: text.replace("\n- ", "\n\u2022 "),
    "numbered by Word": lambda text: text.replace("\n1. ", "\n").replace("\n2. ", "\n"),
    "hyphenated": lambda text: text.replace("decade", "dec-\nade").replace("g-t", "g-\nt"),
    "narrow": lambda text: "\n".join(textwrap.fill(line, 12) for line in text.splitlines()),
    "quoted": lambda text: f"\u201c\u2026{text}\u201d\n",
}


@pytest.mark.parametrize("format_", FORMATS)
def test_formatting_is_set_aside(traced, format_):
    for name in ("a1", "advice"):
        if (name, format_) != ("advice", "Markdown added"):  # which puts stars inside "1." too
            found = traced(FORMATS[format_](TEXTS[name]))
            assert (ids(found), found.verbatim, found.changes) == ([name], True, [])


@given(
    st.lists(
        st.tuples(st.integers(0, 39), st.integers(0, 60)),
        min_size=2,
        max_size=5,
        unique_by=lambda one: one[0],
    )
)
def test_every_source_of_a_collage_is_named_with_its_passage(traced, parts):
    excerpts = {f"a{number}": excerpt(f"a{number}", start) for number, start in parts}
    found = traced(" ".join(excerpts.values()))
    assert (sorted(ids(found)), found.verbatim) == (sorted(excerpts), False)
    assert [ids(found)[one.sources[0]] for one in found.passages] == list(excerpts)
    assert all(abs(one.words - 40) <= 3 for one in found.passages)


def test_added_dropped_and_moved_sentences_are_shown(traced):
    parts, own = sentences(3, 12), "We never said any of this to anyone."
    found = traced(" ".join([*parts[:4], own, *parts[4:]]))
    assert (found.verbatim, changes(found)) == (False, [("added", own)])
    for kept in (parts[:4] + parts[5:], parts[4:] + parts[:4]):
        found = traced(text := " ".join(kept))
        [cut] = found.changes
        assert (ids(found), found.verbatim, cut.kind) == (["a3"], False, "cut")
        assert text[cut.start :].startswith((parts[5], parts[0]))


def test_a_passage_in_a_long_text_is_found_and_the_rest_is_not(traced, human):
    assert not traced(human).answers
    found = traced(f"{human}\n\n{(inside := excerpt('a5', 0, 30))}\n\n{human}")
    assert (ids(found), found.verbatim) == (["a5"], False)
    assert [passage.text for passage in found.passages] == [inside]
    assert found.caveats == [result.FEW_WORDS]


def test_three_words_in_ten_may_be_replaced(traced):
    rng, found = np.random.default_rng(0), []
    for number in range(40):
        words = TEXTS[f"a{number}"].split()
        for at in rng.choice(len(words), round(0.3 * len(words)), replace=False):
            words[at] = "other"
        found.append(traced(" ".join(words)))
    assert [ids(one) for one in found] == [[f"a{number}"] for number in range(40)]
    assert not any(one.verbatim for one in found)


def test_what_many_answers_share_names_none_of_them(traced):
    found = traced(NOTICE)
    assert (found.answers, found.verbatim, found.resembles) == ([], False, [])
    assert ([one.text for one in found.shared], result.SHARED in found.caveats) == ([NOTICE], True)
    assert not traced(f"{prose(999, 5)} {NOTICE}").answers
    assert ids(traced(f"{excerpt('a7', 0)} {NOTICE}")) == ["a7"]
    for name in ("noted0", "noted299"):  # the oldest of them, and the newest
        found = traced(TEXTS[name])
        assert (ids(found), found.verbatim) == ([name], True)


def test_two_answers_with_the_same_words_are_both_named(traced):
    found = traced(excerpt("twin1", 5))
    assert (ids(found), found.passages[0].sources) == (["twin1", "twin2"], [0, 1])


def test_a_copy_of_the_prompt_proves_no_author(traced):
    found = traced(LETTER)
    assert (ids(found), found.answers[0].from_prompt) == (["proofread"], True)
    assert (result.FROM_PROMPT in found.caveats, "its prompt" in found.verdict) == (True, True)
    found = traced(ORIGINAL)  # which four callers then pasted into prompts
    assert (ids(found), found.answers[0].from_prompt, found.caveats) == (["original"], False, [])


def test_few_words_name_an_answer_only_if_they_are_nearly_all(traced):
    found = traced(f"{TEXTS['short']}\n")
    assert (ids(found), found.verbatim, found.caveats) == (["short"], True, [result.FEW_WORDS])
    assert ids(traced(excerpt("a9", 3, 15))) == ["a9"]
    for text in ("Yes.", "", "?!", excerpt("a9", 3, 8), f"{prose(999, 3)} {excerpt('a9', 3, 15)}"):
        assert not traced(text).answers
    assert not traced(f"{prose(999, 3)} {'and so on ' * 2000}").answers


def test_a_rewording_resembles_its_source_and_is_no_finding(traced):
    rng = np.random.default_rng(0)
    pairs = np.array(TEXTS["a11"].replace(".", "").split()[:130]).reshape(-1, 2)
    found = traced(" of ".join(" ".join(pair) for pair in rng.permutation(pairs)[:50]))
    assert (found.answers, [one.id for one in found.resembles]) == ([], ["a11"])
    assert result.RESEMBLANCE in found.caveats
    assert not any(traced(prose(seed, 12)).resembles for seed in range(1000, 1020))


def test_a_text_past_the_limit_is_refused(traced):
    with pytest.raises(TooLargeError, match="1,000,000 characters"):
        traced("a" * (MOST_CHARACTERS + 1))


@given(st.text() | st.text(st.sampled_from("ab1 .-*\n'>#\u0301\u200b\u65e5`\ud800")))
def test_any_text_has_pieces_in_order_and_can_be_traced(traced, text):
    pieces = pieces_of(text)
    edges = [edge for piece in pieces for edge in (piece.start, piece.end)]
    assert edges == sorted(edges)
    assert [piece.form for piece in pieces if piece.kind >= Kind.WORD] == words_of(text)
    found = traced(f"{text} {excerpt('a2', 0)} {text}")
    assert ids(found) == ["a2"]
    json.dumps(found.to_dict())


@given(st.lists(st.integers(0, 3), min_size=1, max_size=5))
def test_an_answers_anchors_do_not_depend_on_its_neighbours(lengths):
    each = [units_of(pieces_of(prose(n, length)), SECRET) for n, length in enumerate(lengths)]
    owners = np.arange(len(each)).repeat(list(map(len, each)))
    hashes, places = anchors_of_answers(np.concatenate(each), owners)
    for number, units in enumerate(each):
        alone = anchors_of_answers(units, np.zeros(len(units), int)).hashes
        assert set(hashes[places == number]) == set(alone) <= set(anchors_of_text(units).hashes)
        assert bool(len(alone)) == bool(len(units))


def test_the_format_of_a_fingerprint_is_fixed():
    """Logs hold these for years."""
    units = units_of(pieces_of("1. It's **Long-term**, \u65e5"), SECRET)
    assert (SECRET.id, SECRET.user("ann"), units.tolist()) == (
        "a42f9d93",
        "5fc0c3e733ed1b7e",
        [1285358, 12471738, 15533874, 4655800, 15993468],
    )


def test_without_the_secret_a_line_shows_nothing_of_its_words(tmp_path, key):
    assert fingerprint(NOTICE, "", SECRET)[9:40] != fingerprint(NOTICE, "", SECRET)[9:40]
    ids = key.vocabulary.tokenizer.encode(" ".join(PROSE.split()[40:])).ids[:400]
    write(
        log := tmp_path / "log",
        {"chatcmpl-" + "0" * 24: key.vocabulary.tokenizer.decode(ids)},
        user="ann@example.org",
    )
    written = log.read_text()
    assert len(written) < 2000
    assert not any(
        word in written for word in ("License", "ann@", KEY.secret.hex(), SECRET.value.hex())
    )
