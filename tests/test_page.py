"""The service's page, in a real browser."""

import json
import shutil
from dataclasses import replace

import pytest
from browsing import check, choose, everything_on, opened, sees, sign_in, type_token
from helpers import LLADA, MODERNBERT, make_key, marked_text
from playwright.sync_api import expect
from serving import ALL, TOKENS, WRITER, running

from dlmark.service.quota import Quota
from dlmark.service.tokens import Role

CHECKER = "public-test-token-of-a-checker"
MARKUP = '\U0001f600 <img src=x onerror="document.title=1"><b>bold</b></textarea> '


@pytest.fixture(scope="module")
def site(key, tmp_path_factory):
    key.save(path := tmp_path_factory.mktemp("page") / "main.key")
    path.with_suffix(".key.tokens").write_text(f"{TOKENS}{CHECKER} name=school role=checker")
    with running(path, "--anonymous-rate", "1000/minute") as site:
        yield site


@pytest.fixture
def page(browser, site):
    with opened(browser, site.url) as page:
        yield page


@pytest.fixture
def essays(marked):
    return f'class,pupil,essay\n7a,Annika,"It is short.\nVery."\n7b,<b>Bob</b>,{marked}\n7c,Cyrus\n'


def checks_sent(page):
    sent = []
    page.on("request", lambda request: "/v1/detect" in request.url and sent.append(request))
    return sent


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def check_table(page, content):
    choose(page, "class 7.csv", content)


def test_by_keyboard_to_a_verified_receipt(page, site, marked, run, tmp_path):
    press(page, "Tab")
    page.keyboard.insert_text(MARKUP + marked)
    press(page, "Tab", "Enter")
    results = page.get_by_label("Results")
    sees(results.locator("h2"), "Contains marked text")
    for words in ("does not say who wrote", "in large part from this key", "without signing in"):
        expect(results).to_contain_text(words)
    expect(results).not_to_contain_text("p-value")
    saved = []
    for _ in range(2):
        with page.expect_download() as download:
            press(page, "Tab", "Enter")
        saved.append(tmp_path / download.value.suggested_filename)
        download.value.save_as(saved[-1])
    assert saved[0].name == f"{saved[1].stem}.receipt.json"
    (public := tmp_path / "public.pem").write_bytes(site.http.get("/v1/public-key").content)
    assert run("verify", *saved, "--public-key", public)[0] == 0


def test_a_dropped_file_is_checked_and_a_bad_one_explained(page, human):
    drop = """([name, text]) => {
        const dataTransfer = new DataTransfer();
        dataTransfer.items.add(new File([text], name));
        document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
    }"""
    page.evaluate(drop, ["<b>Zoë</b>.txt", human])
    expect(page.get_by_label("Results")).to_contain_text("does not mean that a person wrote it")
    expect(page.get_by_label("Results")).to_contain_text("<b>Zoë</b>.txt")
    with page.expect_download() as download:
        page.get_by_role("button", name="Download receipt").click()
    assert download.value.suggested_filename == "b-Zoë-b-txt.receipt.json"
    choose(page, "a.pdf", "broken")
    sees(page.locator("#error"), "cannot be read as pdf")
    expect(page.get_by_label("Results")).to_be_empty()


def test_a_wrong_token_is_explained_in_view_and_old_errors_clear(page):
    check(page, " ")
    sees(page.locator("#error"), "paste a text first")
    type_token(page, "x" * 40)
    sees(page.locator("#session"), "not valid")
    expect(page.locator("#error")).to_be_empty()
    expect(page.locator("#writing")).to_be_hidden()
    type_token(page, "\u201cquoted-by-a-word-processor\u201d")
    sees(page.locator("#session"), "a character that no token has")
    page.get_by_label("Paste a text").fill("Something else")
    expect(page.locator("#session")).to_be_empty()


