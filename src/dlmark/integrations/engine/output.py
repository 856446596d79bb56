"""One request's mark, in the process that chooses its tokens."""

from collections.abc import Sequence

from dlmark.core.randomness import row_generator
from dlmark.integrations.engine.operator import Admission
from dlmark.marking.base import Mark
from dlmark.marking.start import start_mark


class Output:
    """Positions count from the start of the prompt. An engine fills the last block and then cuts
    it at `end`, so no steered evidence may rest past that."""

    def __init__(self, admission: Admission, prompt: Sequence[int]) -> None:
        self.admission, self.prompt = admission, prompt
        self.settings = admission.asked.sampling
        self.end = len(prompt) + admission.asked.length
        self.rng = row_generator(admission.seed, 0, "sampler", prompt)
        self.mark = self.new_mark()

    @property
    def steers(self) -> bool:
        return bool(self.mark and self.mark.plan.steers)

    def new_mark(self) -> Mark | None:
        asked, plan = self.admission.asked, self.admission.treatment.plan
        if plan is None:
            return None
        rng = row_generator(self.admission.seed, 0, "watermark", self.prompt)
        return start_mark(plan, rng, length=asked.length, prompt=self.prompt, end_ids=asked.end_ids)
