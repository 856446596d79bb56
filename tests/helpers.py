"""Seeded keys, toy models and statistics for the tests."""

import hashlib
import json
import re
from functools import cache
from pathlib import Path

import numpy as np
import torch
from scipy import stats

import dlmark
from dlmark import Key

ROOT = Path(__file__).parent.parent
REFERENCE = ROOT / "tests" / "reference"
LLADA, DREAM = str(REFERENCE / "llada-tiny"), str(REFERENCE / "dream-tiny")
MODERNBERT = "answerdotai/ModernBERT-base"
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
DEVICE = torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
PROSE = (ROOT / "LICENSE").read_text()  # written by people, and without any key
LAW = json.loads((REFERENCE / "llada-law.json").read_text())
_TABLE = torch.tensor(LAW["table"])


def make_key(scheme="layered", tokenizer=None, number=0, **settings):
    secret = hashlib.sha256(f"test {number}".encode()).digest()
    return Key.create(scheme, tokenizer, secret=secret, **settings)


def make_keys(count, scheme, **settings):
    return [make_key(scheme, None, number, **settings) for number in range(count)]


def table_model(ids):
    """The reference model: a prompt of one token, then four positions over three tokens."""
    logits = _TABLE.to(ids.device)[(ids[:, 1:] * ids.new_tensor([64, 16, 4, 1])).sum(1)]
    return torch.cat([logits[:, :1], logits], 1)


def table_counts(rows, key=None, seed=0, device=DEVICE, **settings):
    prompts = torch.zeros((rows, 1), dtype=torch.long, device=device)
    ids = dlmark.sample(table_model, prompts, mask_id=3, length=4, key=key, seed=seed, **settings)
    return count_outputs(ids)


def count_outputs(ids, base=3):
    places = base ** np.arange(ids.shape[1])[::-1]
    return np.bincount(ids.cpu().numpy() @ places, minlength=base ** ids.shape[1])


def _pool_rare(table, expected):
    rare = expected < 8
    pooled = np.column_stack([table[:, ~rare], table[:, rare].sum(1)])
    return pooled[:, pooled.sum(0) > 0]


def fit(counts, law):
    """The chi-square p-value of counts under a known law."""
    expected = np.array(law) / np.sum(law) * counts.sum()
    return stats.chisquare(*_pool_rare(np.stack([counts, expected]), expected)).pvalue


def agreement(counts, other):
    """The chi-square p-value that two sets of counts share a law."""
    expected = (counts + other) * min(counts.sum(), other.sum()) / (counts + other).sum()
    return stats.chi2_contingency(_pool_rare(np.stack([counts, other]), expected)).pvalue


def random_model(width, choices, candidates=None):
    """Equal chances for a few tokens at each position, whatever the canvas holds."""

    def denoiser(ids):
        rng = np.random.default_rng(0)
        logits = torch.full((ids.shape[1], width), -torch.inf)
        tokens = rng.choice(
            width - 1 if candidates is None else candidates, (ids.shape[1], choices)
        )
        return (
            logits.scatter_(1, torch.from_numpy(tokens), 0).to(ids.device).expand(len(ids), -1, -1)
        )

    return denoiser


def marked_ids(key, length=200, choices=6, seed=0, candidates=None, **options):
    """Ids marked through the step interface, with about ln(choices) nats a token.

    A key that steers does so at strength 3, so that 200 tokens are confirmed with room to spare.
    """
    if key.engine.policy == "steer" and options.get("policy") != "exact":
        options = {"strength": 3, "guard": key.fingerprint is not None} | options
    rng = np.random.default_rng(seed)
    pool = np.arange(5000) if candidates is None else np.array(candidates)
    watermark = dlmark.Watermark(key, seed=seed, prompts=[[]], **options)
    ids = []
    for position in range(length):
        where = torch.tensor([[0, position]])
        logits = torch.full((1, pool.max() + 1), -torch.inf)
        logits[0, rng.choice(pool, choices)] = 0
        ids.append(
            int(watermark.commit(where, watermark.boost(where, logits, position).softmax(-1)))
        )
    return ids


@cache
def _word_ids(vocabulary, pattern):
    texts = (vocabulary.tokenizer.decode([token]) for token in range(12_000))
    return [token for token, text in enumerate(texts) if re.fullmatch(pattern, text)]


def marked_text(key, **options):
    """Marked word salad, which needs the key's tokenizer but no model."""
    ids = marked_ids(key, candidates=_word_ids(key.vocabulary, " [a-z]{2,}"), **options)
    return key.vocabulary.tokenizer.decode(ids).strip()


def json_lines(text):
    return [json.loads(line) for line in text.splitlines()]
