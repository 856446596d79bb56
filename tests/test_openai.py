"""OpenAI's own client, against a real server."""

import json
from itertools import pairwise

import openai
import pytest
from helpers import LLADA, json_lines
from hypothesis import given
from hypothesis import strategies as st
from openai.types import Completion
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from serving import ALL, READER, TAGGED, WRITER
from tokenizers import Tokenizer, decoders, models

import dlmark
from dlmark.core.vocabulary import Vocabulary
from dlmark.service.writing.text import SettledText

USER = [{"role": "user", "content": "bababe"}]
QUICK = {"remasking": "threshold", "threshold": 1e-9}


def text_of(answer):
    return answer.choices[0].message.content


def test_the_model_is_listed(api):
    [model] = api.client().models.list()
    assert model.id == api.client().models.retrieve("org/tiny").id == "org/tiny"


def test_a_chat_is_answered_with_marked_text(api, word_key):
    answer = api.chat(max_tokens=openai.omit, max_completion_tokens=200, seed=0)
    ChatCompletion.model_validate(answer.to_dict())
    [choice], usage = answer.choices, answer.usage
    assert (answer.model, choice.finish_reason) == ("org/tiny", "length")
    assert len(choice.message.content.split()) == usage.completion_tokens == 200
    assert usage.total_tokens == 200 + usage.prompt_tokens > 202
    assert dlmark.detect(choice.message.content, word_key).p_value == choice.watermark["p_value"]
    assert choice.watermark["p_value"] < 1e-6


def test_a_response_is_marked_even_with_tools_and_without_randomness(api, word_key):
    request = {"input": "a", "tools": [{"type": "function", "name": "a"}], "temperature": 0}
    response = api.client().responses.create(model="org/tiny", max_output_tokens=200, **request)
    assert dlmark.detect(response.output_text, word_key).watermarked
    assert response.watermark["detectable"]


def test_deltas_join_to_the_unstreamed_answer(api):
    request = {"n": 2, "seed": 7, "max_tokens": 40, "extra_body": {"block_length": 16}}
    whole = api.chat(**request)
    *chunks, last = api.chat(**request, stream=True, stream_options={"include_usage": True})
    for chunk in chunks:
        ChatCompletionChunk.model_validate(chunk.to_dict())
    for choice in whole.choices:
        own = [one for chunk in chunks for one in chunk.choices if one.index == choice.index]
        assert "".join(one.delta.content or "" for one in own) == choice.message.content
        assert [one.finish_reason for one in own] == [None] * (len(own) - 1) + ["length"]
        assert (own[0].delta.role, len(own) > 3) == ("assistant", True)
    assert (last.choices, last.usage) == ([], whole.usage)
    assert whole.choices[0].message != whole.choices[1].message
    assert text_of(api.chat(**{**request, "seed": 8})) != text_of(whole)


def test_the_clients_stream_helper_gets_the_same_answer(api):
    request = {"model": "org/tiny", "messages": USER, "max_tokens": 8, "seed": 1}
    with api.client().chat.completions.stream(**request) as stream:
        deltas = [event.delta for event in stream if event.type == "content.delta"]
    assert "".join(deltas) == text_of(api.chat(**request))


def test_completions_take_texts_or_ids_and_continue_with_a_space(api):
    def complete(prompt, **more):
        return api.client().completions.create(
            model="org/tiny", prompt=prompt, max_tokens=6, seed=0, **more
        )

    answer = complete(["bababa bababe", "bababi"], n=2)
    Completion.model_validate(answer.to_dict())
    texts = [choice.text for choice in answer.choices]
    assert [choice.index for choice in answer.choices] == [0, 1, 2, 3]
    assert (answer.usage.prompt_tokens, answer.usage.completion_tokens) == (3, 24)
    assert all(text.startswith(" ") for text in texts)
    assert complete([3, 4]).choices[0].text == texts[0]
    assert "".join(chunk.choices[0].text for chunk in complete("bababi", stream=True)) == texts[2]


def test_a_stop_string_ends_the_text_and_the_work(api):
    request, passes = {"seed": 3, "max_tokens": 64, "extra_body": {"block_length": 8}}, []
    text = text_of(api.chat(**request))
    stop = text[73:84]  # from inside the eleventh word to the end of the twelfth
    with api.before_each_pass(passes.append):
        answer = api.chat(**request, stop=["never", stop])
    assert (text_of(answer), answer.choices[0].finish_reason) == (text[:73], "stop")
    assert (answer.usage.completion_tokens, len(passes) <= 16) == (13, True)
    chunks = api.chat(**request, stop=stop, stream=True)
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == text[:73]


