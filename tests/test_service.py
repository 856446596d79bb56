import asyncio
import gzip
import http.client
import json
import select
import zipfile
from concurrent.futures import ThreadPoolExecutor
from io import BytesIO

import httpx
import psutil
import pytest
from helpers import marked_text
from serving import wait_until

from dlmark import detect, judge
from dlmark.bench.local_server import local_server
from dlmark.service.batcher import Batcher

PRIVATE = {"p_value", "log10_p", "tokens", "scored", "spans", "tag"}


@pytest.fixture(scope="module")
def server(key, tmp_path_factory):
    key.save(path := tmp_path_factory.mktemp("service") / "main.key")
    uploads = ("--body-megabytes", "2", "--uploads-megabytes", "3", "--upload-seconds", "3")
    with local_server(path, *uploads, "--anonymous-rate", "1000/hour") as server:
        yield server


def client(server, token=None):
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    return httpx.Client(base_url=server.url, headers=headers, timeout=120, trust_env=False)


@pytest.fixture
def anyone(server):
    with client(server) as opened:
        yield opened


@pytest.fixture
def holder(server):
    with client(server, server.token) as opened:
        yield opened


def upload(caller, name, data, **options):
    return caller.post("/v1/detect/file", params={"name": name, **options}, content=data)


def test_it_listens_on_loopback(server, anyone):
    assert server.url.startswith("http://127.0.0.1:")
    assert anyone.get("/health").json()["status"] == "ok"
    assert "/v1/detect/batch" in anyone.get("/openapi.json").json()["paths"]
    assert "//" not in anyone.get("/docs").text.replace("://127.0.0.1", "").split("<script>")[0]


def test_an_anonymous_caller_gets_no_score(anyone, marked, human):
    for text, is_marked in ((marked, True), (human, False), (human + marked + human, True)):
        answer = anyone.post("/v1/detect", json={"text": text}).json()
        assert answer["watermarked"] == answer["receipt"]["watermarked"] == is_marked
        assert not PRIVATE & {*answer, *answer["receipt"]}
    assert anyone.post("/v1/detect", json={"text": marked, "fpr": 0.5}).status_code == 422
    assert anyone.post("/v1/detect", json={"text": marked, "locate": True}).status_code == 401
    assert anyone.get("/metrics").status_code == 401
    assert anyone.post("/v1/generate", json={"prompt": "Hi"}).status_code == 401


def test_a_token_holder_gets_scores_spans_and_metrics(server, holder, key, marked, human):
    answer = holder.post("/v1/detect", json={"text": marked}).json()
    assert answer["p_value"] == judge(marked, key).p_value
    [span] = holder.post("/v1/detect", json={"text": f"{human} {marked}"}).json()["spans"]
    assert marked[100:-100] in span["text"]
    assert 'dlmark_texts_total{watermarked="true"}' in holder.get("/metrics").text
    with client(server, server.token[:-1]) as stranger:
        assert stranger.post("/v1/detect", json={"text": marked}).status_code == 401


def test_a_batch_and_a_table_are_answered_in_order(anyone, marked, human):
    results = anyone.post("/v1/detect/batch", json={"texts": [human, marked, ""]}).json()["results"]
    assert [result["verdict"] for result in results] == [
        "no watermark found",
        "contains marked text",
        "too short to judge",
    ]
    table = f"{json.dumps({'text': marked})}\nbroken\n"
    found, broken = upload(anyone, "a.jsonl", table).json()["results"]
    assert (found["watermarked"], found["receipt"]["row"]) == (True, 1)
    assert "not valid JSON" in broken["error"]


def test_a_receipt_verifies_for_its_content_and_key_alone(anyone, run, marked, key, tmp_path):
    content, receipt, public = (tmp_path / name for name in ("a.txt", "a.json", "public.pem"))
    content.write_bytes(marked.encode("utf-16"))
    [answer] = upload(anyone, "a.txt", content.read_bytes()).json()["results"]
    public.write_bytes(anyone.get("/v1/public-key").content)

    def verify(fields):
        receipt.write_text(json.dumps(fields, indent=3, sort_keys=True))
        status, out, err = run("verify", receipt, content, "--public-key", public)
        return status, out + err

    signed = answer["receipt"]
    assert (signed["key_id"], signed["fpr"]) == (key.id, 1e-3)
    status, said = verify(signed)
    assert status == 0
    assert all(words in said for words in ("contains marked text", "without access"))
    assert verify(answer)[0] == 0
    for name in set(signed) - {"format", "version"}:
        status, said = verify(signed | {name: "changed"})
        assert (status, "the receipt was changed" in said) == (1, True)
    content.write_bytes(content.read_bytes() + b"!")
    assert "is for other content" in verify(signed)[1]


