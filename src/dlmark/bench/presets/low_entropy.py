"""Samplers with little randomness, and what steering does for them."""

from dlmark.bench import comparison
from dlmark.bench.context import Arm, Bench
from dlmark.bench.results import Section

_DIFFUSION = {
    "length": 128,
    "steps": 64,
    "block_length": 8,
    "temperature": 0.5,
    "remasking": "random",
}
_LEFT_TO_RIGHT = {"length": 200, "temperature": 0.3}


def run(bench: Bench) -> Section:
    few = f"count={bench.side_count}"
    both = [bench.ours, "pair:target_p=1e-4", f"pair:{few}"]
    others = [f"gumbel:{few}", f"redgreen:delta=1,2,3:{few}"]
    trials = [
        (both + others, Arm(None, options=_DIFFUSION)),
        (both, Arm(None, options=_LEFT_TO_RIGHT, model=bench.baseline)),
    ]
    fields = [comparison.field_of(bench, *trial, sweep=False) for trial in trials]
    return comparison.section(bench, fields)
