import json
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import openai
import pytest
from random_sdar import MASK_ID

from dlmark import Key, detect

WORDS = ["bababa", "kosado", "letiva", "liguze", "katude", "kudure", "dadada"]
FOUR_PLACES = "--max-running-requests", 4
REQUESTS = [
    {"temperature": 1},
    {"temperature": 0},
    {"temperature": 1.4, "top_p": 0.95, "extra_body": {"top_k": 200}},
    {"temperature": 1, "extra_body": {"custom_params": {"dlmark_tag": 5}}},
    {"temperature": 0, "extra_body": {"custom_params": {"dlmark_tag": 2}}},
    {"temperature": 1.2, "stream": True},
    {"temperature": 0, "stream": True},
]


def chat(server, prompt="bababa", max_tokens=64, **options):
    answer = server.client.chat.completions.create(
        model="default",
        messages=[{"role": "user", "content": prompt}],
        max_tokens=max_tokens,
        **options,
    )
    if options.get("stream"):
        return "".join(part.choices[0].delta.content or "" for part in answer if part.choices)
    return answer.choices[0].message.content


def assert_a_crowd_is_marked(server, key, requests=REQUESTS):
    """More requests than places, of different lengths, so that the batch keeps changing."""

    def ask(number):
        return chat(
            server, " ".join(WORDS[: number + 1]), 301 + 3 * number, seed=0, **requests[number]
        )

    with ThreadPoolExecutor(len(requests)) as pool:
        texts = list(pool.map(ask, range(len(requests))))
    for number, (text, request) in enumerate(zip(texts, requests, strict=True)):
        found, named = detect(text, key), request.get("extra_body", {}).get("custom_params", {})
        print(f"p = {found.p_value:.0e}, tag {found.tag}: {request}")
        assert found.p_value < 1e-6, request
        assert found.tag == named.get("dlmark_tag")
        assert len(text.split()) == 301 + 3 * number


def interrupted(server, interrupt, rid, **sampling):
    """The last event of a stream that is interrupted after its first."""
    body = {"text": "kosado", "rid": rid, "stream": True, "sampling_params": sampling}
    with httpx.stream(
        "POST", f"{server.url}/generate", json=body, timeout=600, trust_env=False
    ) as answer:
        events = (json.loads(line[5:]) for line in answer.iter_lines() if line[:7] == "data: {")
        next(events)
        interrupt()
        return list(events)[-1]


def assert_retraction_changes_nothing(server, key, temperature):
    def retract():
        for _ in range(3):
            server.post("/pause_generation", mode="retract").raise_for_status()
            server.post("/continue_generation").raise_for_status()

    sampling = {"temperature": temperature, "sampling_seed": 1, "max_new_tokens": 128}
    retracted = interrupted(server, retract, f"retracted {temperature}", **sampling)
    whole = interrupted(server, lambda: None, f"whole {temperature}", **sampling)
    assert retracted["meta_info"]["num_retractions"] > 0 == whole["meta_info"]["num_retractions"]
    assert retracted["text"] == whole["text"]
    assert detect(retracted["text"], key).p_value < 1e-6


