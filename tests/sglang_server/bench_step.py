"""dlmark's step beside that of SGLang's `LowConfidence`, inside a real SGLang engine on a CPU.

Both take every step, from the same logits, and so share one forward pass. Times are the
processor's, on one thread. It prints a Markdown table.
"""

import json
import os
import statistics
import tempfile
import time
from pathlib import Path

from random_sdar import CPU, save_random_sdar

os.environ |= CPU

import sglang
import torch
from sglang.srt.dllm.algorithm import algo_name_to_cls
from sglang.srt.dllm.algorithm.low_confidence import LowConfidence

from dlmark import Key
from dlmark.bench.timing import COLUMNS, duration, row
from dlmark.decoding import step
from dlmark.integrations.sglang.algorithm import Dlmark

QWEN3_06B = {
    "hidden_size": 1024,
    "intermediate_size": 3072,
    "num_hidden_layers": 28,
    "num_attention_heads": 16,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "tie_word_embeddings": False,  # with random weights, a tied head only repeats its input
}
SAMPLING = {
    "temperature 1": {"temperature": 1},
    "temperature 0.7, top-k 50, top-p 0.95": {"temperature": 0.7, "top_k": 50, "top_p": 0.95},
    "temperature 0.7, top-p 0.95": {"temperature": 0.7, "top_p": 0.95},
    "greedy": {"temperature": 0},
}
SHAPES = [(4, 8, 16), (32, 1, 32)]  # block, requests, and tokens for each


class Timed(Dlmark):
    def __init__(self, config):
        super().__init__(config)
        self._stock, self._host, self._order = LowConfidence(config), [], ["ours", "stock"]
        commit = step.commit

        def timed_commit(*arguments):
            start = time.process_time()
            commits = commit(*arguments)
            self._host.append(time.process_time() - start)
            return commits

        step.commit = timed_commit
        torch.set_num_threads(1)

    def prepare_inputs(self, model_runner, forward_batch, states):
        self._start = time.process_time()

    def step(self, batch, logits, states):
        forward, before, own = time.process_time() - self._start, batch.input_ids.clone(), super()
        works = {"ours": own.step, "stock": self._stock.step}
        taken, results = {}, {}
        self._host.clear()
        self._order.reverse()  # they take turns at going first
        for name in self._order:
            batch.input_ids.copy_(before)
            start = time.process_time()
            done = works[name](batch, logits, states)
            taken[name] = time.process_time() - start
            results[name] = done, batch.input_ids.clone()
        done, after = results["ours"]
        batch.input_ids.copy_(after)
        with Path(os.environ["DLMARK_TIMES"]).open("a") as file:
            print(json.dumps([forward, taken["ours"], taken["stock"], self._host]), file=file)
        return done


algo_name_to_cls["Timed"] = Timed  # SGLang's processes import this file too


def measure(folder, model, block, requests, length):
    times, config = folder / "times", folder / "dlmark.yaml"
    os.environ["DLMARK_TIMES"] = str(times)
    config.write_text(f"key: main.key\nblock_size: {block}\n")
    engine = sglang.Engine(
        model_path=model,
        dllm_algorithm="Timed",
        dllm_algorithm_config=str(config),
        device="cpu",
        attention_backend="torch_native",
        dtype="float32",
        max_total_tokens=2048,
        max_running_requests=requests,
        sleep_on_idle=True,
        watchdog_timeout=3600,
    )
    prompts = [[7 + number] for number in range(requests)]
    try:
        engine.generate(input_ids=prompts, sampling_params={"max_new_tokens": 1})
        for name, sampling in SAMPLING.items():
            times.write_text("")
            limits = {"max_new_tokens": length - 1, "ignore_eos": True}
            engine.generate(input_ids=prompts, sampling_params=sampling | limits)
            steps = list(map(json.loads, times.read_text().splitlines()))
            yield summary(f"{requests} x {block}, {name}", [one for one in steps if one[3]])
    finally:
        engine.shutdown()


def summary(work, steps):
    whole = [(forward + ours, forward + stock) for forward, ours, stock, _ in steps]
    alone = [statistics.median(one[column] for one in steps) for column in (1, 2)]
    host = statistics.mean(taken for one in steps for taken in one[3])
    return [*row(work, whole), *map(duration, (*alone, host))]


def main():
    columns = [*COLUMNS[:4], "Range over steps", "Our step", "Its step", "Host, a call"]
    print("|", " | ".join(columns), "|\n" + "|---" * len(columns) + "|")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        model = save_random_sdar(folder / "model", QWEN3_06B)
        Key.create("layered", model).save(folder / "main.key")
        for shape in SHAPES:
            for cells in measure(folder, model, *shape):
                print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
