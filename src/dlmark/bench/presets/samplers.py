"""The samplers of DiffusionGemma, LLaDA2.1 and Nemotron, with the run's model as their denoiser."""

from typing import Any

from dlmark.bench import quality
from dlmark.bench.context import Arm, Bench
from dlmark.bench.results import Cell, Section, Table, found, mean
from dlmark.schemes import DEFAULT_SCHEME

_USUAL: dict[str, Any] = {"length": 256, "temperature": 0, "sharpen": 3}
SAMPLERS: dict[str, dict[str, Any]] = {
    "DiffusionGemma": {"remasking": "renoise", "temperature": 1},
    # At x 3 the stand-in is sure of most masks at once, and garbles its text even unmarked.
    "LLaDA2.1": {"remasking": "joint_threshold", "threshold": 0.5, "sharpen": 1.5},
    "Nemotron": {"remasking": "threshold", "threshold": 0.9},
}
_COLUMNS = ["Sampler", "Texts", "Found at 1e-3", "Rise in log perplexity", "Raw rise"]
_COLUMNS += ["Steps", "Unmarked", "Ratio"]


def run(bench: Bench) -> Section:
    length = bench.sampling.get("length", _USUAL["length"])
    return Section(
        "Each sampler has its own defaults, but the model's blocks, and masks for noise. The key "
        "is the default one. A rise is taken prompt by prompt against the same sampler unmarked, "
        "without the tokens that repeat an earlier trigram. Steps are the model's passes for a "
        "text.",
        [Table(f"{length} tokens", _COLUMNS, [row(bench, name) for name in SAMPLERS])],
    )


def arms(bench: Bench, name: str) -> tuple[Arm, Arm]:
    options = _USUAL | SAMPLERS[name] | bench.sampling
    return Arm(DEFAULT_SCHEME, options=options), Arm(None, options=options)


def row(bench: Bench, name: str) -> list[Cell]:
    marked, _ = both_arms = arms(bench, name)
    both = [bench.samples(arm, bench.side_count) for arm in both_arms]
    texts, plain = ([sample["text"] for sample in samples] for samples in both)
    steps, usual = (mean(sample["steps"] for sample in samples).value for samples in both)
    return [
        f"{name}, x {marked.options['sharpen']:g}",
        len(texts),
        found(bench.log10_p(texts, bench.key_of(marked)), 1e-3),
        *quality.rises(bench, bench.judge, texts, plain),
        *(f"{steps:.0f}", f"{usual:.0f}", f"{steps / usual:.2f}"),
    ]
