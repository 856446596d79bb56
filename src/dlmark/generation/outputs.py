"""From a prompt's ids to a sequence for the decoder, and from that to an output."""

from dataclasses import dataclass

from dlmark.core.randomness import row_generator
from dlmark.decoding.sequence import Sequence
from dlmark.decoding.settings import Sampling
from dlmark.detection.detector import detect
from dlmark.detection.result import Detection
from dlmark.key import Key
from dlmark.marking.policy import Marking, Plan
from dlmark.marking.start import start_mark
from dlmark.models.base import Model, Prompt


@dataclass(frozen=True)
class Output:
    """One answer. `detection` is what the detector finds in its text alone.

    `exact` says whether it was marked without distortion. `pushed` counts the tokens that steering
    changed, and `given_up` is the log probability that those changes cost. `guarded` counts the
    tokens that the guard spared. `target_met` is None without a `target_p`.
    """

    prompt: Prompt
    text: str  # for infilling, the whole text with its gaps filled
    token_ids: list[int]
    detection: Detection | None  # None without a key
    exact: bool
    pushed: int | None = None
    target_met: bool | None = None
    guarded: int | None = None
    given_up: float | None = None

    @property
    def p_value(self) -> float | None:
        return self.detection.p_value if self.detection else None


def start_sequence(
    model: Model,
    ids: list[int],
    settings: Sampling,
    key: Key | None,
    marking: Marking | Plan,
    *,
    seed: int | None = None,
    row: int = 0,
    infill: bool = False,
) -> Sequence:
    """`ids` come from `lay_out`. The seed is mixed with them and with `row`."""
    mark = None
    if key is not None:
        if isinstance(marking, Marking):
            key = key.with_tokenizer(model.vocabulary)
            marking = marking.plan(key, is_greedy=not settings.temperature)
        length = ids.count(model.mask_id) if infill else settings.length
        mark = start_mark(
            marking,
            row_generator(seed, row, "watermark", ids),
            length=length,
            prompt=ids,
            end_ids=() if infill or settings.ban_end else model.special.ends,
        )
    rng = row_generator(seed, row, "sampler", ids)
    starts = model.block_starts(len(ids), settings)
    overhang = model.overhang(len(ids), settings)
    return Sequence(
        ids,
        model.special,
        settings,
        rng,
        mark,
        infill=infill,
        block_starts=starts,
        overhang=overhang,
    )


def closings_of(model: Model, sequence: Sequence) -> tuple[str, ...]:
    """The phrases that end this output, as its end tokens do."""
    return () if sequence.infill or sequence.settings.ban_end else model.closings


def closed_at(model: Model, sequence: Sequence) -> int | None:
    """The number of tokens before the first such phrase, once one is settled."""
    if not (closings := closings_of(model, sequence)):
        return None
    ids = sequence.settled.tolist()
    text = model.decode(ids)
    if not (found := [text.index(closing) for closing in closings if closing in text]):
        return None
    kept = text[: min(found)]
    return next(n for n in reversed(range(len(ids))) if kept.startswith(model.decode(ids[:n])))


def output_of(model: Model, prompt: Prompt, sequence: Sequence, key: Key | None) -> Output:
    ids = sequence.settled[: closed_at(model, sequence)].tolist()
    if sequence.infill:
        ids = ids[len(model.frame[0]) : len(ids) - len(model.frame[1])]
    text, mark = model.decode(ids), sequence.mark
    if key is None or mark is None:
        return Output(prompt, text, ids, None, exact=True)
    found = detect(text, key.with_tokenizer(model.vocabulary))
    if not mark.plan.steers:
        return Output(prompt, text, ids, found, mark.plan.exact)
    tally, target_p = mark.tally, mark.plan.target_p
    is_met = None if target_p is None else found.p_value <= target_p
    report = tally.pushed, is_met, tally.guarded, tally.given_up
    return Output(prompt, text, ids, found, False, *report)
