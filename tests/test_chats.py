"""All that the assistant wrote is judged, and nothing that the user wrote."""

import json

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
from helpers import PROSE
from test_documents import as_xlsx, read, saved
from test_headers import as_csv

from dlmark.documents import Document

ASKED, THOUGHT, SAID = "the user's words", "a thought", 'an "answer"'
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
    for heading, field in (("messages", "text"), ("log", "text"), ("log", "log"), ("text", "text")):
        [found] = read(as_csv([["", heading], [0, cell]]), "a.csv", field)
        assert (found.text, found.field) == (f"{THOUGHT}\n\n{SAID}", heading)
    [problem] = read(as_csv([["messages"], [cell[:-9]]]), "a.csv")
    assert "cut off" in problem.reason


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
        assert (users.text, len(users.unread), assistants.text) == ("", 1, SAID)


def test_other_records_are_not_taken_for_chats():
    post = {"body": PROSE, "tags": ["ai", "ml"], "comments": [{"author": "bot", "text": "Hi"}]}
    labelled, quoting = {"author": "human", "text": ASKED}, {"text": json.dumps(PLAIN[:1])}
    first, second, third = read(json.dumps([post, labelled, quoting]).encode(), "a.json")
    assert not isinstance(first, Document)
    assert (second.text, third.text) == (ASKED, quoting["text"])


def test_prose_under_an_unknown_name_in_a_turn_is_named():
    turn = {"role": "assistant", "content": SAID, "draft": PROSE}
    [found] = read(json.dumps({"messages": [turn]}).encode(), "a.json")
    assert (found.text, "'draft'" in found.gaps[0]) == (SAID, True)
