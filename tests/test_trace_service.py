"""Tracing in the service and its page, from the answers that it logged itself."""

import pytest
from answer_logs import prose, write
from browsing import everything_on, opened, sign_in
from playwright.sync_api import expect
from serving import ALL, TAGGED, TOKENS, running

from dlmark.trace.secrets import Secret

TRACER, UNMARKED = "public-test-token-of-legal", "public-test-token-of-a-trial"
MARKUP = '\U0001f600 <img src=x onerror="document.title=1"> It was <b>not</b> said so.'


@pytest.fixture(scope="module")
def site(word_model, word_key, tmp_path_factory):
    word_key.save(path := tmp_path_factory.mktemp("tracing") / "main.key")
    more = f"{TRACER} name=legal role=trace\n{UNMARKED} name=trial role=generate,unmarked\n"
    path.with_suffix(".key.tokens").write_text(TOKENS + more)
    log = path.with_name("answers.jsonl")
    with running(path, "--model", word_model, "--ban-end", "--answer-log", log) as site:
        site.log = log
        yield site


def upload(site, content, token=TRACER):
    headers = {"Authorization": f"Bearer {token}"}
    return site.http.post("/v1/trace/file?name=a.csv", content=content, headers=headers)


def test_marked_and_unmarked_answers_are_traced_to_their_callers(site, word_key):
    marked = site.chat(TAGGED, max_tokens=48, user="ann@example.org")
    plain = site.post(
        "/v1/responses",
        UNMARKED,
        input="ba",
        max_output_tokens=48,
        watermarking=False,
        safety_identifier="bob",
    ).json()
    texts = marked.choices[0].message.content, plain["output"][0]["content"][0]["text"]
    found = site.post("/v1/trace", TRACER, text=" ".join(texts[0].split()[4:44])).json()
    [answer], user = found["answers"], Secret.of(word_key).user
    assert (found["verbatim"], answer["id"], answer["caller"]) == (True, marked.id, "acme")
    assert (answer["user"], answer["tag"]) == (user("ann@example.org"), 2)
    rows = upload(site, f"id,text\n1,{texts[1]}\n2,{prose(5)}\n").json()["results"]
    named = [[(one["id"], one["user"]) for one in row["answers"]] for row in rows]
    assert named == [[(plain["id"], user("bob"))], []]
    assert not any(part in site.log.read_text() for part in ("ann@", texts[0][:12]))
    assert site.log.with_name("main.key.trace").exists()


def test_the_log_knows_what_stood_in_the_prompt(site):
    """This model copies nothing, so the prompt is what an answer will be fingerprinted against."""
    records, entries = site.writer._records, []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(records.log, "record", lambda entry, *_: entries.append(entry))
        site.chat(
            messages=[
                {"role": "system", "content": "bababo"},
                {"role": "user", "content": "bababi"},
            ]
        )
    assert all(word in entries[0].prompt() for word in ("bababo", "bababi"))


def test_only_its_role_may_trace(site):
    schemas = site.http.get("/openapi.json").json()["components"]["schemas"]
    assert site.post("/v1/trace", TRACER, **schemas["TraceRequest"]["examples"][0]).is_success
    for token, status in ((ALL, 403), (TAGGED, 403), ("no-such-token", 401)):
        assert site.post("/v1/trace", token, text="a").status_code == status
        assert upload(site, "text\na\n", token).status_code == status
    assert site.http.post("/v1/trace", json={"text": "a"}).status_code == 401
    assert "role trace" in site.post("/v1/trace", ALL, text="a").json()["detail"]
    assert site.post("/v1/trace", TRACER, text="a" * 1_000_001).status_code == 422
    assert upload(site, "text\n" + "a long row of words\n" * 10 + "b " * 500_001).status_code == 413


def test_a_server_that_only_detects_traces_the_logs_of_others(word_key, tmp_path):
    word_key.save(path := tmp_path / "main.key")
    path.with_suffix(".key.tokens").write_text(f"{TRACER} role=trace")
    (logs := tmp_path / "logs" / "replica-1").mkdir(parents=True)
    write(logs / "answers.jsonl", {"a": prose(1)}, key=word_key)
    with running(path, "--trace-log", logs.parent) as site:
        site.server.service.tracer._seconds = 0
        late = site.post("/v1/trace", TRACER, text=prose(1))
        assert (late.status_code, late.headers["Retry-After"]) == (503, "30")
        site.server.service.tracer._seconds = 60
        assert site.post("/v1/trace", TRACER, text=prose(1)).json()["answers"][0]["id"] == "a"
        site.server.service.tracer.close()
        site.server.service.tracer = None
        assert "--trace-log" in site.post("/v1/trace", TRACER, text="a").json()["detail"]


def test_the_page_shows_sources_and_changes_to_that_role_alone(browser, site, word_key):
    first, second = prose(1, 3), prose(1, 6).removeprefix(prose(1, 3))
    write(site.log, {"chat-7": first + second}, caller="<i>acme</i>", key=word_key)
    with opened(browser, site.url) as page:
        sign_in(page, ALL)
        expect(page.get_by_label("Text to trace")).to_be_hidden()
        page.get_by_text("Sign out").click()
        sign_in(page, TRACER)
        page.get_by_label("Text to trace").fill(f"{first} {MARKUP}{second}")
        page.get_by_role("button", name="Trace text").click()
        sources = page.get_by_label("Sources")
        expect(sources.locator("h3")).to_have_text("Traced, not verbatim")
        expect(sources).to_contain_text("From answer chat-7")
        expect(sources).to_contain_text("caller <i>acme</i>")
        expect(sources.locator("mark")).to_have_text(MARKUP)
        assert not sources.locator("img, b, i").count()

        file = {"name": "a.txt", "mimeType": "", "buffer": first.encode()}
        page.get_by_label("Or trace a file").set_input_files(file)
        expect(sources.locator("h3")).to_have_text("Traced, verbatim")
        page.get_by_text("Sign out").click()
        assert not any(part in everything_on(page) for part in ("chat-7", first[:20]))
