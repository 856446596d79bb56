"""DiffusionGemma and Nemotron, for which SGLang needs a GPU.

No server starts, so its real algorithms are stepped here, over logits that are made up.
"""

import json
import pickle
from array import array
from pathlib import Path
from types import SimpleNamespace as Bag

import pytest
import torch
import transformers
from random_sdar import word_tokenizer
from sglang.srt.arg_groups.model_override_base import resolving_view
from sglang.srt.dllm.algorithm import algo_name_to_cls
from sglang.srt.dllm.algorithm.base import DllmAlgorithm
from sglang.srt.managers.req import Req
from sglang.srt.sampling.sampling_params import SamplingParams
from sglang.srt.server_args import ServerArgs

from dlmark import Key, detect
from dlmark.integrations.sglang import algorithm as ours
from dlmark.integrations.sglang import register

SIZE, MASK, BLOCK = 1000, 999, 32
NEMOTRON = Path(__file__).parent.parent / "reference" / "nemotron-tiny" / "config.json"
TABLE = torch.randn(400, SIZE, generator=torch.manual_seed(0)) * 3
TABLE[:, -3:] = -30


def start(folder, config, why_not, monkeypatch):
    """The algorithm, as a worker would make it from the launcher's arguments, and its key."""
    word_tokenizer(MASK).save_pretrained(folder)
    (folder / "config.json").write_text(json.dumps(config))
    (key := Key.create("layered", folder, secret=bytes(range(32)))).save(folder / "main.key")
    (folder / "dlmark.yaml").write_text("key: main.key\nstrength: 3")
    register()
    own = dict(algo_name_to_cls)
    launcher = ServerArgs(
        model_path=str(folder),
        device="cpu",
        dllm_algorithm="Dlmark",
        dllm_algorithm_config=str(folder / "dlmark.yaml"),
    )
    with pytest.raises(ValueError, match=why_not):
        launcher.resolve_once()
    algo_name_to_cls.update(own)
    worker, alone = (
        pickle.loads(pickle.dumps(launcher)),
        Bag(rank_in_group=0, broadcast=lambda *_, **__: None),
    )
    monkeypatch.setattr(ours, "get_server_args", lambda: worker)
    monkeypatch.setattr(ours, "get_parallel", lambda: Bag(attn_tp_group=alone, attn_cp_group=alone))
    assert resolving_view(worker).max_running_requests == 32
    return DllmAlgorithm.from_server_args(worker), key


def answers(algorithm, logits_of, temperatures):
    """As SGLang's scheduler does: a causal pass over the text so far, and then a block."""

    def forward(batch, **_):
        logits = logits_of(batch)
        ahead = TABLE[batch.seq_lens]
        return Bag(
            logits_output=Bag(full_logits=logits, next_token_logits=ahead), can_run_graph=False
        )

    def batch(is_block):
        lengths = torch.tensor(
            [len(one.origin_input_ids) + len(one.output_ids) for one in requests]
        )
        return Bag(
            rids=[one.rid for one in requests],
            batch_size=len(requests),
            input_ids=torch.zeros(len(requests) * BLOCK, dtype=torch.long),
            positions=(lengths[:, None] + torch.arange(BLOCK)).flatten(),
            seq_lens=lengths,
            forward_mode=Bag(is_dllm_extend=lambda: is_block),
            dllm_prompt_mask=None,
            dllm_input_preparation_state=None,
        )

    embedding = torch.nn.Embedding(SIZE, 4).requires_grad_(False)
    embedding.embed_scale = 1.0
    runner = Bag(
        forward=forward,
        model=Bag(get_input_embeddings=lambda: embedding),
        model_config=Bag(hf_config=Bag(text_config=Bag(vocab_size=SIZE))),
    )
    requests = []
    for number, temperature in enumerate(temperatures):
        asked = SamplingParams(temperature=temperature, max_new_tokens=10 * BLOCK)
        requests.append(Req(str(number), "", array("q", [5] * (number + 1)), asked))
        assert algorithm.validate_request(requests[-1]) is None
    for _ in range(10):
        states, block = algorithm.run(runner, batch(False))[3], batch(True)
        done = {}
        while len(done) < len(requests):
            _, ids, accepted, after, _ = algorithm.run(runner, block, states)
            done = {
                n: list(map(int, row)) for n, row in enumerate(ids) if not accepted or accepted[n]
            }
            states = after and [new or old for new, old in zip(after, states, strict=True)]
        for number, request in enumerate(requests):
            request.output_ids.extend(done[number])
    return [list(one.output_ids) for one in requests]


def assert_marked(outputs, key):
    for ids in outputs:
        whole, last = (
            detect(key.vocabulary.tokenizer.decode(one), key) for one in (ids, ids[-100:])
        )
        print(whole.log10_p, whole.seal_log10_p, last.log10_p)
        assert whole.confirmed
        assert last.watermarked


def test_diffusion_gemma(tmp_path, monkeypatch):
    def logits_of(batch):
        """It is sure of a token that stands on the canvas, unless that is noise."""
        logits, ids = 2.5 * TABLE[batch.positions], batch.input_ids[:, None]
        is_likely = logits.gather(1, ids) > logits.amax(1, keepdim=True) - 5
        return logits.scatter_add(1, ids, 30.0 * is_likely)

    text = {"vocab_size": SIZE, "num_experts": 2, "top_k_experts": 1, "moe_intermediate_size": 16}
    config = transformers.DiffusionGemmaConfig(
        text_config=text,
        vision_config={},
        canvas_length=BLOCK,
        architectures=["DiffusionGemmaForBlockDiffusion"],
    )
    why_not = "DiffusionGemma currently supports CUDA/ROCm and Intel XPU GPU execution only"
    algorithm, key = start(tmp_path, config.to_dict(), why_not, monkeypatch)
    assert_marked(answers(algorithm, logits_of, [1, 0]), key)


def test_nemotron(tmp_path, monkeypatch):
    config = json.loads(NEMOTRON.read_text())
    config |= {"vocab_size": SIZE, "mask_token_id": MASK, "block_size": BLOCK}
    why_not = "NemotronFastDiffuser requires an NVIDIA CUDA GPU"
    algorithm, key = start(tmp_path, config, why_not, monkeypatch)
    outputs = answers(algorithm, lambda batch: TABLE[batch.positions], [0, 1])
    assert_marked(outputs, key)
    for prompt, ids in enumerate(outputs, 1):  # a block's first token is ours to choose too
        assert ids[::BLOCK] != TABLE[prompt::BLOCK][:10].argmax(1).tolist()
