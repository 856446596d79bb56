"""The compiled step does what its plain twin does, for any batch, and keeps the sampler's law."""

import gc
import threading

import numpy as np
import pytest
import torch
from helpers import LAW, MODERNBERT, PROSE, fit, make_key, make_keys, table_counts
from laws import enumerated_law
from test_exactness import ACCEPT, OTHER_SETTINGS, REJECT, settings_of
from twin import TwinMark

from dlmark import ModelError, Watermark, detect, sample
from dlmark.decoding.settings import Sampling
from dlmark.decoding.step import prepare, take_turns
from dlmark.decoding.turn import Turn
from dlmark.marking import slots, start
from dlmark.marking.plain import PlainMark
from dlmark.schemes.layered.kernel import calls as kernel
from dlmark.schemes.layered.kernel.layout import SLOT

LOGITS = torch.randn((65, 600), generator=torch.Generator().manual_seed(0)) * 5
# Long, and with few tokens, so that many cells come twice and the kernel must remember them all.
LONG = torch.randn((241, 40), generator=torch.Generator().manual_seed(0)) * 2
KEY = make_key("layered", tags=8)


def write(key, logits=LOGITS, rows=1, **options):
    options = {"length": len(logits) - 1, "block_length": 16, "seed": 0, **options}
    if key and not getattr(key, "vocabulary", None):
        options["guard"] = False
    model = lambda ids: logits.repeat(len(ids), 1, 1)  # noqa: E731
    return sample(model, [[0]] * rows, mask_id=0, key=key, **options)


def in_the_twin(monkeypatch):
    monkeypatch.setattr(start, "SlotMark", TwinMark)


@pytest.mark.parametrize(
    ("key", "options"),
    [
        (KEY, {}),
        (KEY, {"tag": 5, "strength": 2}),
        (KEY, {"steps": 60}),
        (KEY, {"remasking": "threshold", "threshold": 0.6}),
        (KEY, {"remasking": "entropy", "end_ids": [int(LONG[200].argmax())]}),
        (KEY, {"remasking": "joint_threshold", "threshold": 0.6}),
        (KEY, {"remasking": "renoise", "steps": 30}),
        (make_key("layered", width=3), {"target_p": 1e-20}),
    ],
    ids=lambda value: str(getattr(value, "scheme", value)),
)
def test_the_kernel_steers_as_its_twin_does(monkeypatch, key, options):
    compiled = write(key, LONG, temperature=0, **options)
    assert (compiled != write(None, LONG, temperature=0)).sum() > 10
    in_the_twin(monkeypatch)
    assert compiled.tolist() == write(key, LONG, temperature=0, **options).tolist()


def test_so_it_does_where_the_model_loops_and_no_used_cell_may_be_forgotten(monkeypatch):
    """With one entry for each hash in the kernel's table, about half of such texts differed."""

    def looping(seed):
        table = torch.randn((60, 60), generator=torch.Generator().manual_seed(seed)) * 4
        options = {"length": 240, "block_length": 1, "temperature": 0, "guard": False}
        key = make_key(number=seed)
        return sample(lambda ids: table[ids.roll(1, 1)], [[0]], mask_id=0, key=key, **options)

    compiled = [looping(seed).tolist() for seed in range(8)]
    in_the_twin(monkeypatch)
    assert compiled == [looping(seed).tolist() for seed in range(8)]


def test_so_it_does_with_a_real_tokenizer_and_the_guard(monkeypatch):
    key = make_key("layered", MODERNBERT)
    text = (
        f"{PROSE[700:900]}\n\nIt has 12 parts, see `the list` or *not* this:\n\n{PROSE[1500:3000]}"
    )
    ids, others = key.vocabulary.encode([" ".join(text.split(" ")), PROSE])
    ids = ids[~np.isin(ids, key.vocabulary.encode([" ", "  ", "   "]))][:260]
    logits, rng = torch.full((len(ids) + 1, 50_368), -40.0), np.random.default_rng(0)
    for row, token in zip(logits[1:], ids, strict=True):
        row[rng.choice(others, 6)] = torch.from_numpy(rng.uniform(-4, -0.1, 6)).float()
        row[token] = 0
    compiled = write(key, logits, temperature=0, block_length=8)
    assert 5 < (compiled[0].numpy() != ids).sum() < 100
    in_the_twin(monkeypatch)
    assert compiled.tolist() == write(key, logits, temperature=0, block_length=8).tolist()


def exact_counts(scheme, rows=1500, key_settings=None, **settings):
    keys = make_keys(rows, scheme, **key_settings or {})
    return sum(
        table_counts(250, keys[first : first + 250], first, policy="exact", **settings)
        for first in range(0, rows, 250)
    )


@pytest.mark.parametrize("run", LAW["runs"], ids=lambda run: str(settings_of(run)))
def test_the_exact_policy_keeps_the_law_of_llada(run):
    assert fit(exact_counts("layered", **settings_of(run)), run["exact"]) > ACCEPT


