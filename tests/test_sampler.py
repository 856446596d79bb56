import numpy as np
import pytest
import torch
from helpers import DEVICE, fit, make_key, make_keys, random_model, table_counts, table_model
from hypothesis import given
from hypothesis import strategies as st

from dlmark import InputError, ModelError, Watermark, detect, same_choice, sample
from dlmark.decoding.adjustments import penalise_repeats
from dlmark.decoding.orders import ORDERS
from dlmark.decoding.settings import Sampling
from dlmark.decoding.step import Turn, take_turns

WIDTH = 3000
MASK = WIDTH - 1
MODEL = random_model(WIDTH, 12)


def write(rows=1, model=MODEL, **options):
    return sample(
        model, [[0]] * rows, mask_id=MASK, **{"length": 96, "block_length": 8, "seed": 0, **options}
    )


@pytest.mark.parametrize("scheme", ["pair", "far", "gumbel", "redgreen"])
@pytest.mark.parametrize("order", [name for name in ORDERS if not ORDERS[name].rewrites])
def test_every_order_carries_every_scheme(scheme, order):
    key = make_key(scheme, **({"delta": 8} if scheme == "redgreen" else {}))
    ids = write(key=key, remasking=order, steps=48)
    assert MASK not in ids
    assert detect(ids[0], key).watermarked


def test_each_row_may_have_its_own_key():
    keys = make_keys(2, "pair")
    ids = write(2, key=keys)
    assert [[found.watermarked for found in detect(ids, key)] for key in keys] == [
        [True, False],
        [False, True],
    ]
    with pytest.raises(InputError, match="2 keys for 3 rows"):
        write(3, key=keys)


def test_a_seed_repeats_a_run_without_making_rows_alike():
    key = make_key("pair")
    first = write(3, key=key, length=16)
    assert torch.equal(first, write(3, key=key, length=16))
    assert torch.equal(first[:1], write(1, key=key, length=16))
    assert len(first.unique(dim=0)) == 3
    assert not torch.equal(*(write(key=key, length=16, seed=None) for _ in range(2)))


@pytest.mark.parametrize("scheme", ["pair", "gumbel"])
def test_the_width_of_the_logits_does_not_matter(scheme):
    def wider(ids):
        return torch.nn.functional.pad(MODEL(ids), (0, 777), value=-torch.inf)

    assert torch.equal(
        write(key=make_key(scheme), length=16), write(model=wider, key=make_key(scheme), length=16)
    )


def test_finished_rows_stop_and_leave_the_batch():
    sizes = []

    def model(ids):
        sizes.append(len(ids))
        logits = MODEL(ids).clone()
        logits[ids[:, 0] == 1, 6, 7] = 100
        return logits

    ids = sample(
        model,
        [[0], [1]],
        mask_id=MASK,
        length=32,
        block_length=8,
        end_ids=[7],
        key=make_key("pair"),
        seed=0,
    )
    assert ids[1, 5:].tolist() == [7] * 27
    assert 7 not in ids[0]
    assert sizes[8:] == [1] * 24


def test_the_two_end_token_options():
    def model(ids):
        logits = MODEL(ids).clone()
        logits[:, 8, 7] = 100
        return logits

    def first_commit(**options):
        seen = []
        write(
            model=model,
            length=8,
            end_ids=[7],
            on_step=lambda _, ids: seen.append(ids.clone()),
            **options,
        )
        return next(step for step, ids in enumerate(seen) if ids[0, 8] == 7)

    assert (first_commit(), first_commit(end_last=True)) == (0, 7)
    for ends in ([7], [5, 7]):
        assert 7 not in write(model=model, length=8, end_ids=ends, ban_end=True)


def test_the_threshold_order_commits_all_that_are_sure_at_once():
    steps = []
    write(
        model=random_model(WIDTH, 1),
        length=24,
        remasking="threshold",
        on_step=lambda step, _: steps.append(step),
    )
    assert steps == [0, 1, 2]


def test_redgreen_counts_its_steps_over_the_whole_run():
    key = make_key("redgreen", steps="49-96", delta=20)
    early, late = detect(write(model=random_model(WIDTH, 40), key=key).view(2, 48), key)
    assert not early.watermarked
    assert late.mean_score == 1


