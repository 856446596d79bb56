"""How often the mark is found under vLLM's samplers and in our own loop, and in how many steps.

ModernBERT-base stands in for the model. A run that is stopped goes on from its files.
"""

import argparse
import json
import tempfile
from pathlib import Path
from types import SimpleNamespace as Bag

import numpy as np
import torch
from rig import NOISE, Request, Rig
from vllm import SamplingParams

from dlmark import load_model
from dlmark.bench import journal
from dlmark.bench.context import Arm, Bench
from dlmark.bench.data import Data
from dlmark.bench.presets.samplers import SAMPLERS
from dlmark.decoding.decoder import Decoder
from dlmark.generation.layout import lay_out
from dlmark.generation.outputs import start_sequence
from dlmark.generation.settings import Prompting
from dlmark.integrations.engine.operator import GEMMA, NEMOTRON
from dlmark.marking.policy import Marking

ARCHITECTURES = {"Nemotron": NEMOTRON, "DiffusionGemma": GEMMA}
# Each with the factor on the logits, and the strength.
CASES = [
    ("Nemotron", 3, 1),
    ("Nemotron", 1.5, 1),
    ("DiffusionGemma", 3, 1),
    ("DiffusionGemma", 3, 2),
]


class StandIn:
    """The logits that our own loop would get, for the canvases that vLLM's sampler has made."""

    def __init__(self, model, sampling, noise):
        self._model, self._sampling, self._noise = model, sampling, noise
        self._decoder, self._sequences = Decoder(model.denoiser()), {}

    def __call__(self, requests, canvases):
        due, mask_id = [], self._model.mask_id
        for request, canvas in zip(requests, canvases.numpy(), strict=True):
            one, written = self._sequence(request), request.prefill_token_ids
            one.block = range(len(written), len(written) + len(canvas))
            one.ids[: one.block.stop] = [
                *written,
                *np.where(canvas == self._noise, mask_id, canvas),
            ]
            due.append((one, Bag(positions=np.array(one.block), rng=None)))
        with torch.no_grad():
            logits = self._decoder.logits(due)
        logits[:, self._noise] = -torch.inf
        return logits.view(*canvases.shape, -1)

    def _sequence(self, request):
        if request not in self._sequences:
            one = start_sequence(
                self._model, request.prompt_token_ids, self._sampling, None, Marking()
            )
            self._decoder.add(self._sequences.setdefault(request, one))
        return self._sequences[request]


def through_vllm(bench, name, options, strength, rows):
    """Unmarked without a `strength`, and then by vLLM's sampler alone."""
    model, torch_seed = bench.model(), rows[0]
    sampling, ends = model.settings(**options), model.special.ends
    stand_in = StandIn(model, sampling, model.mask_id if name == "Nemotron" else NOISE)
    rig = Rig(
        ARCHITECTURES[name],
        stand_in,
        width=model.module.config.vocab_size,
        canvas=sampling.block_length,
        mask_id=model.mask_id,
        slots=len(rows),
    )
    if strength:
        with tempfile.TemporaryDirectory() as folder:
            bench.key().save(Path(folder, "main.key"))
            (file := Path(folder, "dlmark.yaml")).write_text(f"key: main.key\nstrength: {strength}")
            rig.marked(file, model.tokenizer, model.pad_id)
    asked = {"max_tokens": sampling.length, "temperature": sampling.temperature}
    requests = [
        Request(
            lay_out(model, bench.data.prompts[row], row + 1, sampling, Prompting()),
            SamplingParams(**asked, stop_token_ids=list(ends)),
        )
        for row in rows
    ]
    torch.manual_seed(torch_seed)
    rig.serve(requests)
    return [{"text": model.decode(one.output), "steps": one.steps} for one in requests]


def measure(bench, name, sharpen, strength):
    options = {"length": 256, "temperature": 0, "top_k": 0} | SAMPLERS[name] | {"sharpen": sharpen}

    def vllms(strength):
        def make(done):
            for first in range(done, bench.count, bench.batch_size):
                rows = range(first, min(first + bench.batch_size, bench.count))
                yield from through_vllm(bench, name, options, strength, rows)

        recipe = [bench.model_name, options, strength, bench.data.prompts[:2]]
        return journal.extend_to(bench.path("samples", f"vllm {name}", recipe), bench.count, make)

    marked, unmarked = vllms(strength), vllms(None)
    own = bench.samples(Arm(bench.ours, {"strength": strength}, options), bench.count)
    row = {"sampler": name, "sharpen": sharpen, "strength": strength, "texts": bench.count}
    for title, samples in {"vllm": marked, "own loop": own, "vllm unmarked": unmarked}.items():
        log10_p = np.array(bench.log10_p([one["text"] for one in samples], bench.key()))
        row[title] = {
            "found at 1e-3": int((log10_p <= -3).sum()),
            "median log10 p": round(float(np.median(log10_p)), 1),
            "steps": round(float(np.mean([one["steps"] for one in samples])), 1),
        }
    return row | {"ratio of steps": round(row["vllm"]["steps"] / row["vllm unmarked"]["steps"], 3)}


def main(load=load_model):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/vllm"))
    parser.add_argument("--data", type=Path, help="as for dlmark bench; else its own prompts")
    parser.add_argument("--count", type=int, default=24)
    parser.add_argument("--sampler", choices=ARCHITECTURES)
    asked = parser.parse_args()
    model = "answerdotai/ModernBERT-base"
    bench = Bench(load, model, Data(asked.data), asked.out, count=asked.count, batch_size=12)
    for case in CASES:
        if asked.sampler in (None, case[0]):
            print(json.dumps(measure(bench, *case)), flush=True)


if __name__ == "__main__":
    main()
