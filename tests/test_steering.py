"""Steering reaches its target, and leaves alone what has one right form."""

import re

import numpy as np
import pytest
import torch
from helpers import SMOLLM, make_key

from dlmark import Watermark, detect, sample
from dlmark.core.vocabulary import Vocabulary
from dlmark.marking.guard import Guard

WIDTH = 3000
LOGITS = torch.randn((129, WIDTH), generator=torch.Generator().manual_seed(0)) * 6


def write(rows=4, logits=LOGITS, **options):
    options = {"length": 128, "block_length": 8, "seed": 0, **options}
    return sample(lambda ids: logits.expand(len(ids), -1, -1), [[0]] * rows, mask_id=0, **options)


@pytest.mark.parametrize("scheme", ["pair", "far", "gumbel"])
@pytest.mark.parametrize("temperature", [0, 0.1])
def test_a_target_is_reached_with_plausible_tokens_alone(scheme, temperature):
    key = make_key(scheme)
    ids = write(key=key, temperature=temperature, target_p=1e-6)
    assert all(1e-14 < found.p_value <= 1e-6 for found in detect(ids, key))
    margins = LOGITS[1:].gather(1, ids.T) - LOGITS[1:].amax(1, keepdim=True)
    assert margins.min() >= np.log(0.01)
    assert (margins < 0).float().mean() < 0.35
    assert not detect(write(1, key=key, temperature=0.01)[0], key).watermarked


@pytest.mark.parametrize(("target", "least"), [(1e-8, 1e-2), (1e-12, 1e-3), (1e-99, 1e-5)])
def test_a_target_below_1e_8_may_use_less_likely_tokens(target, least):
    ids = write(2, 4 * LOGITS, key=make_key(), temperature=0, target_p=target)
    margins = 4 * (LOGITS[1:].gather(1, ids.T) - LOGITS[1:].amax(1, keepdim=True))
    assert np.log(least) <= margins.min() < np.log(least) + 2


@pytest.mark.parametrize("order", ["threshold", "entropy", "random"])
def test_a_target_is_reached_at_several_tokens_a_step(order):
    key = make_key(tags=3)
    ids = write(1, key=key, tag=2, temperature=0, target_p=1e-8, remasking=order, steps=32)
    assert 0 not in ids
    assert detect(ids[0], key).tag == 2


def test_an_output_that_the_races_mark_well_enough_is_left_alone():
    state = Watermark(make_key(), target_p=1e-3, length=400, seed=0)
    for position in range(100):
        state.commit(torch.tensor([[0, position]]), torch.ones(1, 500), torch.zeros(1, 500))
    assert state.pushed(0) == 0
    assert not state.exact


def test_an_answer_ends_where_the_model_ends_it():
    logits = LOGITS.clone()
    logits[1:, 7] = logits[1:].amax(1) - 0.1
    logits[6, 7] += 0.2
    ids = write(1, logits, key=make_key(), temperature=0, target_p=1e-9, end_ids=[7])
    assert (ids[0] == 7).tolist() == [False] * 5 + [True] * 123


def free_text(text, prompt="", tokenizer=SMOLLM):
    """The text with a bar over each token that steering may not touch."""
    vocabulary = Vocabulary.of(tokenizer)
    encoding = vocabulary.tokenizer.encode(text, add_special_tokens=False)
    guard = Guard(vocabulary, vocabulary.encode([prompt])[0].tolist(), ())
    return "".join(
        text[start:end]
        if at in guard.options(dict(enumerate(encoding.ids[:at])), {at: token}, {at: []})
        else "|" * (end - start)
        for at, (token, (start, end)) in enumerate(zip(encoding.ids, encoding.offsets, strict=True))
    )


@pytest.mark.parametrize(
    ("before", "fixed", "after"),
    [
        (
            "Try this:\n",
            "```python\nfor item in items:\n  print the item\n```",
            "\nand that is all",
        ),
        ("You can call ", "`sort the list`", " when it is ready"),
        ("", '{"name": "a } brace", "tags": ["some words", {"more": "text"}]}', " is the record"),
        ("", '["some words", "and more"]', " is the list"),
        ("", "<tool_call>\nlook up the weather\n</tool_call>", "\nand then wait"),
        ("", "def add(first, second):\n    return first or second", "\n\nthat is the function"),
        ("It costs ", "1,250.50 dollars", " in the shop"),
        ("She has ", "seventeen", " apples in the basket"),
        ("It is ", "not", " the same thing"),
        ("The capital is ", "Paris", " as it was before"),
        ("It rained. ", "Wojciechowska", " went home early"),
        ("It is at ", "example.org/some/page", " for now"),
    ],
)
def test_what_has_one_right_form_is_guarded_and_prose_is_not(before, fixed, after):
    shown = free_text(before + fixed + after, prompt="Tell me about Wojciechowska.")
    inside = shown[len(before) : len(before + fixed)]
    # Read left to right, the first word of an address is not yet known to be one.
    assert not re.search(r"\w", inside.removeprefix("example"))
    assert shown.endswith(after.split(" ", 2)[-1])


def test_steering_never_brings_in_a_number_a_name_or_a_negation():
    vocabulary = Vocabulary.of(SMOLLM)
    words = [" very", ",", " not", " three", " Paris", "7", " {", "<|im_end|>"]
    tokens = [int(ids[0]) for ids in vocabulary.encode(words)]
    known = dict(enumerate(vocabulary.encode(["It is"])[0].tolist()))
    allowed = Guard(vocabulary, [], [tokens[-1]]).options(known, {2: tokens[0]}, {2: tokens})
    assert allowed == {2: [True, True] + [False] * 6}


def test_a_guarded_answer_comes_out_whole_and_an_unguarded_one_does_not():
    key = make_key("pair", SMOLLM)
    answer = key.vocabulary.encode(['{"' + "keep each of these words " * 6 + '": 1}'])[0]
    logits = torch.full((len(answer) + 1, 49_152), -30.0)
    logits[:, key.vocabulary.encode([" big small good new"])[0]] = -0.5
    logits[np.arange(1, len(logits)), answer] = 0
    options = {"key": key, "length": len(answer), "temperature": 0, "target_p": 1e-6}
    assert write(1, logits, **options)[0].tolist() == answer.tolist()
    assert write(1, logits, guard=False, **options)[0].tolist() != answer.tolist()
