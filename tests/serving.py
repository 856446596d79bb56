"""A real server in a thread of the tests' process, so that a test can hold or break its model."""

import argparse
import threading
import time
from contextlib import closing, contextmanager
from dataclasses import replace

import httpx
import openai
from prometheus_client.parser import text_string_to_metric_families

from dlmark.cli import serve
from dlmark.service.server import listen

ALL, WRITER, TAGGED, READER = (f"public-test-token-{name}" for name in "abcd")
TOKENS = f"""{ALL}
{WRITER} name=app role=generate
{TAGGED} name=acme role=generate,scores tag=2
{READER} role=scores
"""


class Running:
    def __init__(self, server, port):
        self.server, self.url = server, f"http://127.0.0.1:{port}"
        self.http = httpx.Client(base_url=self.url, timeout=60, trust_env=False, verify=False)
        self._transport = openai.DefaultHttpxClient(trust_env=False, verify=False)

    @property
    def writer(self):
        return self.server.service.writer

    def client(self, token=ALL):
        options = {"max_retries": 0, "timeout": 60, "http_client": self._transport}
        return openai.OpenAI(base_url=f"{self.url}/v1", api_key=token, **options)

    def chat(self, token=ALL, **request):
        messages = [{"role": "user", "content": "bababe bababi"}]
        request = {"model": self.writer.name, "messages": messages, "max_tokens": 8, **request}
        return self.client(token).chat.completions.create(**request)

    @contextmanager
    def token(self, fields):
        """One more, with these fields on its line."""
        path, secret = self.server.reloader._sources.tokens, "public-test-token-of-one-test"
        lines = path.read_text()
        try:
            path.write_text(f"{lines}\n{secret} {fields}")
            self.server.reloader.look()
            yield secret
        finally:
            path.write_text(lines)
            self.server.reloader.look()

    def post(self, path, token=ALL, **body):
        return self.http.post(path, json=body, headers={"Authorization": f"Bearer {token}"})

    def metric(self, name, **labels):
        text = self.http.get("/metrics", headers={"Authorization": f"Bearer {ALL}"}).text
        return sum(
            sample.value
            for family in text_string_to_metric_families(text)
            for sample in family.samples
            if sample.name == f"dlmark_{name}" and labels.items() <= sample.labels.items()
        )

    @contextmanager
    def before_each_pass(self, action):
        """`action` gets the ids of all lanes, end to end."""
        module = self.writer.model.module
        with module.register_forward_pre_hook(lambda _, inputs: action(inputs[0][0]) and None):
            yield

    @contextmanager
    def held(self):
        """Each step waits for a `release` of what this gives."""
        permits = threading.Semaphore(0)
        try:
            with self.before_each_pass(lambda _: permits.acquire(timeout=60) or None):
                yield permits
        finally:
            permits.release()


def seeded(start):
    """So that no test depends on luck."""
    return lambda brief: start(replace(brief, seed=brief.seed or 0))


@contextmanager
def running(key_path, *flags):
    parser = argparse.ArgumentParser()
    serve.add_arguments(parser)
    keys = ["--key", key_path] if key_path else []
    server = serve.make_server(parser.parse_args([*map(str, [*keys, *flags]), "--port", "0"]))
    if server.service.writer:
        server.service.writer.start = seeded(server.service.writer.start)
    with closing(server.service), listen("127.0.0.1", 0) as listener:
        site = Running(server, listener.getsockname()[1])
        thread = threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        try:
            wait_until(lambda: server.started)
            yield site
        finally:
            site.http.close()
            server.should_exit = True
            thread.join()


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)