def test_an_answer_that_ends_stops_at_once(api):
    head, passes = api.writer.model.module.lm_head, []

    def end_first(_head, _inputs, logits):
        passes.append(1)
        logits[0, 0, api.writer.model.end_ids[0]] = 99 * (len(passes) > 3)

    with head.register_forward_hook(end_first):
        answer = api.chat(max_tokens=500, extra_body={"ban_end": False, "block_length": 1})
    assert (answer.choices[0].finish_reason, answer.usage.completion_tokens) == ("stop", 3)
    assert len(passes) == 4


def test_system_messages_parts_and_variables_reach_the_template(api):
    parts = [{"type": "text", "text": "bababi "}, {"type": "text", "text": " bababo"}]
    messages = [{"role": "developer", "content": "bababa"}, {"role": "user", "content": parts}]
    seen, variables = [], {"chat_template_kwargs": {"opening": "bababu"}}
    with api.before_each_pass(seen.append):
        api.chat(messages=messages, max_tokens=1, extra_body=variables)
    assert api.writer.model.decode(seen[0].tolist()) == "bababa bababi bababo bababu"


def test_diffusion_settings_are_extra_fields(api):
    passes = []
    with api.before_each_pass(passes.append):
        api.chat(max_tokens=32, extra_body={"steps": 4, "block_length": 16, "remasking": "random"})
        api.chat(max_tokens=32, extra_body={"remasking": "threshold", "threshold": 1e-9})
    assert len(passes) == 4 + 1


def test_what_clients_send_by_default_is_taken(api):
    earlier = api.chat().choices[0].message.model_dump()
    idle = {"frequency_penalty": 0.0, "logprobs": False, "stop": None, "tools": [], "user": "u"}
    assert text_of(api.chat(messages=[*USER, earlier, *USER], logit_bias={}, **idle))


@pytest.mark.parametrize(
    "fields",
    [
        {"top_k": -1, "min_p": 0, "repetition_penalty": 1.0, "reasoning_effort": "none"},
        {"tool_choice": "none", "parallel_tool_calls": False, "response_format": {"type": "text"}},
        {"stop": ""},
        {"stop": [""]},
        {"stop": []},
    ],
    ids=str,
)
def test_what_asks_for_nothing_changes_nothing(api, fields):
    named = [{**USER[0], "id": "msg-1"}]
    assert text_of(api.chat(messages=named, extra_body=fields)) == text_of(api.chat(messages=USER))
    assert api.post("/v1/completions", prompt="a", max_tokens=1, **fields).status_code == 200


@pytest.mark.parametrize("name", ["frequency_penalty", "presence_penalty"])
def test_a_penalty_is_taken_off_as_openai_says(api, name):
    """The best word leads the second by 1.5, and that leads the third by 1.5."""

    def fix(_head, _inputs, logits):
        logits[:] = -50
        logits[..., 5:8] = logits.new_tensor([3, 1.5, 0])

    def words(penalty):
        request = {"temperature": 0, "max_tokens": 6, "extra_body": {"block_length": 1}}
        return api.writer.model.encode(text_of(api.chat(**request, **{name: penalty})))

    with api.writer.model.module.lm_head.register_forward_hook(fix):
        assert words(0) == words(-2) == [5] * 6
        by_uses, once = [5, 6, 5, 7, 6, 5], [5, 6, 5, 5, 5, 5]
        assert words(1.9) == (by_uses if name == "frequency_penalty" else once)


def test_every_example_in_the_docs_works_as_given(api):
    document, tried = api.http.get("/openapi.json").json(), set()
    headers = {"Authorization": f"Bearer {ALL}"}
    for path, methods in document["paths"].items():
        if not (operation := methods.get("post")):
            continue
        [(media, content)] = operation["requestBody"]["content"].items()
        if media == "application/json":
            name = content["schema"]["$ref"].rpartition("/")[2]
            sent = {"json": document["components"]["schemas"][name]["examples"][0]}
        else:
            sent = {"content": b"The file that the reader picks."}
        required = [one for one in operation.get("parameters", ()) if one["required"]]
        params = {one["name"]: one["schema"]["examples"][0] for one in required}
        answer = api.http.post(path, params=params, headers=headers, **sent)
        lacks_the_role = path.startswith("/v1/trace") and answer.status_code == 403
        assert answer.is_success or lacks_the_role, (path, answer.text)
        tried.add(path)
    assert {"/v1/detect/file", "/v1/generate", "/v1/responses"} <= tried


