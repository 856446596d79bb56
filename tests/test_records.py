"""All prose in a record is judged, except what a user, the system or a tool put in."""

import json

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
from helpers import PROSE, SMOLLM, json_lines
from hypothesis import given
from hypothesis import strategies as st
from test_documents import CASES, RUSSIAN, as_xlsx, read, saved
from test_headers import as_csv

from dlmark import Key
from dlmark.documents.base import Skipped

MARKED = (CASES / "layered" / "marked.txt").read_text()
ASKED, THOUGHT, SAID = "the words of a user", "a thought", 'an "answer"'
PLAIN = [
    {"role": "user", "content": ASKED},
    {"role": "assistant", "reasoning": THOUGHT, "content": SAID, "tool_calls": None},
]


def nodes(*messages):
    return {"mapping": {str(n): {"message": one} for n, one in enumerate((None, *messages))}}


def by(role, **content):
    return {"author": {"role": role}, "content": content, "metadata": {"quote": {"text": ASKED}}}


def made(name, **arguments):
    return {"lc": 1, "type": "constructor", "id": ["langchain", name], "kwargs": arguments}


REASONED = {"additional_kwargs": {"reasoning_content": THOUGHT}, "content": SAID}
EXPORTS = {
    "ChatGPT": nodes(
        by("user", content_type="text", parts=[ASKED]),
        by("assistant", content_type="thoughts", thoughts=[{"content": THOUGHT}]),
        by("tool", content_type="text", parts=[ASKED]),
        by("assistant", content_type="text", parts=[SAID]),
    ),
    "Claude": {
        "chat_messages": [
            {"sender": "human", "text": ASKED},
            {
                "sender": "assistant",
                "content": [
                    {"type": "thinking", "thinking": THOUGHT},
                    {"type": "tool_use", "input": {"essay": SAID}},
                    {"type": "tool_result", "content": [{"type": "text", "text": ASKED}]},
                ],
                "text": SAID,
            },
        ]
    },
    "DeepSeek": nodes(
        {"fragments": [{"type": "REQUEST", "content": ASKED}]},
        {
            "fragments": [
                {"type": "THINK", "content": THOUGHT},
                {"type": "RESPONSE", "content": SAID},
            ]
        },
    ),
    "Gemini": {"title": ASKED * 20, "safeHtmlItem": [{"html": THOUGHT}, {"html": SAID}]},
    "AI Studio": {
        "chunkedPrompt": {
            "chunks": [
                {"role": "user", "text": ASKED},
                {"role": "model", "text": THOUGHT, "isThought": True, "thoughtSignatures": ["x"]},
                {"role": "model", "text": SAID},
            ]
        }
    },
    "Grok": {
        "conversations": [
            {
                "responses": [
                    {"response": {"sender": "human", "message": ASKED}},
                    {
                        "response": {
                            "sender": "ASSISTANT",
                            "thinking_trace": THOUGHT,
                            "message": SAID,
                        }
                    },
                ]
            }
        ]
    },
    "OpenAI's calls": [
        PLAIN[0],
        {"type": "reasoning", "summary": [{"type": "summary_text", "text": THOUGHT}]},
        {
            "role": "assistant",
            "tool_calls": [
                {"type": "function", "function": {"arguments": json.dumps({"a": SAID})}}
            ],
        },
    ],
    "LangChain's dicts": {
        "history": [{"type": "human", "data": {"content": ASKED}}, {"type": "ai", "data": REASONED}]
    },
    "LangChain's classes": [made("HumanMessage", content=ASKED), made("AIMessage", **REASONED)],
    "pairs": {"messages": [["human", ASKED], ["ai", THOUGHT], ["ai", SAID]]},
}


@pytest.mark.parametrize("kind", EXPORTS)
def test_an_export_needs_no_option(kind):
    [found] = read(json.dumps([EXPORTS[kind]]).encode(), "a.json")
    assert (found.text, found.unread) == (f"{THOUGHT}\n\n{SAID}", ())


@pytest.mark.parametrize(
    "cell",
    [
        json.dumps(PLAIN),
        str(PLAIN),
        str(np.array(PLAIN)),
        f"[HumanMessage(content={ASKED!r}), AIMessage(reasoning={THOUGHT!r}, content={SAID!r})]",
    ],
    ids=["JSON", "Python", "NumPy", "LangChain"],
)
def test_a_chat_in_a_cell_under_any_heading(cell):
    for heading, field in (("messages", None), ("log", "text"), ("log", "log"), ("text", None)):
        [found] = read(as_csv([["", heading], [0, cell]]), "a.csv", field)
        assert (found.text, found.field) == (f"{THOUGHT}\n\n{SAID}", heading)
    [damaged] = read(as_csv([["messages"], [cell[:-9]]]), "a.csv")
    assert "cut off" in damaged.gaps[0]


def test_a_chat_in_parquet_under_any_heading():
    table = pyarrow.Table.from_pylist([{"log": PLAIN}])
    [found] = read(saved(lambda file: pyarrow.parquet.write_table(table, file)), "a.parquet")
    assert sorted(found.text.split("\n\n")) == [THOUGHT, SAID]


def test_a_row_for_each_turn():
    rows = [["Author", "Message"], ["Human", ASKED], ["AI", SAID]]
    turns = [
        {"type": "human", "data": {"content": ASKED}},
        {"type": "ai", "data": {"content": SAID}},
    ]
    for file in ((as_xlsx(rows), "a.xlsx"), (json.dumps(turns).encode(), "a.json")):
        users, assistants = read(*file)
        assert (type(users), assistants.text) == (Skipped, SAID)
    [asked_for] = read(json.dumps({"role": "user", "text": ASKED}).encode(), "a.json", "text")
    assert asked_for.text == ASKED


