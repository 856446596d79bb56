"""The orders that may take back what they have written. `decoding/drafts/` has their steps."""

from dlmark.decoding.orders.entropy import Entropy
from dlmark.decoding.orders.threshold import Threshold


class JointThreshold(Threshold):
    reads = (*Threshold.reads, "edit_threshold")
    rewrites = True


class Renoise(Entropy):
    reads = ("entropy_bound",)
    rewrites = True