def test_an_oversized_body_is_refused_before_it_is_sent(server, anyone):
    connection = http.client.HTTPConnection(server.url.removeprefix("http://"), timeout=30)
    connection.request("POST", "/v1/detect", headers={"Content-Length": str(3 * 2**20)})
    assert connection.getresponse().status == 413
    connection.close()
    assert upload(anyone, "a.txt", iter([b"a" * 2**20] * 3)).status_code == 413  # chunked


def exploding_docx():
    with zipfile.ZipFile(buffer := BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("[Content_Types].xml", "")
        archive.writestr("word/document.xml", bytes(65 * 2**20))
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("name", "make", "status", "cause"),
    [
        ("a.pdf", lambda: b"not a PDF", 422, "cannot be read as pdf"),
        ("a.txt", lambda: b"", 422, "the file is empty"),
        ("a.jsonl", lambda: b'{"\\ud800": 1}', 422, "it holds no prose"),
        (
            "a.txt",
            lambda: b"# ours\n" + b"Ab3" * 9 + b" name=ann",
            422,
            "bearer tokens, which is secret",
        ),
        ("a.docx", exploding_docx, 422, "unpacks to more than"),
        ("a.txt.gz", lambda: gzip.compress(bytes(70 * 2**20)), 422, "larger than the limit"),
        ("a.jsonl", lambda: b'{"text": "a"}\n' * 1001, 413, "more than 1,000 texts"),
    ],
)
def test_a_bad_upload_gets_a_clear_refusal(anyone, name, make, status, cause):
    response = upload(anyone, name, make())
    assert response.status_code == status
    assert cause in response.json()["detail"]
    assert "--" not in response.text


def test_submitted_text_is_not_echoed_logged_or_stored(server, anyone, key):
    secret = "a private remark"
    responses = [
        anyone.post("/v1/detect", json={"text": secret}),
        anyone.post("/v1/detect", json={"text": [secret]}),
        anyone.post("/v1/detect", json={"texts": secret}),
        anyone.post("/v1/detect", content=secret),
        anyone.post("/v1/detect/file?name=a.txt", files={"file": secret.encode()}),
        upload(anyone, "a.pdf", secret),
    ]
    assert [response.status_code for response in responses] == [200, 422, 422, 415, 415, 422]
    log = server.log.read_text()
    assert secret not in "".join(response.text for response in responses) + log
    assert server.token not in log
    assert key.secret.hex() not in log
    assert {path.suffix for path in server.log.parent.iterdir()} == {
        ".key",
        ".log",
        ".tokens",
        ".signing",
    }


def test_requests_that_arrive_together_get_their_own_answers(holder, key, marked, human):
    batches = [[marked[: 200 + 9 * n], human[: 200 + 9 * n]][: 1 + n % 2] for n in range(48)]

    def p_values(texts):
        results = holder.post("/v1/detect/batch", json={"texts": texts}).json()["results"]
        return [result["p_value"] for result in results]

    with ThreadPoolExecutor(16) as pool:
        answers = list(pool.map(p_values, batches))
    assert answers == [[found.p_value for found in judge(texts, key)] for texts in batches]


def test_a_batch_outlives_a_failure_and_a_caller_who_left():
    def judge(documents):
        return [1 / number for number in documents]

    async def scenario(batcher):
        failed = await asyncio.gather(*map(batcher.judge, ([1], [0])), return_exceptions=True)
        assert [type(error) for error in failed] == [ZeroDivisionError] * 2
        left, stayed = (asyncio.create_task(batcher.judge(own)) for own in ([1, 2], [4]))
        await asyncio.sleep(0)
        left.cancel()
        assert await stayed == [0.25]

    with ThreadPoolExecutor(1) as executor:
        asyncio.run(asyncio.wait_for(scenario(Batcher(judge, executor)), 30))


def test_small_requests_are_answered_while_a_large_one_runs(holder, anyone, human):
    with ThreadPoolExecutor(1) as pool:
        large, answered = pool.submit(upload, holder, "a.txt", human * 60), 0
        while not large.done():
            answered += holder.post("/v1/detect", json={"text": human[:900]}).is_success
    assert large.result().is_success
    assert answered > 5


