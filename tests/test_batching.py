"""The server's decoder: shared steps, a bounded queue, callers who leave, and failures."""

import http.client
import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import openai
import pytest
from serving import ALL, TAGGED, wait_until

from dlmark.core.settings import declared
from dlmark.decoding.settings import Sampling
from dlmark.service.writing import pace

POISON = "bababu"


@pytest.fixture
def pool(api):
    wait_until(lambda: load(api) == (0, 0))
    with ThreadPoolExecutor(8) as pool:
        yield pool


def load(api):
    return api.metric("batch_size"), api.metric("queue_depth")


def text_of(answer):
    return answer.choices[0].message.content


def together(api, pool, requests):
    """Their futures. They all join the batch at one step, which a first request holds up."""
    with api.held():
        pool.submit(api.chat, max_tokens=1)
        wait_until(lambda: load(api) == (1, 0))
        futures = [pool.submit(api.chat, **request) for request in requests]
        wait_until(lambda: load(api) == (1, len(requests)))
    return futures


def test_different_requests_share_steps_and_get_their_own_answers(api, pool, monkeypatch):
    monkeypatch.setattr(pace, "_with_most_of", lambda _: None)  # so that the clock has no say
    requests = [
        {"max_tokens": 24, "temperature": 0},
        {"max_tokens": 9, "top_p": 0.5, "token": TAGGED},
        {"max_tokens": 16, "messages": [{"role": "user", "content": "bababo " * 20}]},
        {"max_tokens": 12, "extra_body": {"cfg_scale": 1, "block_length": 4}},
        {"max_tokens": 10, "extra_body": {"remasking": "entropy"}},  # it joins when one leaves
    ]
    requests, passes = [{**request, "seed": 0} for request in requests], []
    alone = [text_of(api.chat(**request)) for request in requests]
    with api.before_each_pass(passes.append):
        assert [text_of(future.result()) for future in together(api, pool, requests)] == alone
    assert len(passes) <= 1 + 9 + 24  # and not 71


def test_a_full_queue_answers_429_and_serves_those_it_took(api, pool):
    with api.held():
        taken = [pool.submit(api.chat, n=4)]
        wait_until(lambda: load(api) == (4, 0))
        taken += [pool.submit(api.chat) for _ in range(4)]
        wait_until(lambda: load(api) == (4, 4))
        with pytest.raises(openai.RateLimitError) as refused:
            api.chat()
        assert api.post("/v1/generate", prompt="a").status_code == 429
    assert int(refused.value.response.headers["Retry-After"]) >= 1
    assert all(text_of(future.result()) for future in taken)


@pytest.mark.parametrize("stream", [False, True])
def test_a_caller_who_hangs_up_frees_every_place(api, pool, stream):
    before = api.metric("lost_outputs_total", cause="abandoned")
    connection = http.client.HTTPConnection(api.url.removeprefix("http://"))
    body = json.dumps({"prompt": "a", "max_tokens": 1000, "n": 6, "stream": stream})
    headers = {"Authorization": f"Bearer {ALL}", "Content-Type": "application/json"}
    with api.held() as steps:
        connection.request("POST", "/v1/completions", body, headers)
        wait_until(lambda: load(api) == (4, 2))
        connection.close()
        wait_until(lambda: load(api) == (4, 0))
        steps.release()
        wait_until(lambda: load(api) == (0, 0))
    assert api.metric("lost_outputs_total", cause="abandoned") == before + 6


def test_a_request_that_breaks_the_forward_pass_fails_alone(api, pool):
    [poison] = api.writer.model.encode(POISON)
    good = {"max_tokens": 12, "seed": 0, "extra_body": {"block_length": 1}}
    bad, expected = {"messages": [{"role": "user", "content": POISON}]}, text_of(api.chat(**good))

    def choke(ids):
        if poison in ids:
            raise RuntimeError("out of memory")

    with api.before_each_pass(choke):
        first, failed, last = together(api, pool, [good, bad, good])
        assert text_of(first.result()) == text_of(last.result()) == expected
        assert isinstance(failed.exception(), openai.InternalServerError)
        with pytest.raises(openai.APIError, match="failed on this request"):
            list(api.chat(**bad, stream=True))
        assert api.http.get("/health").json()["status"] == "ok"


@pytest.mark.parametrize("value", [5e-324, 1e-39, 1e30, 1e39, 1e308])
@pytest.mark.parametrize("name", [one.name for one in declared(Sampling) if one.kind is float])
def test_an_absurd_setting_is_followed_or_refused(api, name, value):
    order = {"remasking": "threshold"} if name == "threshold" else {}
    answer = api.post("/v1/completions", prompt="a", max_tokens=6, **{name: value}, **order)
    assert answer.status_code in (200, 400)


def test_health_fails_while_the_model_does(api, pool):
    with api.before_each_pass(lambda _: 1 / 0):
        with pytest.raises(openai.InternalServerError):
            api.chat()
        health = api.http.get("/health")
    assert (health.status_code, health.json()["problems"]) == (503, ["the model fails"])
    wait_until(lambda: api.http.get("/health").status_code == 200)


def test_health_fails_while_a_step_hangs(api, pool, monkeypatch):
    engine = api.writer.engine
    monkeypatch.setattr(engine, "_serving", replace(engine._serving, step_seconds=0.05))
    with api.held():
        pool.submit(api.chat, max_tokens=1)
        wait_until(lambda: "stalled" in api.http.get("/health").text)
    wait_until(lambda: api.http.get("/health").status_code == 200)