def test_a_table_needs_no_choice_and_a_receipt_has_the_name_that_is_shown(page, essays):
    def saved(button):
        with page.expect_download() as download:
            page.locator(button).click()
        return download.value.suggested_filename, json.loads(download.value.path().read_bytes())

    results, names = page.get_by_label("Results"), page.get_by_label("Column to name in receipts")
    sent = checks_sent(page)
    check_table(page, essays)
    sees(results.locator("h2").first, "Summary of class 7.csv")
    sees(results.get_by_text("documents flagged"), "1 of 2")
    flagged, skipped = results.locator("li").all()
    expect(flagged).to_have_text("row 3, column “essay”: confirmedclass: 7b · pupil: <b>Bob</b>")
    expect(skipped).to_contain_text("row 4: it holds no prose")
    expect(results).not_to_contain_text("could not be read")
    names.press("ArrowDown")
    expect(results).to_be_empty()
    names.press("ArrowUp")
    expect(flagged).to_contain_text("row 3")
    assert len(sent) == 1
    for name in ("7b", "<b>Bob</b>"):
        names.press("ArrowDown")
        expect(results).to_be_empty()
        press(page, "Tab", "Enter")
        expect(flagged).to_contain_text(f"{name}, row 3")
        _, receipts = saved("article:first-child button")
        assert [one["id"] for one in receipts if one["watermarked"]] == [name]
    flagged.get_by_role("link").press("Enter")
    sees(page.locator("article:focus h2"), "Contains marked text")
    assert saved("article:focus button")[0] == "class-7-csv-b-Bob-b-row-3-essay.receipt.json"
    choose(page, "empty.txt", "")
    sees(page.locator("#error"), "the file is empty")
    expect(page.get_by_label("Column to check")).to_be_hidden()


def test_a_table_under_the_rate_limit(page, site, essays, monkeypatch):
    def limit(rate, spent):
        monkeypatch.setattr(site.server.service.access, "_for_anyone", quota := Quota(rate))
        quota.charge("127.0.0.1", spent)

    limit("1/minute", 0)
    check_table(page, essays)
    sees(page.locator("#error"), "2 texts can never fit; send fewer at once, or sign in")
    limit("2/day", 2)
    check_table(page, essays)
    sees(page.locator("#error"), " hours, or sign in")
    limit("2/minute", 2)
    check_table(page, essays)
    sees(page.locator("#status"), "the limit is 2 texts per minute. Trying again in")
    expect(page.locator("#error")).to_be_empty()
    limit("2/minute", 0)
    sent = checks_sent(page)
    page.clock.run_for(1000)
    assert not sent
    page.clock.fast_forward(91_000)
    expect(page.get_by_label("Results")).to_contain_text("1 of 2 documents flagged")
    limit("2/minute", 2)
    check_table(page, essays)
    sees(page.locator("#status"), "Trying again in")
    type_token(page, CHECKER)
    expect(page.get_by_label("Results")).to_contain_text("1 marked passage", timeout=20_000)


@pytest.mark.parametrize("how", ["by the button", "by a check", "while idle"])
def test_signing_out_or_a_revoked_token_leaves_no_work(page, site, essays, how):
    sign_in(page, CHECKER)
    page.get_by_label("Paste a text").press_sequentially("Dara")
    press(page, "Control+a", "Backspace")  # which Ctrl+Z would undo
    check_table(page, essays)
    expect(page.get_by_label("Results")).to_contain_text("Annika")
    access = site.server.service.access
    tokens = access.tokens
    try:
        if how == "by the button":
            page.get_by_role("button", name="Sign out").press("Enter")
            sees(page.locator("#session"), "Signed out")
        else:
            access.admit([])
            if how == "by a check":
                choose(page, "class 8.csv", essays)
            else:
                page.clock.fast_forward(16_000)
            sees(page.locator("#error"), "no longer valid")
    finally:
        access.admit(tokens)
    left = ""
    for keys in ["Control+z"] * 3 + ["Control+Shift+z"] * 3:
        page.get_by_label("Paste a text").press(keys)
        left += everything_on(page)
    work = ("Dara", "Annika", "pupil", "class 7", "school", CHECKER)
    assert [word for word in work if word in left] == []


def test_a_reload_says_that_it_signed_out_and_leaves_no_work(page):
    page.get_by_label("Paste a text").fill("Dara")
    sign_in(page, CHECKER)
    page.get_by_label("Paste a text").press("x")
    page.reload()
    sees(page.locator("#error"), "you were signed out")
    assert "Dara" not in everything_on(page)
    page.reload()
    expect(page.locator("#error")).to_be_empty()


def test_a_changed_role_reaches_an_open_page(page, site, marked):
    sign_in(page, ALL)
    check(page, marked)
    expect(page.get_by_label("Results")).to_contain_text("p-value")
    access = site.server.service.access
    tokens = access.tokens
    try:
        access.admit([replace(token, roles=frozenset([Role.CHECKER])) for token in tokens])
        page.clock.fast_forward(16_000)
        sees(page.locator("#session"), "Role: checker")
        expect(page.get_by_label("Results")).to_be_empty()
    finally:
        access.admit(tokens)
    expect(page.get_by_label("Paste a text")).to_have_value(marked)


