"""What each customer gets: an opt-out, a strength or policy of its own, a trial, and its tags."""

from itertools import cycle
from types import SimpleNamespace

import openai
import pytest
from helpers import json_lines
from serving import ALL, TAGGED, TOKENS, WRITER

import dlmark
from dlmark.decoding import serving
from dlmark.steering.strength import LIFTS_THE_LIMITS

ROUTES = {
    "/v1/chat/completions": {"messages": [{"role": "user", "content": "a"}], "max_tokens": 2},
    "/v1/completions": {"prompt": "a", "max_tokens": 2},
    "/v1/responses": {"input": "a", "max_output_tokens": 2},
    "/v1/generate": {"prompt": "a", "length": 2},
}


def told(about):
    return about["marking"], about["strength"], about["key_id"]


@pytest.mark.parametrize("route", ROUTES)
def test_only_the_role_unmarked_may_opt_out(api, route):
    for token in (ALL, WRITER):
        refused = api.post(route, token, **ROUTES[route], watermarking=False)
        assert (refused.status_code, "role unmarked" in refused.text) == (403, True)
        assert api.post(route, token, **ROUTES[route], watermarking=True).is_success
    with api.token("role=generate,unmarked") as token:
        assert "opted_out" in api.post(route, token, **ROUTES[route], watermarking=False).text
        assert "opted_out" not in api.post(route, token, **ROUTES[route]).text
        assert api.post(route, token, **ROUTES[route], watermarking="no").is_client_error


def test_an_answer_that_opts_out_is_the_models_own(api, word_key, logged):
    before = api.metric("outputs_total")
    with api.token("name=spared role=generate,unmarked tag=3") as token:
        request = {"max_tokens": 200, "temperature": 0, "extra_body": {"watermarking": False}}
        [choice] = api.chat(token, **request).choices
    own = dlmark.generate(
        api.writer.model, "bababe bababi", length=200, temperature=0, ban_end=True
    )
    assert choice.message.content == own.text
    assert not dlmark.detect(own.text, word_key).watermarked
    [line] = logged(1)
    assert told(choice.watermark) == told(line) == ("opted_out", None, None)
    assert (line["caller"], line["tag"], line["detectable"]) == ("spared", None, False)
    assert api.metric("answers_total", caller="spared", marking="opted_out") == 1
    assert api.metric("outputs_total") == before  # it is no miss of the mark


def test_a_token_has_its_own_strength_or_policy(api, word_key, logged, caplog):
    def ask(token):
        return api.chat(token, max_tokens=64, temperature=0).choices[0].watermark

    usual = ask(ALL)
    with api.token("name=strong strength=3") as token:
        strong = ask(token)
    assert f"the token strong has strength 3. {LIFTS_THE_LIMITS}" in caplog.text
    assert strong["pushed"] > usual["pushed"]
    assert strong["p_value"] < usual["p_value"] / 1000
    with api.token("name=exact policy=exact") as token:
        with pytest.raises(openai.BadRequestError, match="temperature must be at least"):
            ask(token)
        exact = api.chat(token, max_tokens=64).choices[0].watermark
    assert (exact["exact"], exact["pushed"]) == (True, 0)
    got = [("steer", 1, word_key.id), ("steer", 3, word_key.id), ("exact", None, word_key.id)]
    assert list(map(told, (usual, strong, exact))) == list(map(told, logged(3))) == got
    assert api.metric("answers_total", caller="strong", marking="steer", strength="3") == 1


def test_a_target_shows_the_strength_that_it_led_to(word_key):
    marking = serving.operators_marking({"target_p": 1e-3})
    served = serving.ServedMarking(word_key, marking, serving.Sampling())
    short, long = (served.treat(serving.Terms()).within(n).strength for n in (40, 400))
    assert (short > long >= 1, served.warning) == (True, LIFTS_THE_LIMITS)


def test_a_trial_marks_its_share_whatever_the_seed(api, logged, monkeypatch):
    rng = SimpleNamespace(random=cycle(n / 8 for n in range(8)).__next__)
    monkeypatch.setattr(serving.secrets, "SystemRandom", lambda: rng)
    with api.token("name=trial share=0.25") as token:
        answers = [api.chat(token, max_tokens=1, seed=1).choices[0].watermark for _ in range(16)]
    got = [one["marking"] for one in answers]
    assert got == [line["marking"] for line in logged(16)]
    assert (got.count("steer"), got.count("held_out")) == (4, 12)
    assert api.metric("answers_total", caller="trial", marking="steer") == got.count("steer")
    with api.token("share=0") as token:
        [choice] = api.chat(token, max_tokens=200).choices
    assert (choice.watermark["pushed"], choice.watermark["detectable"]) == (0, False)


def test_a_token_may_ask_only_for_tags_that_no_later_name_can_get(api):
    assert api.post("/v1/generate", prompt="a", tag=1).status_code == 403
    with api.token("name=reseller tags=0-1") as token:
        assert api.post("/v1/generate", token, prompt="a", tag=3).status_code == 403
        [choice] = api.chat(token, max_tokens=400, extra_body={"tag": 1}).choices
        found = api.post("/v1/detect", text=choice.message.content).json()
    assert (found["tag"], found["token_name"]) == (1, "reseller")


@pytest.mark.parametrize(
    "revoked",
    [
        TOKENS.replace("app role=generate", "app role=none") + "public-test-token-e rol=scores",
        "short\n" + TOKENS.replace(f"{WRITER} name=app role=generate", ""),
        TOKENS.replace("app role=generate", "app role=nome"),
        f"{TOKENS}{WRITER} role=none",
        f"{TOKENS}<<<<<<< ours\n{WRITER}\n=======\n>>>>>>> theirs",
    ],
    ids=["beside", "removed", "mistyped", "twice", "in a merge"],
)
def test_a_faulty_line_cancels_no_revocation(api, revoked):
    with api.token(""):
        api.server.reloader._sources.tokens.write_text(revoked)
        api.server.reloader.look()
        statuses = [api.post("/v1/detect", one, text="a").status_code for one in (WRITER, TAGGED)]
        assert statuses == [401, 200]
        assert api.http.get("/health").json()["status"] == "degraded"
    assert json_lines(api.post("/v1/generate", WRITER, prompt="a", length=1).text)[-1]["key_id"]
