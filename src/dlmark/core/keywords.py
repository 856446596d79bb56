"""Written by `python -m dlmark.cli.reference`; change the declarations instead."""

from typing import TypedDict


class SamplingKeywords(TypedDict, total=False):
    length: int | None
    steps: int | None
    block_length: int | None
    temperature: float | None
    remasking: str | None
    top_k: int | None
    top_p: float | None
    cfg_scale: float | None
    threshold: float | None
    edit_threshold: float | None
    entropy_bound: float | None
    schedule: str | None
    alg_temp: float | None
    repeat_penalty: float | None
    frequency_penalty: float | None
    presence_penalty: float | None
    sharpen: float | None
    ban_end: bool | None
    end_last: bool | None


class MarkingKeywords(TypedDict, total=False):
    tag: int | None
    every_step: bool | None
    target_p: float | None
    guard: bool | None
    policy: str | None
    strength: float | None


class PromptingKeywords(TypedDict, total=False):
    system: str | None
    chat: bool | None
    infill: bool | None
    seed: int | None
    batch_size: int | None
