"""Tools, formats and responses, through real clients. A script plays the model."""

import asyncio
import hashlib
import json
from itertools import pairwise
from typing import get_args

import openai
import pytest
from helpers import json_lines
from hypothesis import given
from hypothesis import strategies as st
from openai.types import ReasoningEffort
from openai.types.chat import ChatCompletion
from openai.types.responses import Response
from pydantic import BaseModel
from scripted import TEMPLATES, TURN, call, scripted
from serving import ALL, WRITER, wait_until

from dlmark.models.calls import CallFormat
from dlmark.service.openai.store import Shelf, Store
from dlmark.service.refusals import Refusal
from dlmark.service.writing.answers import FormedAnswer
from dlmark.service.writing.messages import Brief, Ending, Form

QUESTION, RESULT, ANSWER = "When is high water?", "06:40 in Brest", "High water is at 06:40."
USER = [{"role": "user", "content": QUESTION}]
PARAMETERS = {
    "type": "object",
    "properties": {"port": {"type": "string"}, "day": {"type": "integer"}},
    "required": ["port"],
}
TIDE = {"name": "tide", "description": "Look up the tide.", "parameters": PARAMETERS}
TOOLS = [{"type": "function", "function": TIDE}]
NAMED = {"type": "function", "function": {"name": "tide"}}
FLAT_TOOLS = [{"type": "function", **TIDE}]
BOTH_WAYS = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


class Tide(BaseModel):
    port: str
    day: int


def tide(port: str) -> str:
    """Look up the tide."""
    return f"06:40 in {port}"


def agent(prompt):
    """It calls only a tool that it was shown, and answers only once it has its call's result."""
    if RESULT in prompt and prompt.count("Brest") == 2:
        return ANSWER
    return f"Let me see.\n{call(port='Brest')}" if "Look up the tide." in prompt else "No idea."


def format_of(schema):
    return {"type": "json_schema", "json_schema": {"name": "a", "schema": schema}}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scripted")
    with scripted(folder, "--answer-log", folder / "log") as site:
        site.log = folder / "log"
        yield site


@pytest.fixture
def site(server):
    server.use(TEMPLATES["json"])
    server.script.says(agent)
    return server


def chat(site, stream=False, **request):
    """The client's own helper joins a stream."""
    request = {"model": "tiny", "messages": USER, **request}
    if not stream:
        answer = site.client().chat.completions.create(**request)
        return ChatCompletion.model_validate(answer.to_dict()).choices[0]
    state = openai.lib.streaming.chat.ChatCompletionStreamState()
    for chunk in site.client().chat.completions.create(**request, stream=True):
        state.handle_chunk(chunk)
    return state.current_completion_snapshot.choices[0]


def calls_of(choice):
    calls = choice.message.tool_calls or []
    return [(one.function.name, json.loads(one.function.arguments)) for one in calls]


@BOTH_WAYS
@pytest.mark.parametrize("template", ["json", "unknown", "plain", "none"])
def test_a_loop_over_chats(site, template, stream):
    site.use({**TEMPLATES, "plain": site.plain_template, "none": None}[template])
    first = chat(site, stream, tools=TOOLS)
    assert (first.finish_reason, first.message.content) == ("tool_calls", "Let me see.")
    assert calls_of(first) == [("tide", {"port": "Brest"})]
    assert site.script.prompts[0].startswith("offered") == (template == "json")
    result = {"role": "tool", "tool_call_id": first.message.tool_calls[0].id, "content": RESULT}
    last = chat(site, stream, messages=[*USER, first.message.model_dump(), result], tools=TOOLS)
    assert (last.finish_reason, last.message.content, calls_of(last)) == ("stop", ANSWER, [])


