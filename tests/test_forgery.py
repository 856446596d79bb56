"""The forger of the seal is strong enough for its failures to mean something."""

import numpy as np
import pytest
from helpers import make_key
from numpy.random import default_rng

from dlmark import detect
from dlmark.bench.chain import Chain
from dlmark.bench.seal_forger import TOPIC_EVERY, SealForger
from dlmark.bench.steady_writer import write_steadily

TOPIC = np.arange(100, 130)


@pytest.fixture(scope="module")
def chain():
    return Chain([default_rng(0).integers(24, size=20_000)])


def forger_of(chain, key, has_weights=False):
    [seen] = write_steadily(chain, key, 250, 100, default_rng(1))
    assert np.mean([found.confirmed for found in detect(seen.ids[:20], key, fpr=0.05)]) > 0.5
    return SealForger(chain, seen, key.engine, has_weights)


@pytest.mark.parametrize(("width", "is_confirmed"), [(3, True), (6, False)])
def test_own_words_are_found_and_confirmed_only_under_a_narrow_seal(chain, width, is_confirmed):
    key = make_key("layered", width=width, strength=2)
    forged = forger_of(chain, key).write(TOPIC, 300, default_rng(2))
    assert sorted(forged[::TOPIC_EVERY]) == TOPIC.tolist()
    assert (detect(forged, key).watermarked, detect(forged, key).confirmed) == (True, is_confirmed)
    assert not detect(forged, make_key("layered", number=1, width=width)).watermarked


def test_a_collage_passes_a_wide_seal_and_more_so_with_the_writers_weights(chain):
    key = make_key("layered", width=6, strength=2)
    without, with_weights = (
        detect(forger_of(chain, key, has).collage(400, default_rng(2)), key)
        for has in (False, True)
    )
    assert with_weights.confirmed
    assert with_weights.seal_log10_p < without.seal_log10_p < -2
