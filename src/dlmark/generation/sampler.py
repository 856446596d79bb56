"""The masked-diffusion loop."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dlmark.errors import InputError
from dlmark.generation import orders
from dlmark.generation.denoiser import Denoiser, FunctionDenoiser, Query
from dlmark.generation.laws import (
    check_finite,
    draw_tokens,
    filtered_law,
    penalise_repeats,
    widest_float,
)
from dlmark.generation.randomness import row_generator
from dlmark.generation.settings import Sampling
from dlmark.generation.watermark import Watermark
from dlmark.key import Key

_REPEAT_WINDOW = 64  # tokens before the block that the repeat penalty counts

OnStep = Callable[[int, Tensor], None]


@dataclass(frozen=True)
class SpecialIds:
    mask: int
    ends: tuple[int, ...] = ()  # the first is the end of text, and fills the rest of a finished row
    banned: tuple[int, ...] = ()
    vocabulary_size: int | None = None  # logits past it belong to no token


@dataclass(frozen=True)
class Canvas:
    ids: Tensor  # [rows, width], padded on the left
    attention: Tensor | None
    slots: Tensor  # [rows, length]: the columns to fill, in order; -1 after a row's last
    appends: bool  # the slots are the last columns, so an end token finishes its row

    @classmethod
    def after(
        cls, prompts: Tensor, attention: Tensor | None, mask_id: int, length: int
    ) -> "Canvas":
        rows, start = prompts.shape
        ids = torch.cat([prompts, prompts.new_full((rows, length), mask_id)], 1)
        if attention is not None:
            attention = torch.cat([attention.bool(), attention.new_ones((rows, length)).bool()], 1)
        slots = torch.arange(start, start + length, device=ids.device).expand(rows, -1)
        return cls(ids, None if attention is None or attention.all() else attention, slots, True)


def sample(
    denoiser: Callable[..., Any] | Denoiser,
    prompt_ids: Any,
    *,
    mask_id: int,
    length: int = 128,
    steps: int | None = None,
    block_length: int | None = None,
    temperature: float = 1.0,
    remasking: str = "low_confidence",
    key: Key | Sequence[Key] | None = None,
    attention_mask: Tensor | None = None,
    end_ids: Sequence[int] = (),
    seed: int | None = None,
    tag: int | None = None,
    every_step: bool = False,
    target_p: float | None = None,
    on_step: OnStep | None = None,
    **more_settings: Any,
) -> Tensor:
    """Unmask `length` tokens after each row of `prompt_ids`, and return them as [batch, length].

    `denoiser` maps [batch, canvas] ids to logits; with padded prompts it also gets
    `attention_mask`. `key` is one key, one for each row, or None for no watermark. A row stops at
    one of `end_ids`. `more_settings` are the other fields of `Sampling`. `on_step` gets the number
    of each step that committed a token, and the canvas after it.
    """
    settings = Sampling(length, steps, block_length, temperature, remasking).changed(
        **more_settings
    )
    prompts = _as_batch(prompt_ids)
    prompt_lists = prompts.tolist()
    watermark = None
    if key is not None:
        watermark = Watermark(
            key,
            tag=tag,
            seed=seed,
            prompts=prompt_lists,
            every_step=every_step,
            target_p=target_p,
            length=length,
            end_ids=end_ids,
        )
    else:
        check_unmarked(tag, every_step, target_p)
    canvas = Canvas.after(prompts, attention_mask, mask_id, length)
    generators = [row_generator(seed, row, "sampler", ids) for row, ids in enumerate(prompt_lists)]
    model = denoiser if isinstance(denoiser, Denoiser) else FunctionDenoiser(denoiser)
    Run(model, canvas, SpecialIds(mask_id, tuple(end_ids)), settings, generators, watermark).fill(
        on_step
    )
    return canvas.ids[:, prompts.shape[1] :]


def check_unmarked(tag: int | None, every_step: bool, target_p: float | None) -> None:
    if tag is not None or every_step or target_p is not None:
        raise InputError("a tag, every-step noise and a target p-value each need a key")


def _as_batch(prompt_ids: Any) -> Tensor:
    try:
        prompts = torch.as_tensor(prompt_ids)
    except (TypeError, ValueError, RuntimeError):
        prompts = torch.tensor(0.0)
    if prompts.ndim != 2 or not len(prompts) or (prompts.numel() and prompts.is_floating_point()):
        raise InputError(
            "prompt_ids must be whole numbers of shape [batch, length], padded on the left"
        )
    return prompts.long()


class Run:
    """Fills one canvas in place."""

    def __init__(
        self,
        denoiser: Denoiser,
        canvas: Canvas,
        special: SpecialIds,
        settings: Sampling,
        generators: Sequence[np.random.Generator],
        watermark: Watermark | None,
    ) -> None:
        if watermark is not None:
            watermark.check_temperature(settings.temperature)
            watermark.check_rows(len(canvas.ids))
        self.denoiser, self.canvas, self.special, self.settings = (
            denoiser,
            canvas,
            special,
            settings,
        )
        self.generators, self.watermark = generators, watermark
        self.order = orders.ORDERS[settings.remasking]
        self.threshold = settings.threshold if self.order.takes_all_above_threshold else None
        self.device = canvas.ids.device
        self.is_given = canvas.ids != special.mask
        self.open = canvas.slots >= 0  # [rows, length]: still to be filled
        self.ends = self._ids(special.ends)
        never = special.ends[: settings.ban_end] if canvas.appends else special.ends
        self.banned = self._ids((special.mask, *special.banned, *never))

    @torch.no_grad()
    def fill(self, on_step: OnStep | None = None) -> None:
        step_in_run = 0
        for block, steps in self.settings.blocks(self.open.shape[1]):
            is_open = self.open[:, block.start : block.stop]  # a view, which commits update
            at_start = is_open.sum(1)
            for step in range(len(block) if self.threshold else steps):
                remaining = is_open.sum(1)
                if not remaining.any():
                    step_in_run += 0 if self.threshold else steps - step
                    break
                quota = orders.quotas(self.settings.schedule, at_start, remaining, step, steps)
                if self.threshold or self.order.independent:
                    quota = torch.ones_like(quota)
                rows = (remaining * quota).nonzero()[:, 0]
                if len(rows):
                    share = float(orders.reveal_share(step, steps)) if self.order.independent else 0
                    self._step(rows, block, quota[rows], share, step_in_run)
                    self._close_finished_rows()
                    if on_step:
                        on_step(step_in_run, self.canvas.ids)
                step_in_run += 1

    def _step(self, rows: Tensor, block: range, quota: Tensor, share: float, step: int) -> None:
        settings, order, watermark = self.settings, self.order, self.watermark
        is_open = self.open[rows, block.start : block.stop]  # [rows, block]
        local, offset = is_open.nonzero(as_tuple=True)  # [masks]
        columns = self.canvas.slots[rows[local], block.start + offset]
        where = torch.stack([rows[local], columns], 1)
        uniforms = self._uniforms(rows, len(block))[local, offset]

        logits = self._logits(rows, torch.stack([local, columns], 1), block)  # [masks, vocabulary]
        if watermark is not None:
            logits = watermark.boost(where, logits, step)
        law = filtered_law(logits, settings.temperature, settings.top_k, settings.top_p)
        check_finite(law)

        # Candidates and positions are drawn just as they are without a watermark.
        if watermark is not None and watermark.every_step:
            tokens = watermark.propose(where, law)
        else:
            tokens = draw_tokens(law, uniforms) if settings.temperature else logits.argmax(-1)
        if order.by_token:
            token_confidence = self._token_confidence(logits, law)
            scores = token_confidence.gather(1, tokens[:, None])[:, 0]
        else:
            scores = order.by_law(law) if order.by_law else uniforms[:, 2].float()
        jitter = self._jitter(uniforms[:, 3])
        confidence = torch.full(is_open.shape, -torch.inf, device=self.device)
        confidence[local, offset] = scores + jitter
        if order.independent:
            chosen = is_open & (confidence <= share)
        else:
            chosen = orders.choose(confidence, quota, self.threshold)
        picked = chosen[local, offset].nonzero()[:, 0]
        where, tokens = where[picked], tokens[picked]

        if watermark is not None and not watermark.every_step:
            law = law[picked]
            if not settings.temperature:
                law = torch.zeros_like(law).scatter_(1, tokens[:, None], 1)
            elif order.by_token:
                would_have = token_confidence[picked] + jitter[picked, None]
                law *= orders.same_choice(would_have, confidence, chosen, threshold=self.threshold)
            tokens = watermark.commit(where, law, logits[picked] if watermark.target_p else None)

        self.canvas.ids[where[:, 0], where[:, 1]] = tokens
        self.open[where[:, 0], block.start + offset[picked]] = False

    def _logits(self, rows: Tensor, wanted: Tensor, block: range) -> Tensor:
        canvas, settings = self.canvas, self.settings
        ids, lanes = canvas.ids[rows], tuple(rows.tolist())
        attention = None if canvas.attention is None else canvas.attention[rows]
        start = canvas.ids.shape[1] - canvas.slots.shape[1]
        columns = range(start + block.start, start + block.stop) if canvas.appends else None
        if not settings.cfg_scale:
            logits = self.denoiser.logits(Query(ids, attention, wanted, lanes, columns)).float()
        else:
            both = Query(
                torch.cat([ids, ids.masked_fill(self.is_given[rows], self.special.mask)]),
                None if attention is None else attention.repeat(2, 1),
                torch.cat([wanted, wanted + wanted.new_tensor([len(ids), 0])]),
                (*lanes, *(~lane for lane in lanes)),
                columns,
            )
            guided, unguided = self.denoiser.logits(both).float().chunk(2)
            logits = unguided + (settings.cfg_scale + 1) * (guided - unguided)
            logits.masked_fill_(guided.isneginf() | unguided.isneginf(), -torch.inf)

        width = logits.shape[1]
        if settings.repeat_penalty:
            near = (
                slice(max(0, columns.start - _REPEAT_WINDOW), columns.stop)
                if columns
                else slice(None)
            )
            visible = ids if attention is None else ids.masked_fill(~attention, self.special.mask)
            before = visible[wanted[:, 0], (wanted[:, 1] - 1).clamp(min=0)]
            penalise_repeats(
                logits,
                visible[wanted[:, 0], near],
                before,
                self.special.mask,
                settings.repeat_penalty,
            )
        logits.index_fill_(1, self.banned[self.banned < width], -torch.inf)
        logits[:, self.special.vocabulary_size or width :] = -torch.inf
        return logits

    def _token_confidence(self, logits: Tensor, law: Tensor) -> Tensor:
        settings = self.settings
        is_plain = settings.temperature in (0, 1) and not settings.top_k and settings.top_p == 1
        confidence = logits.softmax(-1) if self.order.untempered and not is_plain else law
        return confidence.index_fill(1, self.ends, 0) if settings.end_last else confidence

    def _jitter(self, uniforms: Tensor) -> Tensor:
        """Gumbel noise: ranking by it draws positions without replacement, as `alg_temp` asks."""
        if not self.settings.alg_temp or self.order.independent:
            return torch.zeros_like(uniforms, dtype=torch.float32)
        exponentials = -uniforms.log().clamp(max=-1e-30)
        return (-self.settings.alg_temp * exponentials.log()).float()

    def _uniforms(self, rows: Tensor, size: int) -> Tensor:
        """[rows, size, 4] in (0, 1], from each row's own generator, whatever the batch."""
        drawn = np.stack([self.generators[row].random((size, 4)) for row in rows.tolist()])
        return torch.from_numpy(1 - drawn).to(widest_float(self.device)).to(self.device)

    def _close_finished_rows(self) -> None:
        """A row is finished once all that comes before its first end token is known."""
        if not self.special.ends or not self.canvas.appends:
            return
        output = self.canvas.ids[:, -self.open.shape[1] :]
        is_end = torch.isin(output, self.ends) & ~self.open
        past_end = is_end.cumsum(1) > is_end.long()
        finished = is_end.any(1) & ~(self.open & ~past_end).any(1)
        output.masked_fill_(finished[:, None] & past_end, self.special.ends[0])
        self.open &= ~finished[:, None]

    def _ids(self, ids: Sequence[int]) -> Tensor:
        return torch.tensor(ids, dtype=torch.long, device=self.device)