@BOTH_WAYS
def test_a_loop_over_responses(site, stream):
    def respond(items):
        request = {
            "model": "tiny",
            "input": items,
            "tools": FLAT_TOOLS,
            "instructions": "Be brief.",
        }
        if not stream:
            return site.client().responses.create(**request)
        with site.client().responses.stream(**request) as events:
            return events.get_final_response()

    first = respond(QUESTION)
    Response.model_validate(first.to_dict(warnings=False))
    assert [item.type for item in first.output] == ["message", "function_call"]
    result = {"type": "function_call_output", "call_id": first.output[1].call_id, "output": RESULT}
    last = respond([*USER, *first.output, result])
    assert (last.status, last.output_text) == ("completed", ANSWER)
    assert last.usage.output_tokens == len(site.writer.model.encode(ANSWER))
    assert last.watermark["detectable"] is False
    assert "system\nBe brief." in site.script.prompts[1]
    assert f"{TURN}Let me see.<tool_call>" in site.script.prompts[1]


@BOTH_WAYS
def test_a_stored_response_is_recalled_for_its_caller_alone(site, stream):
    def respond(token=ALL, **request):
        return site.client(token).responses.create(model="tiny", tools=FLAT_TOOLS, **request)

    first = respond(input=QUESTION, instructions="Be brief.", stream=stream)
    first = list(first)[-1].response if stream else first
    result = {"type": "function_call_output", "call_id": first.output[1].call_id, "output": RESULT}
    references = [{"type": "item_reference", "id": item.id} for item in first.output]
    assert respond(input=[*USER, *references, result]).output_text == ANSWER
    second = respond(input=[result], previous_response_id=first.id)
    unstored = respond(input="Thanks.", previous_response_id=second.id, store=False)
    _, by_reference, by_id, third = site.script.prompts
    assert by_reference == by_id == third[: len(by_id)]
    for token, id_ in ((WRITER, first.id), (ALL, unstored.id)):
        with pytest.raises(openai.BadRequestError, match="does not hold"):
            respond(token, input="a", previous_response_id=id_)


def test_a_stored_response_is_fetched_and_deleted_by_its_caller_alone(site):
    own, other = site.client().responses, site.client(WRITER).responses
    made = own.create(model="tiny", input=QUESTION, tools=FLAT_TOOLS)
    for act in (other.retrieve, other.delete):
        with pytest.raises(openai.NotFoundError):
            act(made.id)
    assert Response.model_validate(own.retrieve(made.id).to_dict()).to_dict() == made.to_dict()
    own.delete(made.id)
    for act in (own.retrieve, own.delete):
        with pytest.raises(openai.NotFoundError):
            act(made.id)
    with pytest.raises(openai.BadRequestError, match="does not hold"):
        own.create(model="tiny", input=[{"type": "item_reference", "id": made.output[0].id}])


def test_a_store_without_room_keeps_nothing():
    (shelf := Shelf(Store(0), "ann")).keep({"id": "resp_a", "output": []}, [])
    with pytest.raises(Refusal):
        shelf.response("resp_a")


@BOTH_WAYS
@pytest.mark.parametrize("responses", [False, True], ids=["chats", "responses"])
def test_langchain(site, responses, stream):
    from langchain_core.tools import tool
    from langchain_openai import ChatOpenAI

    options = {"use_responses_api": responses, "streaming": stream, "max_retries": 0}
    model = ChatOpenAI(base_url=f"{site.url}/v1", api_key=ALL, model="tiny", **options)
    with_tools = model.bind_tools([function := tool(tide)])
    first = with_tools.invoke(USER)
    assert with_tools.invoke([*USER, first, *map(function.invoke, first.tool_calls)]).text == ANSWER
    site.script.says('{"port": "Brest", "day": 3}')
    assert model.with_structured_output(Tide).invoke(USER) == Tide(port="Brest", day=3)