def test_other_records_are_not_taken_for_chats():
    post = {"body": PROSE, "tags": ["ai", "ml"], "comments": [{"author": "bot", "text": "Hi"}]}
    labelled, quoting = {"author": "human", "text": ASKED}, {"text": json.dumps(PLAIN[:1])}
    first, second, third = read(json.dumps([post, labelled, quoting]).encode(), "a.json")
    assert (first.text, first.field) == (PROSE, "body")
    assert (second.text, third.text) == (ASKED, quoting["text"])


NAMES = st.sampled_from(["a", "draft", "result", "payload", "data", "output", "metadata", "x.y"])


@given(
    st.recursive(
        st.just(MARKED),
        lambda inner: st.one_of(
            st.builds(lambda name, one: {name: one, "n": 1}, NAMES, inner),
            st.builds(lambda name, one: {"role": "Helper 2", name: one}, NAMES, inner),
            st.builds(lambda one: [{"role": "user", "content": RUSSIAN}, one], inner),
            st.builds(lambda one: {"prompt": RUSSIAN, "log": json.dumps({"b": one})}, inner),
        ),
        max_leaves=5,
    )
)
def test_prose_is_found_in_any_structure_and_an_input_is_not(value):
    assert [one.text for one in read(json.dumps({"a": value}).encode(), "a.json")] == [MARKED]


def test_an_input_is_known_only_beside_an_answer():
    rows = [{"input": MARKED}, {"input": MARKED, "output": "Yes"}]
    rows.append({"role": "user", "content": RUSSIAN, "response": MARKED})
    found = read(json.dumps(rows).encode(), "a.json")
    assert [(one.text, one.left_out) for one in found] == [
        (MARKED, ()),
        ("Yes", ("input",)),
        (MARKED, ("content",)),
    ]


def test_a_long_string_without_words_is_not_passed_over():
    run_together = "".join(MARKED.split())
    [found] = read(json.dumps({"id": "a", "essay": run_together}).encode(), "a.json")
    assert found.text == run_together


def chunk(piece, index=0):
    return {"id": "a", "choices": [{"index": index, "delta": {"content": piece}}]}


PIECES = [RUSSIAN[start : start + 7] for start in range(0, len(RUSSIAN), 7)]
STREAMS = {
    "chat": [chunk(piece) for piece in PIECES],
    "two answers in turns": [chunk(piece, index) for piece in PIECES for index in (0, 1)],
    "completions": [{"id": "a", "choices": [{"text": piece}]} for piece in PIECES],
    "responses": [{"type": "response.output_text.delta", "delta": piece} for piece in PIECES],
    "drafts": [{"draft": "\u2591 a b c d"}, {"draft": RUSSIAN}, {"text": RUSSIAN}],
    "Ollama": [{"model": "m", "response": piece, "done": False} for piece in PIECES],
}


@pytest.mark.parametrize("kind", STREAMS)
def test_a_saved_stream_is_one_answer(kind):
    lines = list(map(json.dumps, STREAMS[kind]))
    events = "".join(f"event: a\r\ndata: {line}\r\n\r\n" for line in lines) + "data: [DONE]\r\n"
    files = {
        "a.txt": events.encode("utf-16"),
        "a.json": events.encode("utf-8-sig"),
        "a.jsonl": "\n".join(lines).encode(),
        "list.json": json.dumps(STREAMS[kind], indent=1).encode(),
        "inner.json": json.dumps({"events": STREAMS[kind]}).encode(),
    }
    for name, data in files.items():
        assert [one.text for one in read(data, name)] == [RUSSIAN], name


def test_an_answer_is_read_as_a_record_under_any_suffix():
    answer = json.dumps({"choices": [{"text": RUSSIAN}]}, indent=1)
    assert [one.text for one in read(answer.encode(), "answer.txt")] == [RUSSIAN]


@pytest.mark.parametrize(
    ("name", "field", "whereabouts"),
    [
        ("librechat-two-models.json", "messages", {"places": ["messages.3.text"]}),
        ("request-log.jsonl", "completion", {"id": "r1"}),
        ("gemini-cli.json", "messages", {"places": ["messages.1.content"]}),
        ("api-response.json", "output", {"places": ["output.0.content.0.text"]}),
        ("turn-rows.jsonl", None, None),
        ("two-cell-title.csv", "Essay", {"cells": {"Name": "Pupil B"}, "row": 4}),
        ("no-header.csv", "column B", {"cells": {"column A": "Student A"}, "row": 1}),
        ("two-answers.csv", "Question 2", {"cells": {"Name": "Pupil B"}, "row": 3}),
        ("two-columns.pdf", None, {}),
    ],
)
def test_a_sample_is_found_where_it_stands(name, field, whereabouts, run, tmp_path):
    Key.create("layered", SMOLLM, secret=bytes(range(32))).save(key := tmp_path / "a.key")
    status, out, err = run("detect", CASES / "layered" / name, "--key", key, "--json")
    flagged = [one for one in json_lines(out) if one["watermarked"]]
    assert (status, "cannot read" in err, len(flagged)) == (0, False, whereabouts is not None)
    for one in flagged:
        assert (one.get("field"), one["confirmed"]) == (field, True)
        assert whereabouts.items() <= one.items()
