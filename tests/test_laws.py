"""Laws are read from the logits in pieces, and are those that the plain formulas give."""

import numpy as np
import pytest
import torch
from helpers import DEVICE, fit, make_key
from hypothesis import given
from hypothesis import strategies as st
from transformers import TemperatureLogitsWarper, TopKLogitsWarper, TopPLogitsWarper

from dlmark import Watermark
from dlmark.bench import counts
from dlmark.bench.random_llada import LLADA_VOCABULARY
from dlmark.decoding import logits as reading
from dlmark.decoding.laws import Laws
from dlmark.decoding.logits import Logits
from dlmark.decoding.settings import Sampling

SEEDS, WIDTHS = st.integers(0, 99), st.integers(1, 9000) | st.sampled_from([64, 4096, 20_001])
DTYPES = st.sampled_from([torch.float32, torch.bfloat16, torch.float16, torch.float64])


@pytest.fixture(autouse=True, scope="module")
def in_several_pieces():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(reading, "_SMALLEST_PIECE", 10_000)
        yield


def random_logits(seed, width, scale=3, dtype=torch.float32, rows=5):
    logits = torch.randn((rows, width), generator=torch.Generator().manual_seed(seed)) * scale
    return logits.to(dtype).to(DEVICE)


def plainly(logits, temperature, top_p):
    law = (logits.cpu().double() / temperature).softmax(-1)
    ranked, tokens = law.sort(descending=True, stable=True)
    kept = law * torch.zeros_like(law).scatter(
        1, tokens, (ranked.cumsum(1) - ranked <= top_p) * law.new_ones(1)
    )
    return kept / kept.sum(1, keepdim=True)


@given(SEEDS, st.sampled_from([25, 9000]), st.floats(0.2, 2), st.integers(1, 30), st.floats(0.1, 1))
def test_filters_agree_with_those_of_transformers(seed, width, temperature, top_k, top_p):
    logits = expected = random_logits(seed, width)
    warpers = TemperatureLogitsWarper(temperature), TopPLogitsWarper(top_p), TopKLogitsWarper(top_k)
    for warper in warpers:
        expected = warper(None, expected)
    law = Laws(Logits(logits), temperature, top_k, top_p).dense()
    assert torch.allclose(law, expected.softmax(-1), atol=1e-5)


@given(SEEDS, WIDTHS, DTYPES, st.floats(0.3, 2), st.floats(1e-6, 0.999) | st.just(1))
def test_every_view_of_a_law_is_exact_however_long_its_nucleus(
    seed, width, dtype, temperature, top_p
):
    logits = random_logits(seed, width, dtype=dtype)
    logits[0] = logits[0].round()  # many ties
    logits[1, 40:] = -torch.inf
    logits[2] *= 5  # the head suffices
    logits[3] = 2 * (torch.arange(width) % 7 > 2)  # it never does
    before, expected = logits.clone(), plainly(logits, temperature, top_p)
    laws = Laws(Logits(logits), temperature, top_p=top_p)
    law = laws.dense().cpu().double()
    # Rounding may move the edge past a token that lies on it.
    near = [plainly(logits, temperature, top_p * share) for share in (1 - 1e-4, 1 + 1e-4)]
    assert ((law > 0) | (near[0] < 1e-30)).all()
    assert ((law == 0) | (near[1] > 0)).all()
    is_clear = ((near[0] > 0) == (near[1] > 0)).all(1) | (top_p == 1)
    assert torch.allclose(law[is_clear], expected[is_clear], rtol=1e-4, atol=1e-9)

    assert torch.allclose(laws.entropy()[:, 0].cpu().double(), -law.xlogy(law).sum(1), atol=1e-4)
    best = laws.leading(2).chances.cpu().double()
    assert torch.allclose(best, law.topk(min(2, width)).values, atol=1e-6)
    untempered, (tokens, chances) = logits.float().softmax(-1), laws.plausible(16)
    assert torch.allclose(chances, untempered.topk(min(16, width)).values, rtol=1e-4, atol=1e-9)
    assert torch.allclose(laws.untempered(tokens), untempered.gather(1, tokens), 1e-4, 1e-9)

    uniforms = 1 - np.random.default_rng(seed).random(len(logits))
    for count in (1, 8):
        tokens, chances = (part.cpu() for part in laws.draw(uniforms, count))
        assert torch.allclose(chances.double(), law.gather(1, tokens))
        assert chances.min() > 0
        times = torch.zeros_like(law).scatter_add_(1, tokens, torch.ones_like(tokens).double())
        assert (times - count * law).abs().max() < 1.001
    assert logits.equal(before)


@pytest.mark.parametrize("width", [640, 20_001])
@pytest.mark.parametrize("count", [1, 64])
def test_even_draws_fall_where_the_running_sum_says(width, count):
    law = torch.randint(2, (50, width), generator=torch.Generator().manual_seed(0)).float()
    law[0, :-5], law[0, -1], law[1, 3:], law[1, 0] = 0, 1, 0, 1
    uniforms = 1 - np.random.default_rng(0).random(50)
    uniforms[:3] = 1, 1e-300, 1
    sums = law.double().cumsum(-1)
    targets = (torch.from_numpy(uniforms)[:, None] + torch.arange(count)) / count * sums[:, -1:]
    tokens = Laws(Logits(law.log().to(DEVICE)), 1).draw(uniforms, count).tokens.cpu()
    assert tokens[3:].equal(torch.searchsorted(sums, targets)[3:])
    assert law.gather(1, tokens).min() > 0


