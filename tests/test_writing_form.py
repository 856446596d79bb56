"""The page's writing form, in a real browser."""

import pytest
from browsing import everything_on, opened, sees, sign_in
from playwright.sync_api import expect
from serving import TAGGED, wait_until


@pytest.fixture
def page(browser, api):
    with opened(browser, api.url) as page:
        sign_in(page, TAGGED)
        page.get_by_label("Prompt").fill("Once")
        yield page


def test_a_second_click_replaces_the_first_run_without_an_error(page, api, monkeypatch):
    monkeypatch.setattr(api.writer, "_usual_length", 400)  # as --length sets it
    before = api.metric("lost_outputs_total", cause="abandoned")
    with api.held() as steps:
        page.get_by_role("button", name="Generate").click()
        steps.release()
        expect(page.locator("#draft")).to_contain_text("\u2591")
        assert page.inner_text("#draft").count("\u2591") < 5
        page.get_by_role("button", name="Generate").click()
        wait_until(lambda: api.metric("lost_outputs_total", cause="abandoned") == before + 1)
    page.get_by_role("button", name="Check this text").click()
    expect(page.get_by_label("Results")).to_contain_text("Contains marked text")
    expect(page.get_by_label("Results")).to_contain_text("acme")
    expect(page.locator("#writing-error")).to_be_empty()
    written = page.locator("#draft").inner_text()
    assert len(written.split()) == 400
    page.get_by_role("button", name="Sign out").click()
    assert not any(work in everything_on(page) for work in ("Once", written[:40], "acme"))


def test_a_short_text_is_called_cut_off_and_undetectable_and_can_be_copied(page, api, monkeypatch):
    monkeypatch.setattr(api.writer, "_usual_length", 2)
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.get_by_role("button", name="Generate").click()
    sees(page.locator("#writing-status"), "cut off")
    sees(page.locator("#writing-status"), "too little of the mark")
    sees(page.locator("#written"), "Copy")
    page.get_by_role("button", name="Copy").click()
    sees(page.locator("#copied"), "Copied")
    assert page.evaluate("navigator.clipboard.readText()") == page.text_content("#draft")


def test_stop_ends_the_run_and_leaves_no_blanks(page, api):
    before = api.metric("lost_outputs_total", cause="abandoned")
    with api.held() as steps:
        page.get_by_role("button", name="Generate").click()
        steps.release()
        sees(page.locator("#draft"), "\u2591")
        page.get_by_role("button", name="Stop").click()
        wait_until(lambda: api.metric("lost_outputs_total", cause="abandoned") == before + 1)
    sees(page.locator("#writing-status"), "Stopped")
    expect(page.locator("#draft")).not_to_contain_text("\u2591")
    expect(page.get_by_role("button", name="Stop")).to_be_hidden()


def test_a_refusal_is_explained_and_the_next_run_clears_it(page):
    page.get_by_label("Prompt").fill("bababa " * 5000)
    page.get_by_role("button", name="Generate").click()
    sees(page.locator("#writing-error"), "does not fit")
    page.get_by_label("Prompt").fill("Once")
    page.get_by_role("button", name="Generate").click()
    expect(page.locator("#draft")).to_be_visible()
    expect(page.locator("#writing-error")).to_be_empty()


def test_a_silent_server_ends_with_a_message(page, api):
    with api.held():
        page.get_by_role("button", name="Generate").press("Enter")
        sees(page.locator("#writing-status"), "Writing…")
        wait_until(lambda: page.clock.fast_forward(181_000) or page.inner_text("#writing-error"))
        sees(page.locator("#writing-error"), "did not answer")
