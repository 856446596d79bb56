"""Markup inside any text is one more reading."""

import base64
import html
import random
import textwrap

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dlmark import detect, judge
from dlmark.detection.readings import readings
from dlmark.detection.wrappers import unwrapped


def as_captions(text):
    return "".join(
        f"{number}\r\n00:00:{number % 60:02},000 --> 00:00:{number % 60:02},900\r\n{line}\r\n\r\n"
        for number, line in enumerate(textwrap.wrap(text, 20), 1)
    )


WRAPPERS = {
    "entities": lambda text: "<p>{}</p>".format(text.replace(" ", "&nbsp;")),
    "escaped twice": lambda text: html.escape("<p>{}</p>".format(text.replace(" ", "&#160;"))),
    "tags in words": lambda text: "".join(
        f'<span class="a">{text[start : start + 7]}</span>' for start in range(0, len(text), 7)
    ),
    "xml": lambda text: (
        "<?xml version='1.0'?>" + "".join(f"<w n='1'>{w}</w>" for w in text.split())
    ),
    "captions": as_captions,
    "timed words": lambda text: "".join(f"<00:00:01.000><c> {word}</c>" for word in text.split()),
    "base64": lambda text: base64.encodebytes(text.encode()).decode(),
    "base64 on one line": lambda text: base64.b64encode(text.encode()).decode(),
}


@pytest.mark.parametrize("kind", WRAPPERS)
def test_the_text_is_read_without_it_and_that_is_paid_for(kind, key, marked, human):
    text = WRAPPERS[kind](marked)
    views = readings(text, thorough=False)
    assert views[-1].text.strip() == marked
    alone = detect(views[-1].text, key).p_value
    first, *others = key.vocabulary.encode([view.text for view in views])
    paid = 1 + sum(not key.engine.reads_alike(first, ids) for ids in others)
    assert paid > 1
    assert detect(text, key).p_value == pytest.approx(paid * alone, rel=1e-6, abs=0)
    [span] = judge(f"{human[:2000]}\n\n{text}\n\n{human[2000:4000]}", key).spans
    assert abs(span.start - 2000) + abs(span.end - 2000 - len(text)) < 0.2 * len(text)


def test_a_stray_tag_costs_no_reading(marked):
    assert len(readings(f"{marked} <b>so</b> a < b &amp; c", thorough=False, passages=True)) == 1


def test_an_apostrophe_and_the_codes_of_mail_are_restored():
    text = "it&#39;s caf=C3=A9 wea=\r\nther, x=AB &unknown;"
    assert readings(text, thorough=True)[-1].text == "it's caf\u00e9 weather, x=AB &unknown;"


PIECES = ["<p>", "</b>", "<", "&lt;", "&amp;", "&#0;", "&#xD800;", "&fflig;", "=C3", "=A9", "=\n"]
PIECES += ["00:01.000 --> 00:02.000", "YWJj" * 14, "Y", "=", "\0", "\n", " ", "'", "\u00a0"]


@given(st.lists(st.sampled_from(PIECES), max_size=12).map("".join))
def test_offsets_survive(text):
    assert len(unwrapped(text)) == len(text)
    for view in readings(text, thorough=True)[1:]:
        assert len(view.origins) == len(view.text)
        assert all(0 <= origin < len(text) for origin in view.origins)


def test_what_no_reader_sees_is_no_unmarked_part(key, marked, human):
    manifest = b"C2PATXT\0\1" + random.Random(0).randbytes(1500)
    selectors = (chr(0xFE00 + byte if byte < 16 else 0xE0100 + byte - 16) for byte in manifest)
    unseen = "\ufeff" + "".join(selectors)
    tags = "".join(f'<link rel="{word}">' for word in human.split()[:200] if word.isalpha())
    found = judge([marked + unseen, tags + marked, f"{human[:2000]} {marked}{unseen * 20}"], key)
    assert [(one.watermarked, one.partial) for one in found] == [(True, False)] * 2 + [(True, True)]
