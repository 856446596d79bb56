"""How the benchmarks measure what the mark does to an answer."""

import numpy as np
import pytest
import torch
from helpers import PROSE, make_key
from hypothesis import given
from hypothesis import strategies as st

from dlmark import generate, load_model
from dlmark.bench import quality, tasks, writing
from dlmark.bench.audit.pairs import differences


def test_gaps_are_read_off_the_logits_of_what_generate_writes(bench_options):
    model = load_model(bench_options[bench_options.index("--baseline") + 1])
    key, options = make_key("layered", model.name), {"length": 48, "temperature": 0}
    plain, marked = (
        next(writing.write(model, {0: "Why"}, one, options, 0, lambda _: None))
        for one in (None, key)
    )
    ids = marked["token_ids"]
    assert ids == list(generate(model, "Why", key, seed=0, **options).token_ids)
    with torch.no_grad():
        logits = model.module(torch.tensor([model.plain_ids("Why") + ids])).logits[0, -49:-1]
    expected = logits.amax(1) - logits[range(48), ids]
    assert marked["gaps"] == pytest.approx(expected.tolist(), abs=1e-3)
    assert quality.gap([plain]).value == 0 < quality.gap([marked]).value


def test_tokens_under_a_tenth_are_counted():
    assert quality.under_a_tenth([{"gaps": [0, 2.3, 2.31]}, {"gaps": [5]}]) == "2 of 4"


@given(st.integers(0, 999))
def test_a_typo_swaps_letters_within_a_few_words(seed):
    clean = next(tasks.openings([PROSE[1500:]], 60))
    pairs = zip(
        clean.split(), tasks.with_typos(clean, np.random.default_rng(seed)).split(), strict=True
    )
    changed = [(word, typo) for word, typo in pairs if word != typo]
    assert 1 <= len(changed) <= 4
    assert all(sorted(word) == sorted(typo) for word, typo in changed)


@given(st.text("ab \n", max_size=20), st.text("ab \n", max_size=20))
def test_both_sides_of_a_pair_are_shown_whole_and_share_what_is_not_highlighted(one, other):
    sides = differences(one, other)
    assert ["".join(text for text, _ in side) for side in sides] == [one, other]
    left, right = ([text for text, differs in side if not differs] for side in sides)
    assert left == right