def test_each_role_is_told_what_it_sees(page, marked, human):
    results, session = page.get_by_label("Results"), page.locator("#session")
    for token, allowed, shown in (
        (WRITER, "as app. Role: generate. You see verdicts, but no", "role does not allow it"),
        (CHECKER, "passages, but no scores, for up to 5,000 texts per hour", "1: confirmed"),
        (ALL, "verdicts, passages and scores", "Passage 1: p-value under"),
    ):
        sign_in(page, token)
        sees(session, allowed)
        check(page, f"{MARKUP * 40}{human[:2000]} {marked} {MARKUP}")
        expect(results).to_contain_text("Contains marked text, in only a part")
        expect(results).to_contain_text(shown)
        assert ("p-value" in results.inner_text()) == (token == ALL)
        if token != ALL:
            page.get_by_role("button", name="Sign out").click()
    expect(results).to_contain_text("is an estimate")
    page.get_by_role("link", name="Passage 1").click()
    expect(page.locator("mark")).to_be_focused()
    expect(page.locator("mark")).to_contain_text(marked[30:-30])
    expect(results).to_contain_text("<b>bold</b>")
    assert page.locator("img, b").count() == 0
    page.get_by_label("Paste a text").press("x")
    expect(results).to_be_empty()


def test_each_kind_of_finding_is_told_apart_on_the_page_and_in_its_receipt(
    browser, key, marked, human, tmp_path
):
    (keys := tmp_path / "keys").mkdir()
    keys.with_suffix(".tokens").write_text(f"{CHECKER} role=checker")
    (sealed := make_key("layered", MODERNBERT, 1)).save(keys / "sealed.key")
    key.with_state("compromised", since="2026-05-01").save(keys / "leaked.key")
    (lost := make_key("layered", str(shutil.copytree(LLADA, tmp_path / "gone")), 2)).save(
        keys / "lost.key"
    )
    shutil.rmtree(tmp_path / "gone")
    whole = marked_text(sealed, length=400, choices=300)
    edited = " ".join(word for place, word in enumerate(whole.split()) if place % 4)
    cases = [
        (whole, "contains marked text", "Confirmed: the wording", "confirmed"),
        (edited, "contains marked text", "Not confirmed: the text may", "not confirmed"),
        (marked, "contains the mark of a compromised key", "2026-05-01", "under a compromised key"),
        (human, "not fully checked", f"could not be tried: {lost.id}", None),
    ]
    with running(keys) as site, opened(browser, site.url) as page:
        sign_in(page, CHECKER)
        results = page.get_by_label("Results")
        for text, verdict, words, passage in cases:
            with page.expect_response("**/v1/detect") as answer:
                check(page, text)
            receipt = answer.value.json()["receipt"]
            sees(results.locator("h2"), verdict.capitalize())
            expect(results).to_contain_text(words)
            expect(results.locator("li")).to_have_text([f"Passage 1: {passage}"] * bool(passage))
            assert (receipt["verdict"], receipt["confirmed"]) == (verdict, text == whole)
            assert receipt.get("compromised_since") == ("2026-05-01" if text == marked else None)
            assert words in receipt["caveat"] if passage else "caveat" not in receipt
            assert receipt["keys_not_tried"] == [lost.id]
            assert set(receipt["keys_tried"]) == {sealed.id, key.id}
            assert (receipt["technique"] or {}).get("scheme") == (passage and "layered")


def test_a_hung_request_is_in_view_and_ends_with_a_message(page, marked):
    held = []
    page.route("**/v1/**", lambda route: held.append(route))
    check(page, marked)
    sees(page.locator("#status"), "Checking…")
    page.clock.fast_forward(71_000)
    sees(page.locator("#error"), "did not answer within 70 seconds")
    expect(page.locator("#status")).to_be_empty()
    type_token(page, ALL)
    sees(page.locator("#session"), "Signing in…")
    page.clock.fast_forward(16_000)
    sees(page.locator("#session"), "did not answer")
    for route in held:
        route.abort()


def test_an_answer_on_its_way_is_dropped_at_signing_out(page, marked):
    sign_in(page, ALL)
    held = []
    page.route("**/v1/detect", lambda route: held.append(route))
    with page.expect_request("**/v1/detect"):
        check(page, marked)
    with page.expect_event("requestfailed"):
        page.get_by_role("button", name="Sign out").click()
    expect(page.locator("#status")).to_be_empty()
    expect(page.locator("#error")).to_be_empty()
    for route in held:
        route.abort()


def test_back_and_a_reload_keep_the_text_until_it_is_cleared(page, site):
    text = page.get_by_label("Paste a text")
    text.fill(MARKUP)
    page.reload()
    expect(text).to_have_value(MARKUP)
    page.goto(f"{site.url}/health")
    page.go_back()
    expect(text).to_have_value(MARKUP)
    page.get_by_role("button", name="Clear the page").click()
    page.reload()
    expect(text).to_have_value("")