def test_limits_count_texts_and_cap_a_jobs_time(key, human, tmp_path):
    key.save(path := tmp_path / "main.key")
    limits = ("--anonymous-rate", "5/day", "--token-rate", "8/day", "--job-seconds", "0.05")
    with local_server(path, *limits) as server:
        for token, allowed in ((None, 5), (server.token, 8)):
            with client(server, token) as caller:
                slow = caller.post("/v1/detect", json={"text": human * 300})
                assert (slow.status_code, "0.05 seconds" in slow.text) == (413, True)
                batch = {"texts": ["a"] * (allowed - 1)}
                assert caller.post("/v1/detect/batch", json=batch).is_success
                refused = caller.post(
                    "/v1/detect", json={"text": "a"}, headers={"X-Forwarded-For": "192.0.2.1"}
                )
                assert refused.status_code == 429
                assert int(refused.headers["Retry-After"]) > 0


def test_everyone_gets_the_same_verdict(anyone, holder, run, key, key_file, human, tmp_path):
    prose = " ".join(human.split())
    words = marked_text(key, length=40, choices=300).split()
    texts = (f"{prose[500:1400]} {' '.join(words[:n])} {prose[1400:2300]}" for n in range(40))
    text = next(text for text in texts if judge(text, key).watermarked)
    assert len(text) < 2000
    assert not detect(text, key).watermarked
    (path := tmp_path / "a.txt").write_text(text)
    answers = [
        anyone.post("/v1/detect", json={"text": text}).json()["receipt"],
        upload(anyone, "a.txt", text).json()["results"][0],
        holder.post("/v1/detect", json={"text": text}).json(),
        holder.post("/v1/detect", json={"text": text, "locate": True}).json(),
        *(
            json.loads(run("detect", path, "--key", key_file, "--json", *more)[1])
            for more in ([], ["--locate"])
        ),
    ]
    assert {(answer["watermarked"], answer["partial"]) for answer in answers} == {(True, True)}
    assert len({answer["p_value"] for answer in answers[2:]}) == 1


def test_a_receipt_names_its_row_and_what_was_not_read(anyone, run, marked, tmp_path):
    table = f'pupil,essay\nann,"one\ntwo"\nbob,{marked}\n'
    with zipfile.ZipFile(path := tmp_path / "a.zip", "w") as archive:
        archive.writestr("a.csv", table)
        archive.writestr("b.html", "<p>Look: <img>")
    answer = upload(anyone, "a.zip", path.read_bytes(), field="essay", id_field="pupil").json()
    assert (answer["columns"], answer["summary"]["flagged"]) == (["pupil", "essay"], 1)
    (receipts := tmp_path / "receipts.json").write_text(json.dumps(answer))
    (public := tmp_path / "public.pem").write_bytes(anyone.get("/v1/public-key").content)
    status, out, _ = run("verify", receipts, path, "--public-key", public)
    assert (status, out.count("Valid receipt")) == (0, 3)
    assert "part a.csv, row 3, id bob, field essay: contains marked text" in out
    assert "part b.html: not fully checked" in out
    assert "Not read: the body (hardly any text" in out
    assert "1 picture." in out
    answer["results"][2]["receipt"].pop("unread")
    receipts.write_text(json.dumps(answer))
    assert run("verify", receipts, path, "--public-key", public)[:2] == (1, "")


@pytest.mark.parametrize("own", ['"\\ud800"', "9007199254740993", "1.5"])
def test_any_id_can_be_signed(anyone, own):
    [result] = upload(anyone, "a.jsonl", f'{{"id": {own}, "text": "a"}}').json()["results"]
    assert result["receipt"]["id"] == own.strip('"')


def test_files_are_checked_again_after_an_idle_worker_is_killed(server, anyone):
    assert upload(anyone, "a.txt", "Some words.").is_success
    [own] = [
        child
        for child in psutil.Process().children()
        if str(server.log.parent) in str(child.cmdline())
    ]
    workers = [child for child in own.children() if "core.processes" in str(child.cmdline())]
    workers[0].kill()
    wait_until(lambda: (workers[0].status(), workers[0].num_threads()) == (psutil.STATUS_ZOMBIE, 1))
    assert upload(anyone, "a.txt", "Some words.").is_success


def test_stalled_uploads_are_capped_and_ended(server, anyone):
    connections = [
        http.client.HTTPConnection(server.url.removeprefix("http://"), timeout=30) for _ in range(2)
    ]
    for connection in connections:
        connection.request("POST", "/v1/detect/file?name=a", headers={"Content-Length": str(2**21)})
        connection.send(bytes(3 * 2**19 + 1))  # together, two bytes more than the cap
    select.select([connection.sock for connection in connections], [], [], 30)
    assert anyone.post("/v1/detect", json={"text": "Still served."}).is_success
    assert sorted(connection.getresponse().status for connection in connections) == [408, 503]
    assert upload(anyone, "a.pdf", bytes(2**21)).status_code == 422  # the room is free again
