"""Exact schemes keep the sampler's law, and these tests can tell when a sampler does not."""

import numpy as np
import pytest
import torch
from helpers import DEVICE, LAW, agreement, count_outputs, fit, make_keys, table_counts, table_model
from laws import enumerated_law

import dlmark
from dlmark.core.clocks import Clocks
from dlmark.decoding import shortlists
from dlmark.decoding.orders import base

ROWS = 4000
ACCEPT, REJECT = 1e-3, 1e-6
RUNS = pytest.mark.parametrize(
    "run", LAW["runs"], ids=lambda run: "{remasking}-{steps}-{block_length}".format(**run)
)


def settings_of(run):
    return {name: run[name] for name in ("remasking", "steps", "block_length", "temperature")}


@RUNS
@pytest.mark.parametrize("scheme", [None, "gumbel", "pair"])
def test_samples_follow_the_law_of_llada(run, scheme):
    keys = scheme and make_keys(ROWS, scheme)
    counts = table_counts(ROWS if scheme else 2 * ROWS, keys, **settings_of(run))
    assert fit(counts, run["exact"]) > ACCEPT
    assert agreement(counts, np.array(run["counts"])) > ACCEPT


@pytest.mark.parametrize("run", LAW["runs"][:3])
def test_the_paper_as_written_changes_the_law_under_low_confidence_order(run):
    counts = table_counts(ROWS, make_keys(ROWS, "gumbel"), every_step=True, **settings_of(run))
    assert fit(counts, run["exact"]) < REJECT


def commit_by_the_likeliest_token(_order, shortlist, _quota, _rng, pick):
    row, size = shortlist.confidence.max(1).argmax(), shortlist.tokens.shape[1]
    pick(row * size + np.arange(size), shortlist.weights[row])


def test_a_race_that_ignores_the_choice_of_position_changes_the_law(monkeypatch):
    monkeypatch.setattr(base.ByToken, "commit", commit_by_the_likeliest_token)
    run = LAW["runs"][0]
    assert (
        fit(table_counts(1000, make_keys(1000, "pair"), **settings_of(run)), run["exact"]) < REJECT
    )


OTHER_SETTINGS = {
    "entropy": {"remasking": "entropy", "steps": 2},
    "margin": {"remasking": "margin", "top_k": 2},
    "threshold": {"remasking": "threshold", "threshold": 0.45},
    "origin": {"remasking": "origin", "schedule": "dream", "steps": 3},
    "maskgit_plus": {
        "remasking": "maskgit_plus",
        "schedule": "dream",
        "temperature": 1.5,
        "top_p": 0.8,
    },
    "alg_temp": {"remasking": "maskgit_plus", "alg_temp": 0.2, "steps": 2},
    "alg_temp on laws": {"remasking": "entropy", "alg_temp": 0.2, "steps": 2},
    "threshold with a quota": {"remasking": "threshold", "threshold": 0.45, "steps": 2},
    "end token last": {"end_ids": [2], "end_last": True, "repeat_penalty": 0.3},
}


@RUNS
def test_the_enumerated_law_is_that_of_llada(run):
    assert enumerated_law(**settings_of(run)) == pytest.approx(run["exact"], abs=1e-5)


@pytest.mark.parametrize("name", OTHER_SETTINGS)
def test_unmarked_orders_have_their_law(name):
    settings = OTHER_SETTINGS[name]
    assert fit(table_counts(4000, **settings), enumerated_law(**settings)) > ACCEPT


@pytest.mark.parametrize("name", OTHER_SETTINGS)
@pytest.mark.parametrize(
    ("scheme", "key_settings"),
    [("gumbel", {"m": 2}), ("pair", {"buckets": 2})],
    ids=["two slots", "two buckets"],
)
def test_other_orders_keep_their_own_law_even_when_cells_repeat(name, scheme, key_settings):
    settings = OTHER_SETTINGS[name]
    marked = table_counts(2500, make_keys(2500, scheme, **key_settings), **settings)
    assert fit(marked, enumerated_law(**settings)) > ACCEPT


def test_without_rule_two_repeated_cells_change_the_law(monkeypatch):
    """In the general path; test_kernel.py does the same to the compiled one."""
    race = Clocks.race

    def forgetful_race(self, *arguments):
        self.__init__(self._uniforms, 2**62, self._rng)
        return race(self, *arguments)

    run = LAW["runs"][3]
    keys = make_keys(2500, "gumbel", m=2)
    assert fit(table_counts(2500, keys, **settings_of(run)), run["exact"]) > ACCEPT
    monkeypatch.setattr(Clocks, "race", forgetful_race)
    assert fit(table_counts(2500, keys, **settings_of(run)), run["exact"]) < REJECT