@pytest.mark.parametrize("top_p", [1, 0.8])
def test_draws_follow_the_law_across_chunks(top_p):
    law = torch.zeros(1100)
    law[[0, 511, 512, 1099]] = torch.tensor([0.1, 0.2, 0.3, 0.4])
    laws = Laws(Logits(law.log().expand(3000, -1).to(DEVICE)), 1, top_p=top_p)
    drawn = laws.draw(1 - np.random.default_rng(0).random(3000), 1).tokens.cpu()
    tokens, counts = drawn.unique(return_counts=True)
    assert tokens.tolist() == [0, 511, 512, 1099][top_p < 1 :]
    assert fit(counts.numpy(), [1, 2, 3, 4][top_p < 1 :]) > 1e-3


@pytest.mark.parametrize("top_p", [1, 0.9])
@pytest.mark.parametrize("choices", [3, 60])
def test_the_mean_of_a_sketch_is_the_law(top_p, choices):
    """The tokens crowd into a few chunks, the short last among them, so draws meet listed ones."""
    rng, logits, rows = np.random.default_rng(0), torch.full((2101,), -torch.inf), 1000
    logits[2100 - rng.choice(150, choices, replace=False)] = random_logits(0, choices, 1)[0].cpu()
    laws = Laws(Logits(logits.expand(rows, -1).to(DEVICE)), 0.8, top_p=top_p)
    (tokens, chances), odds = laws.sketch((np.arange(rows) + 0.5) / rows, 16)
    law, odds = laws.dense(), odds / odds.sum(1, keepdim=True)
    assert tokens.shape == (rows, 8)
    assert torch.allclose(chances[odds > 0], law.gather(1, tokens)[odds > 0])
    assert chances[odds > 0].min() > 0
    mean = torch.zeros_like(law).scatter_add_(1, tokens, odds).mean(0)
    assert (mean - law[0]).abs().max() < 0.5 / rows


@given(SEEDS, WIDTHS, DTYPES)
def test_the_greedy_token_is_the_first_of_the_best(seed, width, dtype):
    logits = random_logits(seed, width, 1, dtype).round()
    logits[0, -1] = 9
    assert Laws(Logits(logits), 0).greedy.equal(logits.argmax(1, keepdim=True))


@given(SEEDS, WIDTHS, st.integers(1, 12), st.lists(st.integers(0, 4), min_size=1, max_size=6))
def test_the_likeliest_tokens_of_any_rows_are_those_of_topk(seed, width, count, rows):
    logits = random_logits(seed, width)
    found = Logits(logits, np.array(rows)).likeliest(count)
    assert all(map(torch.equal, found, logits[rows].topk(min(count, width))))


def test_the_coldest_temperature_takes_the_best_token():
    logits = random_logits(0, 9000) + 1e4
    drawn = Laws(Logits(logits), 1e-300, top_p=0.9).draw(np.ones(5), 4).tokens
    assert drawn.equal(logits.argmax(1, keepdim=True).expand(-1, 4))


@pytest.mark.parametrize("settings", [(1,), (0.7, 0, 0.9), (0.7, 20), (0.7, 200, 0.9)], ids=str)
@pytest.mark.parametrize("fault", ["nan", "inf", "all ruled out"])
def test_logits_that_are_no_law_give_nan_in_their_row_alone(settings, fault):
    logits = random_logits(0, 9001, 1)
    sound = Laws(Logits(logits.clone()), *settings).draw(np.full(5, 0.3), 8)
    if fault == "all ruled out":
        logits[2] = -torch.inf
    else:
        logits[2, 77] = float(fault)
    tokens, chances = Laws(Logits(logits), *settings).draw(np.full(5, 0.3), 8)
    assert chances[2].isnan().all()
    assert Laws(Logits(logits), *settings).sketch(np.full(5, 0.3), 64)[1][2].isnan().any()
    assert tokens[[0, 1, 3, 4]].equal(sound.tokens[[0, 1, 3, 4]])


@pytest.mark.parametrize(
    "settings",
    [[{"temperature": 0}], [{"temperature": 0.7, "top_p": 0.95}], [{}, {"top_k": 9}]],
    ids=str,
)
def test_a_step_takes_at_most_a_quarter_of_the_memory_of_its_logits(settings):
    logits = counts.random_logits(2, LLADA_VOCABULARY, 2)
    assert counts.peak_memory(logits.float) == 2 * logits.nbytes  # so the test can tell
    samplers = [Sampling(**one) for one in settings]
    assert counts.sampler_memory(logits, make_key(), samplers) <= 0.25


def test_a_block_of_a_callers_logits_is_read_where_it_lies():
    canvas = counts.random_logits(4, LLADA_VOCABULARY, 2).view(2, 64, -1)
    masked = torch.rand((2, 32), generator=torch.Generator().manual_seed(0)) < 0.8
    before, found = canvas.clone(), []

    def step(block):
        watermark = Watermark(make_key(), seed=0, guard=False)
        found.append([part.tolist() for part in watermark.step(block, masked, quota=3)])

    assert counts.peak_memory(lambda: step(canvas[:, 16:48])) <= 0.25 * canvas.nbytes
    step(canvas[:, 16:48].float())
    step(canvas[:, 16:48].mT.contiguous().mT)
    assert found == [found[0]] * 3
    assert canvas.equal(before)