@BOTH_WAYS
@pytest.mark.parametrize("kind", ["OpenAIChatModel", "OpenAIResponsesModel"])
def test_pydantic_ai(site, kind, stream):
    from pydantic_ai import Agent
    from pydantic_ai.models import openai as models
    from pydantic_ai.providers.openai import OpenAIProvider

    async def drain(_context, events):
        async for _ in events:
            pass

    async def run(**options):
        async with openai.AsyncOpenAI(base_url=f"{site.url}/v1", api_key=ALL) as client:
            model = getattr(models, kind)("tiny", provider=OpenAIProvider(openai_client=client))
            handler = drain if stream else None
            return (
                await Agent(model, **options).run(QUESTION, event_stream_handler=handler)
            ).output

    assert asyncio.run(run(tools=[tide])) == ANSWER
    site.script.says('", "arguments": {"port": "Brest", "day": 3}}</tool_call>')
    assert asyncio.run(run(output_type=Tide)) == Tide(port="Brest", day=3)


def test_the_events_of_a_response_fit_the_api_and_join_to_it(site):
    request = {"model": "tiny", "input": QUESTION, "tools": FLAT_TOOLS}
    events = list(site.client().responses.create(**request, stream=True))
    for event in events:
        type(event).model_validate(event.to_dict())
    assert [event.sequence_number for event in events] == list(range(len(events)))
    deltas = [event.delta for event in events if event.type == "response.output_text.delta"]
    assert ("".join(deltas), len(deltas) > 1) == (events[-1].response.output_text, True)
    done = [event.item for event in events if event.type == "response.output_item.done"]
    assert done == events[-1].response.output
    *_, last = site.client().responses.create(**request, max_output_tokens=3, stream=True)
    assert last.type == "response.incomplete"
    assert last.response.incomplete_details.reason == "max_output_tokens"


@pytest.mark.parametrize(
    ("template", "written"),
    [
        ("json", call(port="7", day=3)),
        (
            "tags",
            "<tool_call>\n<function=tide>\n<parameter=port>\n7\n</parameter>\n"
            "<parameter=day>\n3\n</parameter>\n</function>\n</tool_call>",
        ),
        ("braces", '<|tool_call>call:tide{port:<|"|>7<|"|>,day:3}<tool_call|>'),
    ],
)
def test_calls_are_read_as_the_template_writes_them(site, template, written):
    site.use(TEMPLATES[template])
    site.script.says(f"{written}\n{written}<tool_response>made up")
    choice, expected = chat(site, tools=TOOLS), ("tide", {"port": "7", "day": 3})
    assert (choice.message.content, calls_of(choice)) == (None, [expected] * 2)
    assert site.script.prompts[0].startswith("offered")
    assert calls_of(chat(site, tools=TOOLS, parallel_tool_calls=False)) == [expected]
    site.script.says(written.partition("tide")[2])
    assert calls_of(chat(site, tools=TOOLS, tool_choice="required")) == [expected]
    assert site.script.prompts[0].endswith("tide")


def test_special_tokens_are_read_only_as_delimiters(site, monkeypatch):
    own = {"open": "<|im_start|>!", "close": "!", "content": "json", "repeats": True}
    fields = {"tool_calls": {**own, "transform": {"function": "{content}"}}, "content": {}}
    fields["thinking"] = {"open": "<|im_start|>?", "close": "?"}
    template = {"start_anchor": "assistant\n", "fields": fields}
    monkeypatch.setattr(site.writer.model.tokenizer, "response_template", template, raising=False)
    site.use(TEMPLATES["json"].replace("<tool_call>", "<|im_start|>!").replace("</tool_call>", "!"))
    site.script.says('One<|beginoftext|> call.<|im_start|>!{"name": "tide"}!')
    choice = chat(site, tools=TOOLS)
    assert (choice.message.content, calls_of(choice)) == ("One call.", [("tide", {})])
    site.script.says("<|im_start|>?thought?Plain.")
    assert chat(site).message.content == "Plain."