class TestOneRank:
    @pytest.fixture(scope="class")
    @classmethod
    def server(cls, launch, key):
        with launch(key.to_json(), "request_tags: allow\nstrength: 3", *FOUR_PLACES) as server:
            assert server.wait(), server.log.read_text()[-4000:]
            yield server

    def test_concurrent_answers_are_found_from_their_text(self, server, key):
        assert_a_crowd_is_marked(server, key)

    def test_completions_are_marked_and_differ(self, server, key):
        answer = server.client.completions.create(
            model="default", prompt="bababa", max_tokens=128, n=2, temperature=1
        )
        texts = {choice.text for choice in answer.choices}
        assert [detect(text, key).watermarked for text in texts] == [True, True]
        other = Key.create("layered", key.tokenizer, secret=bytes(32))
        assert all(detect(text, other).p_value > 1e-6 for text in texts)

    @pytest.mark.parametrize("temperature", [0, 1])
    def test_retraction_changes_nothing(self, server, key, temperature):
        assert_retraction_changes_nothing(server, key, temperature)

    def test_an_aborted_request_leaves_nothing_to_the_next_of_its_name(self, server, key):
        def abort():
            server.post("/abort_request", rid="same").raise_for_status()

        tagged = {"custom_params": {"dlmark_tag": 3}, "max_new_tokens": 1500}
        last = interrupted(server, abort, "same", **tagged)
        assert last["meta_info"]["finish_reason"]["type"] == "abort"
        time.sleep(5)  # SGLang aborts the name once more, a moment after a stream has closed
        found = detect(interrupted(server, lambda: None, "same", max_new_tokens=128)["text"], key)
        assert (found.watermarked, found.tag) == (True, None)

    def test_a_mask_in_the_prompt_stays(self, server, key):
        body = {"input_ids": [7, MASK_ID, 9, 9, 9, MASK_ID]}
        answer = server.post("/generate", **body, sampling_params={"max_new_tokens": 128}).json()
        assert len(answer["output_ids"]) == 128
        assert detect(answer["text"], key).watermarked

    @pytest.mark.parametrize(
        ("extra", "cause"),
        [
            ({"custom_params": {"dlmark_tag": 8}}, "tag must be a whole number from 0 to 7"),
            ({"custom_params": {"dlmark_tags": 1}}, "takes only dlmark_tag"),
            ({"min_p": 0.1}, "min_p would have no effect"),
            ({"frequency_penalty": 1}, "penalties"),
        ],
    )
    def test_a_bad_request_is_told_why(self, server, extra, cause):
        with pytest.raises(openai.BadRequestError, match=cause):
            chat(server, extra_body=extra)

    def test_the_secret_stays_in(self, server, key):
        told = server.get("/server_info").text
        assert "dlmark.yaml" in told
        assert key.id in server.log.read_text()
        assert key.secret.hex() not in told + server.log.read_text()


def test_two_ranks_agree(launch, key):
    cores = {"SGLANG_CPU_OMP_THREADS_BIND": "0|0"}  # a plain CPU asks for this, and ignores it
    with launch(
        key.to_json(),
        "request_tags: allow\nstrength: 3",
        "--tp",
        2,
        *FOUR_PLACES,
        environment=cores,
    ) as server:
        assert server.wait(), server.log.read_text()[-4000:]
        assert_a_crowd_is_marked(server, key)
        assert_retraction_changes_nothing(server, key, temperature=1)


def test_blocks_of_32_under_fdfo_and_the_exact_policy(launch, key):
    with launch(key.to_json(), "policy: exact\nblock_size: 32\nfdfo: true") as server:
        assert server.wait(), server.log.read_text()[-4000:]
        # This model has much the same law at every mask, so the surest of 32 draws is near greedy.
        assert_a_crowd_is_marked(server, key, [{"temperature": 2.5}] * 2)
        assert server.get("/health_generate").is_success
        with pytest.raises(openai.BadRequestError, match="needs the randomness"):
            chat(server, temperature=0)


@pytest.mark.parametrize(
    "fault", ["is damaged", "wrong tokenizer", "cannot mark in SGLang", "Rust front end"]
)
def test_a_fault_stops_the_server(launch, key, fault, tmp_path, request):
    content, environment = key.to_json(), {}
    if fault == "is damaged":
        content = content.replace('"tags": 8', '"tags": 9')
    elif fault == "wrong tokenizer":
        other = request.path.parent.parent / "reference" / "llada-tiny"
        content = Key.create("layered", other).to_json()
    elif fault == "Rust front end":
        environment = {"SGLANG_RUST_SERVER": "1"}
    else:
        pretence = "from sglang.srt.dllm.algorithm.base import DllmAlgorithm as A\ndel A.step\n"
        (tmp_path / "sitecustomize.py").write_text(pretence)
        environment = {"PYTHONPATH": str(tmp_path)}
    with launch(content, "", environment=environment) as server:
        assert not server.wait()
        assert server.process.returncode != 0
        assert fault in server.log.read_text()
        assert key.secret.hex() not in server.log.read_text()
