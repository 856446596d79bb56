"""The samplers that rewrite: only final text counts or is given out; steering lets it settle."""

import numpy as np
import pytest
import torch
from helpers import agreement, make_key, make_keys, table_counts

from dlmark import InputError, ModelError, Watermark, detect, sample
from dlmark.decoding.decoder import Decoder
from dlmark.decoding.denoiser import FunctionDenoiser
from dlmark.decoding.sequence import Sequence, SpecialIds
from dlmark.decoding.settings import Sampling
from dlmark.marking.policy import Marking
from dlmark.marking.start import start_mark

END, MASK, SIZE, LENGTH = 1, 2, 1000, 560
ORDERS = pytest.mark.parametrize("order", ["joint_threshold", "renoise"])
TABLE = torch.randn(LENGTH + 1, SIZE, generator=torch.manual_seed(0)) * 3
TABLE[:, :4] = -30


def copying(ids, faith=30):
    """A few likely words at each position, and faith in the word that stands there."""
    logits = TABLE[: ids.shape[1]].repeat(len(ids), 1, 1)
    return logits.scatter_add(2, ids[..., None], faith * (ids != MASK)[..., None].float())


def run(model, order, key=None, **settings):
    """The sequence, and what was settled after each step."""
    settings = Sampling(length=LENGTH, block_length=16, remasking=order, **settings)
    rng = np.random.default_rng(0)
    mark = key and start_mark(Marking().plan(key), rng, end_ids=[END])
    sequence = Sequence([5], SpecialIds(MASK, (END,)), settings, rng, mark)
    decoder, states = Decoder(FunctionDenoiser(model, torch.device("cpu"))), []
    decoder.add(sequence)
    while decoder.step():
        states.append(sequence.settled.tolist())
    return sequence, states


def found(sequence, key):
    return detect(key.vocabulary.tokenizer.decode(sequence.settled.tolist()), key)


@pytest.fixture(scope="module")
def key(word_model):
    return make_key("layered", word_model)


@ORDERS
def test_a_steered_text_is_confirmed_and_settles_as_fast(order, key):
    (marked, steps), (plain, usual) = (
        run(copying, order, one, temperature=0) for one in (key, None)
    )
    assert found(marked, key).confirmed
    assert not found(plain, key).watermarked
    assert len(steps) <= 1.15 * len(usual)
    assert [marked.mark.token_at(at) for at in range(1, LENGTH + 1)] == marked.output.tolist()


def test_edits_leave_a_steered_token_while_it_is_plausible(key):
    sequence, _ = run(lambda ids: copying(ids, faith=0), "joint_threshold", key, temperature=0)
    assert found(sequence, key).confirmed


def test_an_edit_takes_its_evidence_back_and_steering_earns_it_again(key):
    def model(ids):
        logits = copying(ids)
        logits[:, 8::8, 9] += 100 * (ids[:, 8::8] != MASK)
        return logits

    sequence, _ = run(model, "joint_threshold", key, temperature=0)
    assert set(sequence.output[7::8]) == {9} == {sequence.mark.token_at(8)}
    assert found(sequence, key).p_value < 1e-6


@ORDERS
def test_nothing_is_settled_or_ended_until_its_block_is_final(order):
    def model(ids):
        """It ends the text at once, and thinks better of that when it has seen it."""
        logits = copying(ids)
        has_ended.append(bool((ids == END).any()))
        logits[:, 3, 9 if any(has_ended) else END] = 100
        logits[:, 40, END] = 100 * (ids[:, 32] != MASK)
        return logits

    has_ended = []
    sequence, states = run(model, order)
    assert (sequence.ended, len(states[-1]), states[-1][2]) == (True, 39, 9)
    assert sorted(set(map(len, states))) == [0, 16, 32, 39]
    assert all(state == states[-1][: len(state)] for state in states)


def test_edits_keep_an_exact_mark_exact():
    settings = {"remasking": "joint_threshold", "threshold": 0.6}
    plain = table_counts(1000, seed=1, **settings)
    assert agreement(table_counts(600, make_keys(600, "pair", buckets=2), **settings), plain) > 1e-3
    assert agreement(table_counts(600, remasking="threshold", threshold=0.6), plain) < 1e-6


@ORDERS
def test_logits_that_are_no_law_are_an_error(order, key):
    sequence, _ = run(lambda ids: copying(ids) * torch.nan, order, key)
    assert isinstance(sequence.error, ModelError)


@ORDERS
def test_what_cannot_rewrite_says_so(order, key):
    with pytest.raises(InputError, match="also rewrites"):
        Watermark(key, prompts=[[]]).step(
            torch.zeros(1, 2, SIZE), torch.ones(1, 2).bool(), remasking=order
        )
    with pytest.raises(InputError, match="cannot fill gaps"):
        Sequence([5, MASK], SpecialIds(MASK), Sampling(remasking=order), None, infill=True)
    with pytest.raises(InputError, match="has no effect"):
        sample(copying, [[5]], mask_id=MASK, edit_threshold=0.5)
