"""The orders in which masks are committed, one file each. None imports PyTorch when it loads.

To add one, add a file here and a line to `ORDERS`. Derive from `ByToken` if it ranks sampled
candidates, or from `ByLaw` if it ranks positions by their laws, and write `confidence`. Add its law
to `tests/laws.py` and a case to `tests/test_exactness.py`. A sampler that rewrites tokens sets
`rewrites`, and adds a `Draft` to `decoding/drafts/` and its `DRAFTS`.
"""

from dlmark.decoding.orders.base import Order
from dlmark.decoding.orders.entropy import Entropy
from dlmark.decoding.orders.low_confidence import LowConfidence
from dlmark.decoding.orders.margin import Margin
from dlmark.decoding.orders.maskgit_plus import MaskGitPlus
from dlmark.decoding.orders.origin import Origin
from dlmark.decoding.orders.random import Random
from dlmark.decoding.orders.rewriting import JointThreshold, Renoise
from dlmark.decoding.orders.threshold import Threshold

ORDERS: dict[str, type[Order]] = {
    "low_confidence": LowConfidence,
    "random": Random,
    "entropy": Entropy,
    "margin": Margin,
    "threshold": Threshold,
    "maskgit_plus": MaskGitPlus,
    "topk_margin": Margin,
    "origin": Origin,
    "joint_threshold": JointThreshold,
    "renoise": Renoise,
}
