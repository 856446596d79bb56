"""The paper's tables of correctness and detection on GSM8K and BIG-Bench Hard."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from transformers import WatermarkDetector, WatermarkingConfig

from dlmark.bench.answers import bbh_is_right, gsm8k_is_right
from dlmark.bench.context import Arm, Bench
from dlmark.bench.journal import Record
from dlmark.bench.results import Cell, Section, Table, found, share
from dlmark.decoding.denoiser import Batch, Row

_REQUEST = '\nThink step by step, and end with "The answer is" and your answer.'
_GREEN_LIST = WatermarkingConfig(greenlist_ratio=0.25, bias=2.0)
_Z_AT_1E3 = 3.09
_ARMS = {
    "no mark": Arm(None),
    "redgreen (gamma 0.025, delta 6, steps 1-200)": Arm(
        "redgreen", {"gamma": 0.025, "delta": 6.0, "steps": "1-200"}
    ),
    "gumbel": Arm("gumbel"),
}
_PAPER = Table(
    "The paper's figures (100 prompts each), not measured here",
    ["Model and scheme", "GSM8K correct", "GSM8K detected", "BBH correct", "BBH detected"],
    [
        ["Llama, no mark", "54%", "19%", "84%", "0%"],
        ["Llama, green list (gamma 0.25, delta 2)", "32%", "90%", "67%", "46%"],
        ["LLaDA, no mark, read as redgreen", "71%", "2%", "90%", "0%"],
        ["LLaDA, redgreen (gamma 0.025, delta 6, steps 1-200)", "21%", "92%", "75%", "3%"],
        ["LLaDA, no mark, read as gumbel (threshold 1.015)", "63%", "39%", "89%", "43%"],
        ["LLaDA, gumbel (threshold 1.015)", "71%", "86%", "89%", "47%"],
    ],
)


def run(bench: Bench) -> Section:
    count = bench.count
    rows: dict[str, list[Cell]] = {}
    for examples, is_right in ((bench.data.gsm8k, gsm8k_is_right), (bench.data.bbh, bbh_is_right)):
        prompts = [question + _REQUEST for question, _ in examples]
        answers = [answer for _, answer in examples[:count]]
        for name, arm in (_ARMS | {bench.ours: Arm(bench.ours)}).items():
            texts = bench.texts(arm, count, prompts)
            detected = found(bench.log10_p(texts, bench.key_of(arm)), 1e-3)
            rows.setdefault(name, []).extend([share(map(is_right, texts, answers)), detected])
        baselines = {
            "baseline, no mark": bench.texts(Arm(None, model=bench.baseline), count, prompts),
            "baseline, previous-token green list (gamma 0.25, delta 2)": _green_list_texts(
                bench, prompts
            ),
        }
        for name, texts in baselines.items():
            detected = share(_green_list_z(bench, text) >= _Z_AT_1E3 for text in texts)
            rows.setdefault(name, []).extend([share(map(is_right, texts, answers)), detected])
    return Section(
        f"{count} problems of each set, without examples in the prompt. Detection is at 1e-3. The "
        f"left-to-right baseline is {bench.baseline} with transformers' own watermark and "
        "detector.",
        [
            Table(
                "Correctness and detection",
                ["Scheme", *_PAPER.columns[1:]],
                [[name, *row] for name, row in rows.items()],
            ),
            _PAPER,
        ],
    )


def _green_list_texts(bench: Bench, prompts: list[str]) -> list[str]:
    model = bench.model(bench.baseline)
    settings = model.settings(**bench.options_of(Arm(None, model=bench.baseline)))
    sampling: dict[str, Any] = {"do_sample": settings.temperature > 0, "repetition_penalty": 1.0}
    if settings.temperature:
        sampling |= {
            "temperature": settings.temperature,
            "top_k": settings.top_k,
            "top_p": settings.top_p,
        }

    def make(done: int) -> Iterator[Record]:
        for first in range(done, bench.count, bench.batch_size):
            rows = [
                model.prompt_ids(prompt)
                for prompt in prompts[first : min(first + bench.batch_size, bench.count)]
            ]
            unread = np.zeros(0, dtype=np.int64)
            canvas = Batch.of(
                [Row(0, np.array(ids), unread, None) for ids in rows], model.device, model.pad_id
            )
            torch.manual_seed(bench.seed + first)
            ids = model.module.generate(
                canvas.ids,
                attention_mask=canvas.attention.long(),
                max_new_tokens=settings.length,
                pad_token_id=model.pad_id,
                watermarking_config=_GREEN_LIST,
                **sampling,
            )
            yield from ({"text": model.decode(row[canvas.ids.shape[1] :])} for row in ids.tolist())

    inputs = [model.name, settings.length, sampling, prompts[:2]]
    return [record["text"] for record in bench.remembered("green list", inputs, bench.count, make)]


def _green_list_z(bench: Bench, text: str) -> float:
    model = bench.model(bench.baseline)
    ids = model.encode(text)
    if len(ids) < 3:
        return 0.0
    detector = WatermarkDetector(
        model.module.config, str(model.device), _GREEN_LIST, ignore_repeated_ngrams=True
    )
    result: Any = detector(torch.tensor([ids], device=model.device), return_dict=True)
    return float(result.z_score[0])
