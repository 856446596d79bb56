"""Every model can be served, and every answer is accounted for."""

import hashlib
import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from helpers import REFERENCE, json_lines, make_key
from serving import ALL, TAGGED, WRITER, running
from tiny_models import MASKED, causal_lm, save_masked_lm
from transformers import AutoTokenizer

from dlmark.decoding.serving import Treatment
from dlmark.errors import InputError
from dlmark.generation.answer_log import AnswerLog, Entry

CHECKPOINTS = sorted(path.parent.name for path in REFERENCE.glob("*/config.json"))
FAMILIES = {"dllm-qwen3-tiny": ["mdlm", "bd3lm"]}  # where the files do not say
SERVED = [
    (name, family)
    for name in (*CHECKPOINTS, "masked", "causal")
    for family in FAMILIES.get(name, [None])
]
ENTRY = Entry("a", 0, None, Treatment(make_key(), None))


def sha256(text):
    return hashlib.sha256(text.encode()).hexdigest()


@pytest.mark.parametrize(("name", "family"), SERVED)
def test_what_loads_can_be_served(name, family, tmp_path):
    folder = REFERENCE / name
    if name not in CHECKPOINTS:
        folder = save_masked_lm(tmp_path / "masked", *MASKED["BERT, WordPiece"])
    if name == "causal":
        tokenizer, folder = AutoTokenizer.from_pretrained(folder), tmp_path / name
        for part in (tokenizer, causal_lm(tokenizer)):
            part.save_pretrained(folder)
    make_key("layered", str(folder)).save(path := tmp_path / "main.key")
    path.with_suffix(".key.tokens").write_text(ALL)
    flags = ["--family", family] if family else []
    with running(path, "--model", folder, "--most-tokens", 5, *flags) as site:
        endless = {"extra_body": {"ban_end": True}}
        answers = [site.chat(max_tokens=tokens, **endless) for tokens in (1, None, 6)]
        assert [answer.usage.completion_tokens for answer in answers] == [1, 5, 5]
        response = site.post("/v1/responses", input="a", ban_end=True).json()
        assert response["usage"]["output_tokens"] == 5
        assert "text" in json_lines(site.post("/v1/generate", prompt="a", length=3).text)[-1]
        assert site.http.get("/health").json()["status"] == "ok"


def test_an_answer_says_whether_the_service_would_find_it(api, word_key):
    seen = set()
    for tokens in (1, 16, 32, 48, 64, 200):
        [choice] = api.chat(WRITER, max_tokens=tokens).choices
        found = api.post("/v1/detect", text=choice.message.content).json()["watermarked"]
        assert (choice.watermark["detectable"], choice.watermark["key_id"]) == (found, word_key.id)
        seen.add(found)
    assert seen == {False, True}


def test_each_answer_has_a_line_without_its_text(api, word_key, logged):
    answer = api.chat(TAGGED, max_tokens=200, n=2)
    lines = sorted(logged(2), key=lambda line: line["index"])
    for line, choice in zip(lines, answer.choices, strict=True):
        assert line.pop("time").endswith("Z")
        assert line.pop("fingerprint")
        assert line == {
            "user": None,
            "id": answer.id,
            "index": choice.index,
            "caller": "acme",
            "key_id": word_key.id,
            "marking": "steer",
            "strength": 1,
            "tag": 2,
            "tokens": 200,
            "detectable": True,
            "outcome": "length",
            "sha256": sha256(choice.message.content),
        }
    text = json_lines(api.post("/v1/generate", prompt="a", length=1).text)[-1]["text"]
    *_, last = lines = logged(4)
    assert (len(lines), last["caller"], last["sha256"]) == (4, sha256(ALL)[:12], sha256(text))


def test_a_stream_is_logged_before_its_first_text_and_then_as_far_as_it_was_sent(api, logged):
    with api.held() as steps:
        with api.chat(max_tokens=500, stream=True, extra_body={"block_length": 1}) as chunks:
            steps.release(3)
            text = "".join(next(chunks).choices[0].delta.content for _ in range(3))
            [first] = json_lines(api.writer._records.log._path.read_text())  # as a kill leaves it
        _, line = logged(2)
    assert (first["id"], first["outcome"], first["sha256"]) == (line["id"], "started", None)
    assert (line["outcome"], line["tokens"], line["sha256"]) == ("abandoned", 3, sha256(text))


def test_the_log_can_be_moved_away_and_a_lost_line_is_reported(tmp_path, caplog):
    log = AnswerLog(path := tmp_path / "log")
    path.rename(tmp_path / "old")
    log.record(ENTRY, "a secret", 1, False, "stop")
    assert json.loads(path.read_text())["sha256"] == sha256("a secret")
    assert path.stat().st_mode & 0o777 == 0o600
    path.unlink()
    path.mkdir()
    log.record(ENTRY, "a secret", 1, False, "stop")
    assert sha256("a secret") in caplog.text
    with pytest.raises(InputError, match="cannot write the answer log"):
        AnswerLog(path)


def test_a_torn_line_spoils_no_other(tmp_path):
    log, torn = AnswerLog(path := tmp_path / "log"), '{"time": "20'
    for writer in (lambda: log, lambda: AnswerLog(path)):  # a neighbour was killed, or this one
        with path.open("a") as file:
            file.write(torn)
        with ThreadPoolExecutor(4) as pool:
            for number in range(50):
                pool.submit(writer().record, ENTRY, str(number), 1, False, "stop")
    lines = path.read_text().splitlines()
    assert lines.pop(51) == lines.pop(0) == torn
    hashes = [json.loads(line)["sha256"] for line in lines]
    assert sorted(hashes) == sorted(2 * [sha256(str(number)) for number in range(50)])
