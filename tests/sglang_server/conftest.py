"""Real SGLang servers, on this machine's CPU.

They have one rank or two. The tests send concurrent requests, abort and retract some, and detect
each answer from its text.
"""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import httpx
import openai
import pytest
from random_sdar import CPU, save_random_sdar

from dlmark import Key

START_SECONDS = 900
ADMIN_KEY = "public-test-key"  # SGLang retracts requests only for its administrator
ADMIN = {"Authorization": f"Bearer {ADMIN_KEY}"}


@dataclass
class Server:
    process: subprocess.Popen
    log: Path
    url: str

    def wait(self):
        """True once it serves, and False if it stops first."""
        deadline = time.monotonic() + START_SECONDS
        while self.process.poll() is None:
            if "ready to roll" in self.log.read_text():
                return True
            assert time.monotonic() < deadline, self.log.read_text()[-4000:]
            time.sleep(0.5)
        return False

    @property
    def client(self):
        http = httpx.Client(trust_env=False, timeout=600)
        return openai.OpenAI(
            base_url=f"{self.url}/v1", api_key="-", http_client=http, max_retries=0
        )

    def get(self, route):
        return httpx.get(self.url + route, headers=ADMIN, timeout=600, trust_env=False)

    def post(self, route, **body):
        return httpx.post(self.url + route, json=body, headers=ADMIN, timeout=600, trust_env=False)


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    return save_random_sdar(tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="session")
def key(model):
    return Key.create("layered", model, secret=bytes(range(32)), tags=8)


@pytest.fixture(scope="session")
def launch(model, tmp_path_factory):
    @contextmanager
    def launch(key_json, config, *flags, model=model, algorithm="Dlmark", environment=()):
        folder = tmp_path_factory.mktemp("server")
        (folder / "main.key").write_text(key_json)
        (folder / "dlmark.yaml").write_text(f"key: main.key\n{config}")
        with socket.socket() as free:
            free.bind(("127.0.0.1", 0))
            port = free.getsockname()[1]
        command = [
            *(sys.executable, "-m", "sglang.launch_server", "--model-path", model),
            *("--dllm-algorithm", algorithm, "--dllm-algorithm-config", folder / "dlmark.yaml"),
            *("--device", "cpu", "--attention-backend", "torch_native", "--dtype", "float32"),
            *("--max-total-tokens", 8192),
            *("--host", "127.0.0.1", "--port", port, "--admin-api-key", ADMIN_KEY),
            *("--sleep-on-idle", *flags),
        ]
        with (folder / "log").open("w") as log:
            process = subprocess.Popen(
                list(map(str, command)),
                stdout=log,
                stderr=log,
                env=os.environ | CPU | dict(environment),
                start_new_session=True,
            )
        try:
            yield Server(process, folder / "log", f"http://127.0.0.1:{port}")
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()

    return launch
