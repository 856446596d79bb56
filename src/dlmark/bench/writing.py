"""Writing samples, and noting how far each token lies below the model's best."""

from collections.abc import Callable, Container, Iterator
from typing import Any

import numpy as np
from torch import Tensor

from dlmark.bench.journal import Record
from dlmark.core.arrays import Floats
from dlmark.core.settings import given
from dlmark.decoding.adjustments import Due
from dlmark.decoding.decoder import Decoder
from dlmark.decoding.sequence import Sequence
from dlmark.decoding.settings import Sampling
from dlmark.decoding.turn import rows_of
from dlmark.generation.layout import lay_out
from dlmark.generation.outputs import closed_at, output_of, start_sequence
from dlmark.generation.settings import Prompting
from dlmark.key import Key
from dlmark.marking.policy import Marking
from dlmark.models.base import Model


class _Watched(Decoder):
    """It reads the gaps off the logits, so they do not rest on what a mark says of itself."""

    def __init__(self, model: Model, sequences: list[Sequence]) -> None:
        super().__init__(model.denoiser())
        self.gaps: dict[Sequence, Floats] = {one: np.zeros(len(one.ids)) for one in sequences}
        self.steps = dict.fromkeys(sequences, 0)
        for sequence in sequences:
            self.add(sequence)

    def logits(self, due: Due) -> Tensor:
        logits = super().logits(due)
        self._behind = logits.amax(-1, keepdim=True).float() - logits
        self._before = [(turn.positions, one.ids[turn.positions]) for one, turn in due]
        self._rows = list(rows_of([turn for _, turn in due]))
        return logits

    def step(self, resting: Container[Sequence] = ()) -> list[Sequence]:
        stepped = super().step(resting)
        for one, rows, (positions, before) in zip(stepped, self._rows, self._before, strict=False):
            now = one.ids[positions]
            written = ((now != before) & (now != one.special.mask)).nonzero()[0]
            gaps = self._behind[rows][written, now[written]]
            self.gaps[one][positions[written]] = gaps.cpu().numpy()
            self.steps[one] += 1
        return stepped


def write(
    model: Model,
    prompts: dict[int, Any],
    key: Key | None,
    options: dict[str, Any],
    seed: int,
    advance: Callable[[float], None],
) -> Iterator[Record]:
    """One batch, as `generate` would write it. The prompts are keyed by their rows."""
    sampling, marking = (
        model.settings(**given(Sampling, options)),
        Marking(**given(Marking, options)),
    )
    prompting = Prompting(**given(Prompting, options))
    sequences = [
        start_sequence(
            model,
            lay_out(model, prompt, row + 1, sampling, prompting),
            sampling,
            key,
            marking,
            seed=seed,
            row=row,
        )
        for row, prompt in prompts.items()
    ]

    def after_step(_number: int) -> None:
        for sequence in sequences:
            if closed_at(model, sequence) is not None:
                decoder.remove(sequence)
        advance(float(np.mean([(one.output != model.mask_id).mean() for one in sequences])))

    decoder = _Watched(model, sequences)
    decoder.finish(after_step)
    for prompt, sequence in zip(prompts.values(), sequences, strict=True):
        output = output_of(model, prompt, sequence, key)
        gaps = decoder.gaps[sequence][sequence.start :][: len(output.token_ids)]
        yield {
            **{name: getattr(output, name) for name in ("prompt", "text", "token_ids", "pushed")},
            "gaps": gaps.round(4).tolist(),
            "steps": decoder.steps[sequence],
        }