def test_a_length_that_the_server_chooses_fits_the_context(api, monkeypatch):
    monkeypatch.setattr(api.writer.model.module.config, "max_position_embeddings", 160)
    for tokens in (None, -1, 10**9):
        assert api.chat(max_tokens=tokens, extra_body=QUICK).usage.total_tokens == 160
    assert api.chat(max_tokens=None, extra_body={"steps": 4}).usage.completion_tokens == 128
    assert api.post("/v1/generate", prompt="a", length=1025).status_code == 422


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"logprobs": True}, "logprobs"),
        ({"logit_bias": {"5": 100}}, "logit_bias"),
        ({"frequency_penalty": 2.5}, "frequency_penalty"),
        ({"min_p": 0.1}, "min_p"),
        ({"reasoning_effort": "endless"}, "reasoning_effort"),
        ({"tools": [{"type": "function"}]}, "tools.0.function"),
        ({"tool_choice": "required"}, "tool_choice"),
        ({"tool_choice": "any"}, "tool_choice"),
        ({"tool_choice": {"type": "function"}}, "tool_choice.function"),
        ({"response_format": {"type": "json_schema"}}, "response_format"),
        ({"continue_final_message": True}, "continue_final_message"),
        ({"repeat_penalty": 1e39}, "repeat_penalty"),
        ({"temperature": 3}, "temperature"),
        ({"max_tokens": 0}, "max_tokens"),
        ({"max_completion_tokens": 9}, "max_tokens"),
        ({"n": 9}, "n"),
        ({"stop": ["a" * 257]}, "stop.0"),
        ({"remasking": "best"}, "remasking"),
        ({"threshold": 0.5}, "threshold"),
        ({"steps": 100_000}, "steps"),
        ({"tag": 4}, "tag"),
        ({"messages": [{"role": "tool", "content": "a"}]}, "messages.0"),
        ({"messages": [{"role": "user"}]}, "messages.0"),
        (
            {"messages": [{"role": "user", "content": [{"type": "image_url"}]}]},
            "messages.0.content.0.type",
        ),
        ({"chat_template_kwargs": {"chat_template": "{{ 1 }}"}}, "chat_template_kwargs"),
        ({"chat_template_kwargs": {"tokenize": True}}, "chat_template_kwargs"),
        # Each of these would weaken the mark.
        ({"sharpen": 100}, "sharpen"),
        ({"cfg_scale": 100}, "cfg_scale"),
        ({"target_p": 0.5}, "target_p"),
        ({"guard": True}, "guard"),
    ],
    ids=str,
)
def test_what_cannot_be_honoured_is_refused_by_name(api, fields, param):
    with pytest.raises(openai.BadRequestError) as refused:
        api.chat(extra_body=fields, stream=True)
    assert (refused.value.param, refused.value.type) == (param, "invalid_request_error")
    assert param in refused.value.body["message"].replace(":", " ").replace("body.", "").split()


@pytest.mark.parametrize(
    ("call", "error", "code"),
    [
        (lambda api: api.chat("not-a-token"), openai.AuthenticationError, "invalid_api_key"),
        (lambda api: api.chat(READER), openai.PermissionDeniedError, None),
        (lambda api: api.chat(model="gpt-4o"), openai.NotFoundError, "model_not_found"),
        (lambda api: api.client().files.list(), openai.NotFoundError, None),
        (lambda api: api.chat(user="a" * 2**20), openai.APIStatusError, None),
        (
            lambda api: api.chat(messages=[{"role": "user", "content": "bababa " * 4090}]),
            openai.BadRequestError,
            "context_length_exceeded",
        ),
    ],
)
def test_errors_have_openais_shape(api, call, error, code):
    with pytest.raises(error) as refused:
        call(api)
    assert (set(refused.value.body), refused.value.code) == (
        {"message", "type", "param", "code"},
        code,
    )


@pytest.mark.parametrize("prompt", [[1000], [-1], [], [[]], None, ["a", 1.5], "\ud800"], ids=ascii)
def test_a_bad_prompt_is_refused(api, prompt):
    headers = {"Authorization": f"Bearer {ALL}", "Content-Type": "application/json"}
    answer = api.http.post(
        "/v1/completions", content=json.dumps({"prompt": prompt}), headers=headers
    )
    assert (answer.status_code, answer.json()["error"]["param"][:6]) == (400, "prompt")


@pytest.mark.parametrize(
    "settings",
    [
        {"temperature": 0},
        {"temperature": 1e-6, "seed": 1},
        {"top_p": 0},
        {"top_k": 1, "seed": 1},
        {"temperature": 0, "cfg_scale": 2, "steps": 7},
        {"temperature": 0, "remasking": "threshold", "threshold": 1e-6},
    ],
    ids=str,
)
def test_a_caller_cannot_sample_the_mark_away(api, word_key, settings):
    answer = api.chat(max_tokens=200, extra_body=settings)
    assert dlmark.detect(text_of(answer), word_key).watermarked
    assert answer.choices[0].watermark["exact"] is False


