"""The default key, at a strength that leaves room to spare in any third of an answer."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import openai
import pytest
import torch
from random_sdar import word_tokenizer
from safetensors.torch import load_file, save_file
from test_server import WORDS, chat, interrupted

from dlmark import Key, detect
from dlmark.cli import main

REFERENCE = Path(__file__).parent.parent / "reference"
TOOL = {"name": "look_up", "description": "-", "parameters": {"type": "object", "properties": {}}}
MESSAGES = [{"role": "user", "content": "bababa"}]
CONFIG_CLASS = """import transformers
class Config(transformers.PretrainedConfig):
    model_type = "llada2_moe"
"""


def assert_any_part_is_found(text, key):
    words = text.split()
    whole, last = (detect(" ".join(part), key) for part in (words, words[-len(words) // 3 :]))
    print(
        f"whole: {whole.log10_p:.1f}, seal {whole.seal_log10_p:.1f}; last third {last.log10_p:.1f}"
    )
    assert whole.confirmed
    assert last.watermarked


class TestSDAR:
    @pytest.fixture(scope="class")
    @classmethod
    def server(cls, launch, key):
        config = "strength: 3\nrequest_tags: allow\ntrust_gateway: true\nanswer_log: answers.jsonl"
        with launch(key.to_json(), config, "--tool-call-parser", "qwen") as server:
            assert server.wait(), server.log.read_text()[-4000:]
            yield server

    def test_answers_run_side_by_side_and_any_part_is_found(self, server, key):
        def ask(number):
            return chat(server, WORDS[number], 300, temperature=number, seed=0)

        with ThreadPoolExecutor() as pool:
            for text in pool.map(ask, range(2)):
                assert_any_part_is_found(text, key)
        assert server.get("/server_info").json()["max_running_requests"] == 32

    @pytest.mark.parametrize("route", ["chat/completions", "responses", "messages"])
    def test_each_route_marks_with_tools_on_offer_and_keeps_the_tag(
        self, server, model, key, route
    ):
        function = {"type": "function"}
        body = {
            "chat/completions": {
                **{"messages": MESSAGES, "max_tokens": 200},
                "tools": [function | {"function": TOOL}],
            },
            "responses": {"input": "bababa", "max_output_tokens": 200, "tools": [function | TOOL]},
            "messages": {
                **{"messages": MESSAGES, "max_tokens": 200},
                "tools": [{"name": "look_up", "input_schema": TOOL["parameters"]}],
            },
        }[route]
        body |= {"model": model, "temperature": 0, "custom_params": {"dlmark_tag": 5}}
        answer = server.post(f"/v1/{route}", **body)
        assert answer.is_success, answer.text
        [text] = (part for part in answer.text.split('"') if len(part) > 1000)
        found = detect(text, key)
        assert (found.confirmed, found.tag) == (True, 5)

    def test_the_log_has_whole_and_abandoned_answers(self, server, key):
        def leave():
            raise TimeoutError

        server.post(
            "/generate", text="kosado", rid="whole", sampling_params={"max_new_tokens": 256}
        )
        with pytest.raises(TimeoutError):
            interrupted(server, leave, "left", max_new_tokens=1500)
        for _ in range(60):
            lines = (server.log.parent / "answers.jsonl").read_text().splitlines()
            ended = (one for one in map(json.loads, lines) if one["outcome"] != "started")
            if "left" in (by_id := {one["id"]: one for one in ended}):
                break
            time.sleep(1)
        told = [by_id["whole"][name] for name in ("outcome", "tokens", "detectable", "key_id")]
        assert told == ["length", 256, True, key.id]
        assert by_id["left"]["outcome"] == "abandoned"

    def test_only_a_gateways_role_lets_a_request_opt_out(self, server, key):
        with pytest.raises(openai.BadRequestError, match="only with the role unmarked"):
            chat(server, extra_body={"watermarking": False})
        spared = {"watermarking": False, "custom_params": {"dlmark_role": "unmarked"}}
        assert not detect(chat(server, max_tokens=300, seed=0, extra_body=spared), key).watermarked
        held_out = {"max_new_tokens": 16, "custom_params": {"dlmark_share": 0}}
        answer = server.post("/generate", text="kosado", sampling_params=held_out).json()
        assert answer["meta_info"]["watermark"]["marking"] == "held_out"


def test_a_compromised_key_stops_marking(launch, key):
    with launch(key.to_json(), "") as server:
        assert server.wait(), server.log.read_text()[-4000:]
        path = server.log.parent / "main.key"
        assert main(["key", "compromise", str(path), "--since", "2026-03-01"]) == 0
        time.sleep(1)
        with pytest.raises(openai.BadRequestError, match="no key may mark"):
            chat(server)
        assert server.get("/health_generate").is_success


def test_llada_2_1_is_marked_with_its_edits(launch, tmp_path):
    """The tiny reference checkpoint, with a vocabulary that reaches SGLang's mask."""
    tiny, folder, width = REFERENCE / "llada2-tiny", tmp_path / "LLaDA2.1-tiny", 157_184
    word_tokenizer(156_895).save_pretrained(folder)
    config = json.loads((tiny / "config.json").read_text()) | {"vocab_size": width}
    config |= {"auto_map": {"AutoConfig": "own.Config"}, "use_qk_norm": True}
    (folder / "own.py").write_text(CONFIG_CLASS)
    (folder / "config.json").write_text(json.dumps(config))
    tensors, generator = load_file(tiny / "model.safetensors"), torch.manual_seed(0)
    words = torch.randn(width, config["hidden_size"], generator=generator)
    tensors |= {"model.word_embeddings.weight": words * 3, "lm_head.weight": words}
    save_file(tensors, folder / "model.safetensors")
    key = Key.create("layered", folder, secret=bytes(range(32)))
    with launch(key.to_json(), "strength: 3", "--trust-remote-code", model=folder) as server:
        assert server.wait(), server.log.read_text()[-4000:]
        assert "order joint_threshold" in server.log.read_text()
        assert detect(chat(server, max_tokens=300, temperature=0), key).confirmed