@pytest.mark.parametrize("name", ["threshold with a quota", "alg_temp", "alg_temp on laws"])
def test_it_keeps_the_law_of_other_orders_with_a_tag(name):
    settings = OTHER_SETTINGS[name]
    counts = exact_counts("layered", key_settings={"tags": 9, "width": 3}, tag=4, **settings)
    assert fit(counts, enumerated_law(**settings)) > ACCEPT


def test_a_steady_mark_does_not_keep_the_law():
    run = LAW["runs"][0]
    counts = table_counts(
        750, make_keys(750, "layered"), guard=False, strength=4, **settings_of(run)
    )
    assert fit(counts, run["exact"]) < REJECT


def test_a_kernel_that_forgets_what_its_clocks_have_spent_changes_the_law(monkeypatch):
    step = kernel.step

    def forgetful(slots, tables, classes, turns, *rest):
        slots["spent"][turns["slot"]] = 0
        step(slots, tables, classes, turns, *rest)

    run = LAW["runs"][2]
    monkeypatch.setattr(kernel, "step", forgetful)
    assert fit(exact_counts("layered", 1000, **settings_of(run)), run["exact"]) < REJECT


def test_the_races_find_about_as_much_as_those_of_pair():
    def evidence(scheme, rows=24):
        keys = make_keys(rows, scheme)
        ids = write(keys, LOGITS[:41], rows, temperature=1.5, policy="exact")
        return -np.mean([detect(*case).log10_p for case in zip(ids, keys, strict=True)])

    assert evidence("layered") > 0.8 * evidence("pair") > 3


@pytest.mark.parametrize("policy", ["exact", "steer"])
def test_one_prompt_gets_different_answers_though_there_are_no_streams(policy):
    # One first token, and then four of its own for each position, so no cell comes twice.
    logits = torch.where(torch.arange(600) // 4 == torch.arange(65)[:, None], 0, -torch.inf)
    logits[1, 5:] = -torch.inf
    ids = write(KEY, logits, 8, block_length=1, policy=policy)
    assert len(set(map(tuple, ids.tolist()))) == 8


def mixed_turns(rows):
    def turn(row):
        marking = {"tag": row % 8} if row % 2 else {"policy": "exact"}
        mark = Watermark(KEY, seed=row, guard=False, **marking).mark(0)
        mark.settle(-30, [9] * 30)
        sampling = Sampling(temperature=0.5 + row / 32, top_k=20 + row, top_p=0.7 + row / 200)
        return Turn(sampling, np.arange(8), 1 + row % 3, 0, np.random.default_rng(row), mark)

    return [turn(row) for row in rows], torch.cat([LOGITS[row : row + 8] for row in rows])


def test_an_output_does_not_depend_on_its_batch_mates_and_fails_alone():
    alone = [take_turns(*mixed_turns([row]))[0] for row in range(32)]
    assert take_turns(*mixed_turns(range(32))) == alone
    turns, logits = mixed_turns(range(32))
    logits[5 * 8 + 2, 17] = torch.nan
    outcomes = take_turns(turns, logits)
    assert isinstance(outcomes.pop(5), ModelError)
    assert outcomes == alone[:5] + alone[6:]


def test_a_slot_is_small_and_comes_back_wiped():
    assert SLOT.itemsize < 1e6
    keeper, mark = (Watermark(KEY, guard=False).mark(0) for _ in range(2))
    slab, index = mark.slab, mark.index
    assert slab.slots[index]["subkeys"].any()
    del mark
    gc.collect()
    assert not slab.slots[index : index + 1].view(np.uint8).any()
    assert (index in slab.free, keeper.index in keeper.slab.free) == (True, False)


def test_threads_and_many_slabs_change_nothing(monkeypatch):
    expected, found = write(KEY, rows=5).tolist(), []
    monkeypatch.setattr(slots, "_SLAB_SLOTS", 2)
    monkeypatch.setattr(slots, "_slabs", type(slots._slabs)())
    threads = [
        threading.Thread(target=lambda: found.append(write(KEY, rows=5).tolist())) for _ in range(3)
    ]
    for action in ("start", "join"):
        for thread in threads:
            getattr(thread, action)()
    assert found == [expected] * 3


@pytest.mark.parametrize("scheme", ["layered", "pair"])
def test_nothing_is_compiled_after_the_start(scheme):
    from numba.core import event

    key = make_key(scheme, MODERNBERT)
    watermark = Watermark(key, target_p=1e-6, length=64, prompts=[[]])
    assert isinstance(watermark.mark(0), PlainMark) == (scheme == "pair")
    prepare(watermark.mark(0).plan)
    with event.install_recorder("numba:compile") as compiling:
        for options in ({"temperature": 0}, {"top_k": 5, "steps": 16}, {"remasking": "random"}):
            write(key, LOGITS[:33], target_p=1e-6, **options)
        watermark.observe(torch.tensor([[0, 0]]), torch.tensor([5]))
        watermark.commit(torch.tensor([[0, 1]]), torch.ones(1, 9000))
    assert not compiling.buffer