def test_the_logs_hash_covers_the_arguments_of_calls(site):
    chat(site, tools=TOOLS)
    line, sent = json_lines(site.log.read_text())[-1], b'Let me see.\n{"port": "Brest"}'
    assert (line["outcome"], line["sha256"]) == ("tool_calls", hashlib.sha256(sent).hexdigest())


def test_a_choice_of_none_hides_the_tools(site):
    assert chat(site, tools=TOOLS, tool_choice="none").message.content == "No idea."


@given(st.lists(st.integers(0, 140)))
def test_an_answer_does_not_depend_on_how_it_arrives(server, cuts):
    written = f"<think>a</think>\n\nIs 1 < 2?\n{call(port='a')}\n{call()}\n"
    server.use(TEMPLATES["json"])
    calls = CallFormat.of(server.writer.model)
    answer = FormedAnswer(
        lambda: calls.parser("", TOOLS),
        Brief([], {}, form=Form(TOOLS)),
        "",
        server.writer._validator,
    )
    edges = [0, *sorted(cuts)]
    deltas = [answer.add(written[start:end]) for start, end in pairwise(edges)]
    last, ending = asyncio.run(answer.end(written[edges[-1] :], Ending("stop", "", 0, True, 0)))
    assert "".join(deltas) + last == ending.text == "Is 1 < 2?"
    assert [one.arguments for one in ending.calls] == ['{"port": "a"}', "{}"]


@BOTH_WAYS
@pytest.mark.parametrize(
    "written",
    ['{"port": "a"}', '```json\n{"port": "a"}\n```', '<think>\n</think>\n{"port": "a"}\n'],
)
def test_an_answer_that_fits_its_schema_is_bare_json(site, written, stream):
    site.script.says(written)
    choice = chat(site, stream, response_format=format_of(PARAMETERS))
    assert choice.message.content == '{"port": "a"}'
    assert json.dumps(PARAMETERS) in site.script.prompts[0]


def test_a_thought_that_the_template_opens_is_left_out(site):
    site.script.says("Hm.</think>{}")
    thinking = {"chat_template_kwargs": {"enable_thinking": True}}
    choice = chat(site, response_format={"type": "json_object"}, extra_body=thinking)
    assert choice.message.content == "{}"


def test_a_schema_leaves_room_for_calls(site):
    assert calls_of(chat(site, tools=TOOLS, response_format=format_of(PARAMETERS)))


@BOTH_WAYS
@pytest.mark.parametrize(
    ("written", "fields", "cause"),
    [
        ("Sure!", {"response_format": {"type": "json_object"}}, "not JSON"),
        ("[1]", {"response_format": {"type": "json_object"}}, "not of type 'object'"),
        ('{"a": NaN}', {"response_format": {"type": "json_object"}}, "not JSON"),
        ('{"port": 1}', {"response_format": format_of(PARAMETERS)}, r"\$.port"),
        (
            '"}</tool_call>',
            {"tools": TOOLS, "tool_choice": "required"},
            "lacks its argument 'port'",
        ),
        ('", "arguments": {"day": 1}}', {"tools": TOOLS, "tool_choice": NAMED}, "argument 'port'"),
        ("{}", {"response_format": format_of({"type": "thing"})}, "no JSON Schema"),
        ("{}", {"response_format": format_of({"$ref": "#"})}, "cannot be used"),
        ("{}", {"response_format": format_of({"$ref": "#/$defs/a"})}, "does not hold"),
        ("I refuse.", {"tools": TOOLS, "tool_choice": "required"}, "cannot be read"),
        ('s"}', {"tools": TOOLS, "tool_choice": "required"}, "did not make the call"),
    ],
)
def test_what_misses_its_form_never_gets_200(site, written, fields, cause, stream):
    site.script.says(written)
    with pytest.raises(openai.BadRequestError, match=cause):
        chat(site, stream, **fields)


