"""Whether a source entails the sentences of its summary, by a model trained to tell."""

import json
from collections.abc import Sequence

import torch
from transformers import AutoModelForSequenceClassification

from dlmark.bench.context import Bench
from dlmark.bench.edits import sentences
from dlmark.errors import ModelError


def entailed(bench: Bench, sources: Sequence[str], summaries: Sequence[str]) -> list[list[bool]]:
    """For each summary, a verdict on each of its sentences."""

    @torch.no_grad()
    def judge(some: list[str]) -> list[bool]:
        module, tokenizer = bench.helper(bench.entailer, AutoModelForSequenceClassification)
        labels = [label.lower() for _, label in sorted(module.config.id2label.items())]
        if "entailment" not in labels:
            raise ModelError(f"{bench.entailer!r} has no label called entailment")
        inputs = tokenizer(*json.loads(some[0]), return_tensors="pt", truncation=True)
        return [labels[module(**inputs.to(module.device)).logits.argmax()] == "entailment"]

    claims = [
        [json.dumps([source, sentence]) for sentence in sentences(summary)]
        for source, summary in zip(sources, summaries, strict=True)
    ]
    flat = [claim for some in claims for claim in some]
    verdicts = iter(bench.for_each_text("reading summaries", bench.entailer, flat, judge))
    return [[next(verdicts) for _ in some] for some in claims]
