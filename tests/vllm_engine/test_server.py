"""`vllm serve`, as the manual starts it, with a front, an engine and two tensor-parallel ranks."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import pytest
from random_models import SMALL

from dlmark import detect
from dlmark.integrations.vllm.launch import NAME

BIN, START_SECONDS = Path(sys.executable).parent, 900
PROMPT = "bababe bababi"
CHAT = {"messages": [{"role": "user", "content": PROMPT}], "max_tokens": 192, "ignore_eos": True}


@contextmanager
def launched(model, file, *more, **environment):
    """Gives a client, or None if the server has stopped. Its log is beside the file."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [BIN / "vllm", "serve", model, "--host=127.0.0.1", f"--port={port}", *more]
    command += ["--logits-processors", NAME, "--additional-config.dlmark", file.name]
    for name, value in SMALL.items():
        text = json.dumps(value) if isinstance(value, dict) else str(value)
        command += [f"--{name.replace('_', '-')}", *[text] * (value is not True)]
    with (log := file.with_name("log")).open("w") as out:
        process = subprocess.Popen(
            command,
            cwd=file.parent,
            env=os.environ | {"VLLM_ENABLE_V1_MULTIPROCESSING": "1"} | environment,
            stdout=out,
            stderr=out,
            start_new_session=True,
        )
    client = httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=600, trust_env=False)
    try:
        deadline = time.monotonic() + START_SECONDS
        while process.poll() is None and "startup complete" not in log.read_text():
            assert time.monotonic() < deadline, log.read_text()[-4000:]
            time.sleep(0.5)
        yield client if process.poll() is None else None
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@pytest.mark.parametrize("name", ["nemotron", "gemma"])
def test_every_route_marks_on_two_ranks_until_the_key_is_compromised(request, settings, key, name):
    def chat():
        answer = client.post("/v1/chat/completions", json=CHAT | {"vllm_xargs": terms}).json()
        return answer["choices"][0]["message"]["content"]

    def streamed_completion():
        body = {"prompt": PROMPT, "max_tokens": 192, "ignore_eos": True, "stream": True}
        events = client.post("/v1/completions", json=body).text.split("data: ")[1:-1]
        return "".join(json.loads(one)["choices"][0]["text"] for one in events)

    def response():
        body = {"input": PROMPT, "max_output_tokens": 192, "ignore_eos": True}
        return client.post("/v1/responses", json=body).json()["output"][0]["content"][0]["text"]

    file = settings(
        "strength: 3\nanswer_log: answers.jsonl\ntrust_gateway: true\nrequest_tags: allow"
    )
    terms, log = {"dlmark_name": "acme", "dlmark_tag": 2}, file.with_name("log")
    with launched(request.getfixturevalue(name), file, "--tensor-parallel-size=2") as client:
        assert client, log.read_text()[-4000:]
        assert f"dlmark marks with key {key.id}, policy steer" in log.read_text()
        with ThreadPoolExecutor() as pool:
            texts = list(pool.map(lambda ask: ask(), [chat, streamed_completion, response]))
        assert [detect(text, key).watermarked for text in texts] == [True] * 3
        command = [BIN / "dlmark", "detect", "-", "--key", file.with_name("main.key"), "--json"]
        printed = subprocess.run(command, input=texts[0], text=True, capture_output=True)
        assert json.loads(printed.stdout)["watermarked"]

        for shedding in ({"watermarking": False}, {"use_beam_search": True, "n": 2}):
            refusal = client.post("/v1/chat/completions", json=CHAT | shedding)
            assert (refusal.status_code, "role unmarked" in refusal.text) == (400, True)
        counted = 'dlmark_answers_total{caller="acme",marking="steer",strength="3"} 1.0'
        assert counted in client.get("/metrics").text

        compromise = ["key", "compromise", file.with_name("main.key"), "--since", "2026-03-01"]
        subprocess.run([BIN / "dlmark", *compromise], check=True)
        time.sleep(1)
        assert client.post("/v1/chat/completions", json=CHAT).status_code == 503
        lines = list(map(json.loads, file.with_name("answers.jsonl").read_text().splitlines()))
    assert sorted((one["outcome"], one["caller"] or "", one["tag"] or 0) for one in lines) == [
        *[("length", "", 0)] * 2,
        ("length", "acme", 2),
        ("started", "", 0),
    ]


@pytest.mark.parametrize(
    ("environment", "cause"),
    [
        ({"VLLM_PLUGINS": "on_a_cpu"}, "add dlmark to VLLM_PLUGINS"),
        ({"VLLM_USE_RUST_FRONTEND": "1"}, "unset VLLM_USE_RUST_FRONTEND"),
    ],
)
def test_it_stops_if_the_plug_in_would_be_bypassed(nemotron, settings, environment, cause):
    with launched(nemotron, file := settings(), **environment) as client:
        assert client is None
    assert cause in file.with_name("log").read_text()