@pytest.mark.parametrize(
    ("written", "fields"),
    [
        ("<tool_call>{oops}</tool_call>", {}),
        ("<tool_call>[]</tool_call>", {}),
        (call(port="\ud800"), {}),
        (call(port=1), {"tools": [{**FLAT_TOOLS[0], "strict": True}]}),
    ],
    ids=ascii,
)
def test_a_broken_call_is_an_error_and_is_logged(site, written, fields):
    site.script.says(written)
    request = {"model": "tiny", "input": QUESTION, "tools": FLAT_TOOLS, **fields}
    with pytest.raises(openai.BadRequestError) as refused:
        site.client().responses.create(**request)
    assert refused.value.code == "invalid_tool_call"
    events = site.client().responses.create(**request, stream=True)
    id_ = next(events).response.id
    with pytest.raises(openai.APIError, match="call"):
        list(events)
    wait_until(lambda: site.log.read_text().count(id_) == 2)
    lines = [line for line in json_lines(site.log.read_text()) if line["id"] == id_]
    assert [line["outcome"] for line in lines] == ["started", "failed"]


@BOTH_WAYS
def test_json_that_is_cut_off_is_given_as_far_as_it_got(site, stream):
    site.script.says(whole := '{"port": "Brest", "day": 3}')
    choice = chat(site, stream, response_format=format_of(PARAMETERS), max_tokens=6)
    start = site.writer.model.decode(site.writer.model.encode(whole)[:6])
    assert (choice.finish_reason, choice.message.content) == ("length", start.rstrip())
    with pytest.raises(openai.LengthFinishReasonError):  # as with OpenAI's own service
        site.client().chat.completions.parse(
            model="tiny", messages=USER, response_format=Tide, max_tokens=6
        )


@BOTH_WAYS
@pytest.mark.parametrize("choice", ["auto", "required"])
def test_a_call_that_is_cut_off_is_left_out_and_those_before_it_stay(site, stream, choice):
    first = call(port="Brest") if choice == "auto" else call(port="Brest").partition("tide")[2]
    site.script.says(first + call(port="Le Havre"))
    whole = len(site.writer.model.encode(first))
    for tokens, calls in ((whole - 16, []), (whole + 20, [("tide", {"port": "Brest"})])):
        cut = chat(site, stream, tools=TOOLS, tool_choice=choice, max_tokens=tokens)
        assert (cut.finish_reason, calls_of(cut), cut.message.content or "") == (
            "length",
            calls,
            "",
        )
        request = {"input": QUESTION, "tools": FLAT_TOOLS, "tool_choice": choice, "stream": stream}
        got = site.client().responses.create(model="tiny", max_output_tokens=tokens, **request)
        response = Response.model_validate((list(got)[-1].response if stream else got).to_dict())
        assert response.status == "incomplete"
        assert response.incomplete_details.reason == "max_output_tokens"


@pytest.mark.parametrize("arguments", ['{"port": "Bre', "[1]", "NaN", '{"a": NaN}', "[" * 100])
def test_an_earlier_call_with_malformed_arguments_is_shown_as_it_was(site, arguments):
    function = {"name": "tide", "arguments": arguments}
    earlier = {"role": "assistant", "tool_calls": [{"id": "a", "function": function}]}
    site.script.says("Sorry.")
    chat(site, messages=[*USER, earlier, {"role": "tool", "tool_call_id": "a", "content": "?"}])
    item = {"type": "function_call", "call_id": "a", **function}
    site.client().responses.create(model="tiny", input=[*USER, item])
    assert [json.dumps(arguments) in prompt for prompt in site.script.prompts] == [True, True]


@pytest.mark.parametrize("effort", get_args(get_args(ReasoningEffort)[0]))
def test_every_reasoning_effort_is_served_and_its_thought_left_out(site, effort):
    site.script.says(lambda prompt: "Hm.</think>Yes." if prompt.endswith("<think>") else "Yes.")
    response = site.client().responses.create(model="tiny", input="a", reasoning={"effort": effort})
    assert response.output_text == chat(site, reasoning_effort=effort).message.content == "Yes."
    thinks = effort not in ("none", "minimal")
    assert [prompt.endswith("<think>") for prompt in site.script.prompts] == [thinks] * 2


