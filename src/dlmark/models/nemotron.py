"""Nemotron-Labs-Diffusion, which is Ministral 3, causal everywhere but in the open block.

A block's first token is predicted from the column before it, and is written on its own.
"""

from typing import Any, ClassVar

import numpy as np

from dlmark.decoding.denoiser import Row
from dlmark.decoding.settings import Sampling
from dlmark.errors import ModelError
from dlmark.models.blocks import BlockCausal, Grid, View


class Nemotron(BlockCausal):
    kinds: ClassVar = {"nemotron_labs_diffusion": "ministral3"}
    key_mapping: ClassVar = {r"^encoder\.": "model.", r"^diffusion_head\.": "lm_head."}
    fixed_settings: ClassVar = {"sliding_window": None, "attention_bias": False, "mlp_bias": False}
    own_settings = (
        *("block_size", "dlm_paradigm"),
        *("ar_loss_weight", "dlm_loss_weight", "dp_varying_mask_ratio"),
    )

    @classmethod
    def translate(cls, name: str, config: dict[str, Any]) -> dict[str, Any]:
        if config.get("dlm_paradigm", "bidirectional") not in ("bidirectional", "block_diff"):
            raise ModelError(f"model {name!r} was not trained to denoise, by its dlm_paradigm")
        unscaled = {
            "rope_type": "default",
            "rope_theta": config.get("rope_theta", 1e6),
            "llama_4_scaling_beta": 0.0,
            "original_max_position_embeddings": config["max_position_embeddings"],
        }
        rope = config.get("rope_parameters") or config.get("rope_scaling") or {}
        kind = {"rope_type": rope["type"]} if "type" in rope else {}
        return {
            "pad_token_id": None,
            **super().translate(name, config),
            "rope_parameters": unscaled | kind | rope,
        }

    @property
    def defaults(self) -> Sampling:
        block_length = getattr(self.module.config, "block_size", None) or 32
        return Sampling(block_length=block_length, remasking="threshold", threshold=0.9)

    def grid(self, prompt_length: int, block_length: int) -> Grid:
        return Grid(block_length, prompt_length)

    def block_starts(self, prompt_length: int, settings: Sampling) -> list[int]:
        starts = super().block_starts(prompt_length, settings)
        return sorted({*starts, *(start + 1 for start in starts)} - {settings.length})

    def view(self, row: Row, grid: Grid) -> View:
        start = grid.start(int(row.wanted[0]))
        if row.wanted[0] == start:
            return View(row.ids[:start], row.wanted - 1, np.arange(start))
        ids = super().view(row, grid).ids
        return View(ids, row.wanted, np.arange(len(ids)).clip(max=start))