def test_the_papers_sampler_is_found_and_labelled():
    key = make_key("gumbel", every_step=True)
    assert detect(write(key=key)[0], key).watermarked
    assert [Watermark(one).exact for one in (key, make_key("gumbel"), make_key("redgreen"))] == [
        False,
        True,
        False,
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"key": make_key("pair"), "temperature": 0}, "temperature 0"),
        ({"key": make_key("gumbel"), "temperature": 0}, "temperature 0"),
        ({"key": make_key("pair"), "every_step": True}, "gumbel"),
        ({"key": make_key("pair"), "tag": 1}, "no tags"),
        ({"key": make_key("pair", tags=4), "tag": 4}, "0 to 3"),
        ({"key": make_key("redgreen"), "target_p": 0.01}, "needs a distortion-free scheme"),
        ({"tag": 1}, "need a key"),
        ({"temperature": float("nan")}, "temperature"),
        ({"remasking": "best"}, "remasking"),
        ({"steps": 3}, "12 blocks"),
        ({"threshold": 0.5}, "set remasking to threshold"),
        ({"remasking": "origin", "alg_temp": 1}, "alg_temp has no effect"),
        ({"remasking": "entropy", "end_last": True}, "end_last has no effect"),
        ({"length": 0}, "length"),
        ({"topk": 3}, "unknown setting"),
        ({"model": lambda ids: ids}, "shape"),
    ],
)
def test_bad_settings_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        write(**options)


def test_broken_logits_are_an_error():
    with pytest.raises(ModelError, match="NaN"):
        write(model=lambda ids: MODEL(ids) * torch.nan)
    with pytest.raises(InputError, match="not logits"):
        Watermark(make_key("pair")).commit(torch.tensor([[0, 0]]), torch.tensor([[-1.0, 3.0]]))


@given(st.integers(1, 60), st.integers(1, 70), st.integers(0, 90))
def test_blocks_cover_the_output_and_share_out_the_steps(length, block, spare):
    steps = -(-length // block) + spare
    plan = Sampling(length, steps, block).blocks(length)
    assert [position for positions, _ in plan for position in positions] == list(range(length))
    assert sum(share for _, share in plan) == steps
    assert min(share for _, share in plan) >= 1


def choose(confidence, quota, threshold):
    ranks = confidence.argsort(dim=-1, descending=True, stable=True).argsort(-1)
    return (ranks < quota[:, None]) | (confidence >= (threshold or torch.inf))


@given(
    st.lists(st.integers(0, 4), min_size=1, max_size=6),
    st.integers(1, 4),
    st.sampled_from([None, 2.0, 4.0]),
)
def test_eligible_tokens_are_those_that_repeat_the_choice(values, quota, threshold):
    confidence, quotas = torch.tensor([values], dtype=torch.float), torch.tensor([quota])
    chosen, levels = choose(confidence, quotas, threshold), torch.arange(5.0)
    eligible = same_choice(
        levels.expand(int(chosen.sum()), -1), confidence, chosen, threshold=threshold, quota=quota
    )
    for row, position in zip(eligible, chosen[0].nonzero(), strict=True):
        changed = (confidence.index_fill(1, position, level) for level in levels)
        assert row.tolist() == [
            torch.equal(choose(other, quotas, threshold), chosen) for other in changed
        ]


def test_alg_temp_draws_positions_as_dreams_softmax_does():
    firsts = []
    table_counts(
        6000,
        remasking="margin",
        alg_temp=0.3,
        on_step=lambda _, ids: firsts.append((ids[:, 1:] != 3).sum(0)),
    )
    best = (
        table_model(torch.tensor([[0, 3, 3, 3, 3]], device=DEVICE))[0, 1:]
        .softmax(-1)
        .topk(2)
        .values
    )
    law = ((best[:, 0] - best[:, 1]) / 0.3).double().softmax(0).tolist()
    assert fit(firsts[0].cpu().numpy(), law) > 1e-3
    assert fit(firsts[0].cpu().numpy(), [0.25] * 4) < 1e-6


@pytest.mark.parametrize("sampling", [{"temperature": 0}, {"temperature": 0.7, "top_p": 0.9}, {}])
def test_a_wide_batch_is_written_as_its_rows_are_alone(sampling):
    width = 2**18  # so that each output is a piece of its own
    logits = torch.randn((4, width), generator=torch.Generator().manual_seed(0)) * 3
    settings = Sampling(length=4, **sampling)

    def commits(rows):
        turns = [Turn(settings, np.arange(4), 2, 0, np.random.default_rng(r), None) for r in rows]
        return take_turns(turns, torch.cat([logits.roll(row, 1) for row in rows]))

    assert commits(range(5)) == [commits([row])[0] for row in range(5)]
    logits[2, 77] = torch.nan
    assert isinstance(commits([0])[0], ModelError)


def test_a_repeated_pair_costs_more_than_a_repeated_token():
    logits = torch.zeros(1, 4)
    penalise_repeats(logits, torch.tensor([[1, 2, 3, 1, 9, 9]]), torch.tensor([1]), 9, 0.5)
    assert logits.tolist() == [[0, -1, -2, -0.5]]


def test_sharpening_comes_after_the_repeat_penalty_and_before_temperature():
    cold, sharp = ({"temperature": 0.25}, {"temperature": 0.5, "sharpen": 2})
    counts = [
        table_counts(300, repeat_penalty=1, remasking="random", **one) for one in (cold, sharp)
    ]
    assert (counts[0] == counts[1]).all()
    assert (
        counts[0] != table_counts(300, repeat_penalty=1, remasking="random", temperature=0.5)
    ).any()