def test_a_schema_fetches_nothing(site):
    site.script.says("{}")
    before = site.metric("requests_total", route="/health")
    with pytest.raises(openai.BadRequestError, match="does not hold"):
        chat(site, response_format=format_of({"$ref": f"{site.url}/health"}))
    assert site.metric("requests_total", route="/health") == before


def test_a_schema_that_runs_for_ever_is_stopped(site, monkeypatch):
    site.script.says(f'"{"a" * 60}!"')
    with monkeypatch.context() as patch:
        patch.setattr(site.writer._validator._workers, "seconds", 0.3)
        with pytest.raises(openai.BadRequestError, match=r"limit of 0\.3 seconds"):
            chat(site, response_format=format_of({"pattern": "^(a+)+$"}))
    assert chat(site, response_format=format_of({"pattern": "^a+!$"})).finish_reason == "stop"


@pytest.mark.parametrize(
    ("message", "fields"),
    [
        ({}, {"continue_final_message": True, "add_generation_prompt": False}),
        ({"prefix": True}, {}),
    ],
)
def test_the_assistants_turn_is_continued(site, message, fields):
    site.script.says(' "Brest"}')
    messages = [*USER, {"role": "assistant", "content": '{"port":', **message}]
    for more in ({}, {"response_format": format_of(PARAMETERS)}):
        choice = chat(site, messages=messages, extra_body=fields, **more)
        assert choice.message.content == ' "Brest"}'
        assert site.script.prompts[-1].endswith(TURN + '{"port":')


def test_a_turn_is_not_continued_unasked(site):
    chat(site, messages=[*USER, {"role": "assistant", "content": "At"}])
    assert site.script.prompts[0].endswith(f"At<|im_end|>{TURN}")


def test_without_a_length_an_answer_runs_to_its_end(site):
    site.script.says(text := "The tide comes in. " * 20)
    assert len(site.writer.model.encode(text)) > 128
    choice = chat(site)
    assert (choice.finish_reason, choice.message.content) == ("stop", text)


def deep(levels):
    return {"items": deep(levels - 1)} if levels else {}


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"previous_response_id": "resp_1"}, "previous_response_id"),
        ({"input": [{"type": "item_reference", "id": "msg_1"}]}, "input"),
        ({"input": [{"type": "reasoning"}]}, "input"),
        ({"input": [3]}, "input.0"),
        (
            {"input": [{"role": "user", "content": [{"type": "input_image"}]}]},
            "input.0.content.0.type",
        ),
        ({"tools": [{"type": "web_search"}]}, "tools.0"),
        ({"tools": FLAT_TOOLS * 2}, "tools"),
        ({"tools": [{**FLAT_TOOLS[0], "parameters": {"a": "\ud800"}}]}, "tools.0.parameters"),
        ({"tools": [{**FLAT_TOOLS[0], "parameters": deep(400)}]}, "tools.0.parameters"),
        ({"tools": FLAT_TOOLS, "tool_choice": {"type": "function", "name": "b"}}, "tool_choice"),
        ({"reasoning": {"effort": "endless"}}, "reasoning.effort"),
        ({"background": True}, "background"),
        ({"n": 2}, "n"),
    ],
)
def test_what_a_response_cannot_honour_is_refused_by_name(site, fields, param):
    headers = {"Authorization": f"Bearer {ALL}", "Content-Type": "application/json"}
    body = json.dumps({"input": QUESTION, **fields})
    answer = site.http.post("/v1/responses", content=body, headers=headers)
    assert (answer.status_code, answer.json()["error"]["param"][: len(param)]) == (400, param)
