"""Unwatermarked outputs, with the law that each token was drawn from."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dlmark.generation.layout import canvas_for
from dlmark.generation.randomness import row_generator
from dlmark.generation.sampler import Run
from dlmark.generation.watermark import Watermark
from dlmark.key import Key
from dlmark.models.base import Model

_MOST_TOKENS = 64


class _Recorder(Watermark):
    """Stands where a watermark would, so it sees each law after rule 1 has restricted it."""

    def __init__(self, rows: int, seed: int) -> None:
        super().__init__(Key.create())
        self.commits: list[list[dict[str, Any]]] = [[] for _ in range(rows)]
        self._rng = np.random.default_rng(seed)

    def commit(self, where: Tensor, law: Tensor, logits: Tensor | None = None) -> Tensor:
        drawn = []
        for (row, position), weights in zip(
            where.tolist(), law.double().cpu().numpy(), strict=True
        ):
            weights = weights / weights.sum()
            drawn.append(token := int(self._rng.choice(len(weights), p=weights)))
            likeliest = np.argpartition(-weights, _MOST_TOKENS)[:_MOST_TOKENS]
            kept = np.union1d(likeliest[weights[likeliest] > 0], [token])
            commit = {"position": position, "token": token, "tokens": kept.tolist()}
            self.commits[row].append({**commit, "weights": weights[kept].tolist()})
        return torch.tensor(drawn, dtype=torch.long, device=law.device)


def record(
    model: Model, prompts: Sequence[str], seed: int, **sampling: Any
) -> list[dict[str, Any]]:
    settings = model.settings(**sampling)
    rows = [model.prompt_ids(prompt) for prompt in prompts]
    canvas = canvas_for(model, rows, settings.length)
    generators = [row_generator(seed, row, "sampler", ids) for row, ids in enumerate(rows)]
    recorder = _Recorder(len(rows), seed)
    Run(model.denoiser(), canvas, model.special, settings, generators, recorder).fill()
    outputs = canvas.ids[:, -settings.length :].tolist()
    return [
        {"prompt": prompt, "text": model.decode(ids), "commits": commits}
        for prompt, ids, commits in zip(prompts, outputs, recorder.commits, strict=True)
    ]
