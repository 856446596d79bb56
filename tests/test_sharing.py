"""One caller cannot hurt another. `dlmark bench neighbours` has the times."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle
from types import SimpleNamespace as Bag

import openai
import pytest
from helpers import MODERNBERT, make_key, marked_text
from serving import ALL, TOKENS, WRITER, running, wait_until
from tiny_models import causal_lm
from transformers import AutoTokenizer

import dlmark
from dlmark.decoding.decoder import Decoder
from dlmark.generation.outputs import start_sequence
from dlmark.marking.policy import Marking
from dlmark.service import middleware
from dlmark.service.config import Limits
from dlmark.service.metrics import Metrics
from dlmark.service.middleware import Gate
from dlmark.service.openai import responses
from dlmark.service.openai.store import Shelf, Store
from dlmark.service.refusals import Refusal
from dlmark.service.writing import validation
from dlmark.service.writing.pace import Pace


def load(api):
    return api.metric("batch_size"), api.metric("queue_depth")


def test_beside_a_full_queue_another_token_is_served_at_once_and_no_answer_changes(api):
    many, one = {"n": 8, "max_tokens": 24, "seed": 1}, {"max_tokens": 2, "seed": 1}
    expected = api.chat(**many).choices, api.chat(WRITER, **one).choices
    wait_until(lambda: load(api) == (0, 0))
    with ThreadPoolExecutor() as pool:
        with api.held() as steps:
            careless = pool.submit(api.chat, **many)
            wait_until(lambda: load(api) == (4, 4))
            with pytest.raises(openai.RateLimitError):
                api.chat()
            other = pool.submit(api.chat, WRITER, **one)
            wait_until(lambda: load(api) == (4, 5))
            steps.release(3)  # the one under way, and its own two
            assert other.result(30).choices == expected[1]
        assert careless.result().choices == expected[0]


def test_long_outputs_join_the_batch_over_several_steps(api):
    wait_until(lambda: load(api) == (0, 0))
    with api.held() as steps:
        long = [{"role": "user", "content": "bababa " * 1500}]
        with api.chat(messages=long, n=3, stream=True):
            wait_until(lambda: load(api) == (2, 1))
            steps.release()
            wait_until(lambda: load(api) == (3, 0))


def test_one_caller_holds_at_most_half_of_the_room_for_bodies():
    async def app(_scope, receive, _send):
        await receive()
        await done.wait()

    async def send_as(token):
        scope = {"type": "http", "headers": [(b"authorization", token)], "path": "/"}
        await gate(scope, lambda: asyncio.sleep(0, {"body": bytes(2**20)}), None)

    async def refused():
        sent = [asyncio.create_task(send_as(token)) for token in (b"a", b"a", b"a", b"b", b"b")]
        await asyncio.wait(sent, return_when=asyncio.FIRST_COMPLETED)
        done.set()
        return [bool(one) for one in await asyncio.gather(*sent, return_exceptions=True)]

    gate, done = (
        Gate(app, Limits(body_megabytes=1, uploads_megabytes=4), Metrics()),
        asyncio.Event(),
    )
    assert asyncio.run(refused()) == [False, False, True, False, False]


def test_a_caller_who_collects_refusals_gets_them_late_and_nothing_else(monkeypatch):
    async def app(scope, _receive, send):
        await send({"type": "http.response.start", "status": scope["status"]})

    async def nothing(_):
        pass

    def is_late(token, status):
        waits = []
        monkeypatch.setattr(
            middleware, "asyncio", Bag(sleep=lambda time: nothing(waits.append(time)))
        )
        scope = {"type": "http", "headers": [(b"authorization", token)], "status": status}
        asyncio.run(gate(scope, None, nothing))
        return bool(waits)

    gate = Gate(app, Limits(), Metrics())
    assert [is_late(b"a", 429) for _ in range(102)] == [False] * 100 + [True] * 2
    assert (is_late(b"a", 200), is_late(b"b", 429)) == (False, False)


def paced(seconds_for, busy=15, steps=400):
    """How much longer the other's steps take, and the share of them that the busiest joins."""
    pace, total, joint = Pace(), 0, 0
    assert pace.who_sits_out({"busy": busy}) is None
    pace.note(seconds_for(busy))
    for step in range(steps):
        joins = pace.who_sits_out({"busy": busy, "other": 1}) is None
        seconds = seconds_for(1 + busy * joins)
        pace.note(seconds + 20 * (step == 0))  # which reads a prompt
        total, joint = total + seconds, joint + joins
    return total / steps / seconds_for(1), joint / steps


@pytest.mark.parametrize("busy", [2, 15, 100])
def test_where_each_output_costs_its_own_time_the_busiest_sits_out(busy):
    slowdown, share = paced(lambda outputs: outputs, busy)
    assert 1.2 < slowdown < 1.4
    assert share > 0