def test_the_start_of_a_long_output_is_marked(api, word_key):
    text, request = "", {"max_tokens": 1024, "temperature": 0, "extra_body": {"steps": 128}}
    with api.chat(**request, stream=True) as chunks:
        while len(text.split()) < 200:
            text += next(chunks).choices[0].delta.content
    assert dlmark.detect(text, word_key).watermarked


def test_metrics_count_outputs_that_were_steered(api):
    before = api.metric("outputs_total", length="128-255", detectable="true", steered="true")
    [choice] = api.chat(max_tokens=200, temperature=0).choices
    assert (choice.watermark["exact"], choice.watermark["pushed"] > 0) == (False, True)
    after = api.metric("outputs_total", length="128-255", detectable="true", steered="true")
    assert after == before + 1


def test_metrics_count_outputs_that_cannot_be_found(api):
    def counts():
        weak = api.metric("outputs_total", length="0-31", detectable="false")
        waits = api.metric("queue_seconds_count"), api.metric("output_seconds_count")
        return weak, api.metric("output_tokens_total"), *waits

    before = counts()
    api.chat(max_tokens=1, n=2)
    assert [now - then for now, then in zip(counts(), before, strict=True)] == [2, 2, 2, 2]


def test_a_tokens_text_carries_its_tag_and_detection_names_it(api):
    by_chat = text_of(api.chat(TAGGED, max_tokens=400, extra_body={"tag": 1}))
    lines = json_lines(api.post("/v1/generate", TAGGED, prompt="a", length=400, tag=1).text)
    for text in (by_chat, lines[-1]["text"]):
        found = api.post("/v1/detect", READER, text=text).json()
        assert (found["tag"], found["token_name"]) == (2, "acme")
    assert api.post("/v1/generate", prompt="a", tag=2).status_code == 403


def test_a_caller_who_may_only_generate_sees_no_scores(api):
    answer = api.chat(WRITER, max_tokens=200)
    last = json_lines(api.post("/v1/generate", WRITER, prompt="a", length=4).text)[-1]
    found = api.post("/v1/detect", WRITER, text=text_of(answer)).json()
    public = {"key_id", "marking", "strength", "detectable", "exact"}
    assert (set(answer.choices[0].watermark), set(last)) == (public, {"text", *public})
    assert found["watermarked"]
    assert not {"p_value", "log10_p", "tag", "token_name", "spans"} & {*found, *found["receipt"]}
    assert api.post("/v1/detect", WRITER, text="a", locate=True).status_code == 403
    assert api.post("/v1/detect/batch", WRITER, texts=["a"] * 31).status_code == 429
    assert (
        api.http.get("/metrics", headers={"Authorization": f"Bearer {WRITER}"}).status_code == 403
    )


@given(
    st.lists(st.sampled_from(["a", "b", " ", "\u00e9", "\u4e16", "\U0001f600"])).map("".join),
    st.lists(st.text("ab \u4e16", min_size=2, max_size=3), max_size=1),
    st.lists(st.integers(0, 40)),
    st.integers(0, 2),
)
def test_settled_text_never_splits_a_character_or_shows_a_stop(text, stops, cuts, lost):
    tokenizer = Vocabulary.of(LLADA).tokenizer
    ids = tokenizer.encode(text, add_special_tokens=False).ids
    ids = ids[: max(0, len(ids) - lost)]  # the output may end inside a character
    settled, edges = SettledText(tokenizer, (), stops), [0, *sorted(cuts), None]
    deltas = [settled.add(ids[start:end], is_last=end is None) for start, end in pairwise(edges)]
    whole = tokenizer.decode(ids)
    assert "".join(deltas) == settled.text == (whole.partition(stops[0])[0] if stops else whole)
    assert settled.stopped == any(stop in whole for stop in stops)


def test_a_stray_byte_neither_stops_a_stream_nor_repeats_its_context():
    tokenizer = Tokenizer(models.BPE({"a": 0, "<0xC3>": 1, "<0xA9>": 2}, [], byte_fallback=True))
    tokenizer.decoder = decoders.ByteFallback()
    settled = SettledText(tokenizer, context=[0, 1])
    assert settled.add([0, 1, 2, 1, 0, 0, 1], is_last=True) == "a\u00e9\ufffdaa\ufffd"