@pytest.mark.parametrize(
    ("run", "settings"),
    [(LAW["runs"][0], {}), (LAW["runs"][3], {}), (LAW["runs"][3], {"width": 1, "opening": False})],
)
def test_far_keeps_the_law_when_its_context_is_sometimes_unknown(run, settings):
    keys = make_keys(2500, "far", distance=1, **settings)
    assert fit(table_counts(2500, keys, **settings_of(run)), run["exact"]) > ACCEPT


def test_a_loop_of_ones_own_keeps_the_law_under_a_threshold():
    settings = {"remasking": "threshold", "threshold": 0.45}
    watermark = dlmark.Watermark(make_keys(2500, "pair"), seed=0)
    canvas = torch.tensor([[0, 3, 3, 3, 3]] * 2500, device=DEVICE)
    while (masked := canvas == 3).any():
        logits = table_model(canvas)[..., :3]
        chosen, tokens = watermark.step(logits, masked, **settings)
        confidence = logits.softmax(-1)[chosen].gather(1, tokens[:, None])[:, 0]
        in_company = chosen.sum(1)[chosen.nonzero()[:, 0]] > 1
        assert (confidence[in_company] >= 0.45).all()
        canvas[chosen] = tokens
    assert fit(count_outputs(canvas[:, 1:]), enumerated_law(**settings)) > ACCEPT


def test_a_tag_keeps_the_law():
    run = LAW["runs"][0]
    counts = table_counts(
        2500, make_keys(2500, "pair", tags=65_536), tag=40_000, **settings_of(run)
    )
    assert fit(counts, run["exact"]) > ACCEPT


def test_tokens_that_pairs_pass_over_keep_the_law():
    class OneBlankToken:
        tokens = range(4)

        def labels(self, ids):
            return ids.astype(np.uint64)  # so token 0 has no label

    keys = make_keys(ROWS, "pair", buckets=2)
    for key in keys:
        key.engine.vocabulary = OneBlankToken()
    run = LAW["runs"][3]
    assert fit(table_counts(ROWS, keys, **settings_of(run)), run["exact"]) > ACCEPT


def test_ties_in_confidence_keep_the_law():
    def tied(ids):
        filled = (ids != 3).long() * (ids + 1)
        shift = (filled * torch.arange(ids.shape[1], device=ids.device)).sum(1) % 3
        laws = torch.tensor([[2.0, 1, 1, 0], [1, 2, 1, 0], [1, 1, 2, 0]], device=ids.device)
        return laws.log()[shift][:, None].expand(-1, ids.shape[1], -1)

    def counts(rows, key, seed):
        prompts = torch.zeros((rows, 1), dtype=torch.long, device=DEVICE)
        return count_outputs(dlmark.sample(tied, prompts, mask_id=3, length=3, key=key, seed=seed))

    assert agreement(counts(ROWS, make_keys(ROWS, "gumbel"), 0), counts(10_000, None, 1)) > ACCEPT


@pytest.mark.parametrize("run", [LAW["runs"][0], LAW["runs"][3]])
def test_a_law_too_wide_to_list_is_raced_over_even_draws(monkeypatch, run):
    monkeypatch.setattr(shortlists, "RACED_TOKENS", 2)
    keys = make_keys(2500, "pair", buckets=2)
    assert fit(table_counts(2500, keys, **settings_of(run)), run["exact"]) > ACCEPT


@pytest.mark.parametrize("run", [LAW["runs"][0], LAW["runs"][3]])
def test_so_is_the_rest_of_a_wide_vocabulary_beside_its_likeliest_tokens(monkeypatch, run):
    monkeypatch.setattr(shortlists, "RACED_TOKENS", 4)  # one token is listed, and one is drawn

    def wide(ids):
        return torch.nn.functional.pad(table_model(ids), (0, 600), value=-torch.inf)

    prompts, keys = (
        torch.zeros((2500, 1), dtype=torch.long, device=DEVICE),
        make_keys(2500, "pair", buckets=2),
    )
    ids = dlmark.sample(wide, prompts, mask_id=3, length=4, key=keys, seed=0, **settings_of(run))
    assert fit(count_outputs(ids), run["exact"]) > ACCEPT