def test_where_a_batch_costs_little_more_the_busiest_hardly_waits():
    slowdown, share = paced(lambda outputs: 1 + outputs / 100)
    assert (slowdown < 1.2, share > 0.9) == (True, True)


def test_nobody_sits_out_among_equals():
    assert Pace().who_sits_out({"a": 8, "b": 5, "c": 3}) is None


@pytest.mark.parametrize("kind", ["cached", "left to right"])
def test_sitting_out_changes_no_output(word_model, tmp_path, kind):
    if kind == "left to right":
        tokenizer = AutoTokenizer.from_pretrained(word_model)
        for part in (tokenizer, causal_lm(tokenizer)):
            part.save_pretrained(tmp_path)
    model = (
        dlmark.load_model(word_model, cache=True)
        if kind == "cached"
        else dlmark.load_model(tmp_path)
    )

    def outputs(*rests):
        settings, decoder = model.settings(length=8, ban_end=True), Decoder(model.denoiser())
        three = [
            start_sequence(model, [5] * n, settings, None, Marking(), seed=0) for n in (1, 4, 2)
        ]
        for sequence in three:
            decoder.add(sequence)
        for resting in cycle(rests):
            if not len(decoder):
                return [one.output.tolist() for one in three]
            assert not {three[n] for n in resting} & set(decoder.step([three[n] for n in resting]))

    assert outputs([]) == outputs([], [1], [0], []) == outputs([1], [], [0, 2])


def test_a_full_store_takes_from_the_account_that_holds_most():
    store, text = Store(1), [{"role": "user", "content": "a" * 200_000}]
    other, careless = Shelf(store, "other"), Shelf(store, "careless")
    other.keep({"id": "resp_a", "output": []}, text)
    for number in range(20):
        careless.keep({"id": f"resp_{number}", "output": []}, text)
    assert other.response("resp_a") != careless.response("resp_19")
    with pytest.raises(Refusal):
        careless.response("resp_15")


def test_references_are_refused_before_they_expand(api, monkeypatch):
    stored = api.post("/v1/responses", input="a" * 200_000, max_output_tokens=1).json()["id"]
    reference = {"type": "item_reference", "id": stored}
    assert api.post("/v1/responses", input=[reference], max_output_tokens=1).is_success
    monkeypatch.delattr(responses, "json")
    refused = api.post("/v1/responses", input=[reference] * 4096)
    assert (refused.status_code, refused.json()["error"]["code"]) == (
        400,
        "context_length_exceeded",
    )


@pytest.mark.parametrize("route", ["chat/completions", "responses", "generate", "detect/batch"])
def test_a_body_of_very_many_values_is_refused_before_each_is_checked(api, route):
    refused = api.post(f"/v1/{route}", messages=[{"content": [1] * 100_000}])
    assert (refused.is_client_error, "limit of 100,000 values" in refused.text) == (True, True)


def test_token_ids_count_as_one_value(api):
    assert "does not fit" in api.post("/v1/completions", prompt=[5] * 100_001).text
    assert "100,000 values" in api.post("/v1/completions", prompt=[5, *[""] * 100_000]).text


def test_slow_schemas_hold_up_only_those_who_send_them(monkeypatch):
    validator, go_on = validation.Validator(), threading.Event()
    monkeypatch.setattr(validator._workers, "run", lambda *_: go_on.wait(60) and None)

    async def check():
        endless = {"pattern": "^(a+)+$"}, f'"{"a" * 60}!"', "schema"
        slow = [asyncio.create_task(validator.misfit("careless", *endless)) for _ in range(8)]
        while "careless" not in validator._apart:
            await asyncio.sleep(0.01)
        assert "integer" in await validator.misfit("other", {"type": "integer"}, "[]", "schema")
        assert not any(one.done() for one in slow)
        go_on.set()
        await asyncio.gather(*slow)

    try:
        asyncio.run(asyncio.wait_for(check(), 60))
    finally:
        validator.close()


def test_a_tag_is_read_only_for_a_caller_who_is_shown_it(tmp_path, monkeypatch):
    (key := make_key("layered", MODERNBERT, tags=4)).save(path := tmp_path / "main.key")
    path.with_suffix(".key.tokens").write_text(TOKENS)
    text, scheme, reads = marked_text(key, tag=3, length=400), type(key.engine), []
    read_tags = scheme.read_tags
    monkeypatch.setattr(scheme, "read_tags", lambda *its: reads.append(1) or read_tags(*its))
    with running(path) as site:
        assert site.http.post("/v1/detect", json={"text": text}).json()["watermarked"]
        assert site.post("/v1/detect", WRITER, text=text).json()["watermarked"]
        assert not reads
        assert (site.post("/v1/detect", ALL, text=text).json()["tag"], bool(reads)) == (3, True)
