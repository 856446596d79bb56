"""The samplers of DiffusionGemma, LLaDA2.1 and Nemotron, with the run's model as their denoiser."""

from collections.abc import Iterator
from typing import Any

from dlmark.bench import quality
from dlmark.bench.context import Bench
from dlmark.bench.journal import Record
from dlmark.bench.results import Cell, Section, Table, found
from dlmark.decoding.decoder import Decoder
from dlmark.decoding.orders import ORDERS
from dlmark.generation.layout import lay_out
from dlmark.generation.outputs import start_sequence
from dlmark.generation.settings import Prompting
from dlmark.key import Key
from dlmark.marking.policy import Marking

_USUAL: dict[str, Any] = {"length": 256, "temperature": 0, "sharpen": 3}
_SAMPLERS: dict[str, dict[str, Any]] = {
    "DiffusionGemma": {"remasking": "renoise", "temperature": 1},
    # At x 3 the stand-in is sure of most masks at once, and garbles its text even unmarked.
    "LLaDA2.1": {"remasking": "joint_threshold", "threshold": 0.5, "sharpen": 1.5},
    "Nemotron": {"remasking": "threshold", "threshold": 0.9},
}
# A strength costs more under DiffusionGemma's rule, probably as steering cannot choose a position.
_ENTRIES = [(name, 1.0) for name in _SAMPLERS]
_ENTRIES += [("DiffusionGemma", 0.75), ("DiffusionGemma", 0.6)]
_COLUMNS = ["Sampler", "Texts", "Found at 1e-3", "Rise in log perplexity", "Raw rise"]
_COLUMNS += ["Steps", "Unmarked", "Ratio"]


def run(bench: Bench) -> Section:
    pairs = min(bench.count, bench.side_count)
    rows: list[list[Cell]] = []
    for name, strength in _ENTRIES:
        key = bench.key("layered", strength=strength)
        label = name if strength == 1 else f"{name}, strength {strength:g}"
        options = _USUAL | _SAMPLERS[name] | bench.sampling
        count = bench.count if ORDERS[options["remasking"]].rewrites else pairs
        both = (
            _outputs(bench, label, options, key, count),
            _outputs(bench, name, options, None, pairs),
        )
        texts, plain = ([output["text"] for output in outputs] for outputs in both)
        steps, usual = (sum(output["steps"] for output in one[:pairs]) / pairs for one in both)
        rows.append(
            [
                *(
                    f"{label}, x {options['sharpen']:g}",
                    len(texts),
                    found(bench.log10_p(texts, key), 1e-3),
                ),
                *quality.rises(bench, bench.judge, texts[:pairs], plain),
                *(f"{steps:.0f}", f"{usual:.0f}", f"{steps / usual:.2f}"),
            ]
        )
    title = f"{options['length']} tokens; rises and steps over {pairs} prompts"
    return Section(
        "Each sampler has its own defaults, but the model's blocks, and masks for noise. The key "
        "is the default one. A rise is taken prompt by prompt against the same sampler unmarked, "
        "without the tokens that repeat an earlier trigram. Steps are the model's passes for a "
        "text.",
        [Table(title, _COLUMNS, rows)],
    )


def _outputs(
    bench: Bench, name: str, options: dict[str, Any], key: Key | None, count: int
) -> list[Record]:
    model, prompts = bench.model(), bench.data.prompts[:count]
    settings = model.settings(**options)

    def make(done: int) -> Iterator[Record]:
        for first in range(done, len(prompts), bench.batch_size):
            decoder, steps = Decoder(model.denoiser()), {}
            for row, prompt in enumerate(prompts[first : first + bench.batch_size], first):
                ids = lay_out(model, prompt, row + 1, settings, Prompting())
                one = start_sequence(model, ids, settings, key, Marking(), seed=bench.seed, row=row)
                decoder.add(one)
                steps[one] = 0
            while stepped := decoder.step():
                for one in stepped:
                    if one.error:
                        raise one.error
                    steps[one] += 1
            for one, taken in steps.items():
                yield {"text": model.decode(one.settled.tolist()), "steps": taken}

    inputs = [model.name, options, key and key.id, bench.data.prompts[:2]]
    return bench.remembered(f"{name} {'marked' if key else 'plain'}", inputs, len(prompts), make)
