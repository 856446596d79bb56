"""The service's page, in a real browser."""

import shutil

import httpx
import pytest
from helpers import make_key, marked_text
from playwright.sync_api import expect, sync_playwright
from tiny_models import MASKED, save_masked_lm

from dlmark.bench.local_server import local_server

MARKUP = '\U0001f600 <img src=x onerror="document.title=1"><b>bold</b></textarea> '
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("page")
    model = save_masked_lm(folder / "model", *MASKED["RoBERTa, byte-level BPE"])
    (key := make_key("pair", model)).save(folder / "main.key")
    with local_server(folder / "main.key", "--model", model) as server:
        yield server, marked_text(key)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def page(browser, site):
    page, faults = browser.new_page(viewport={"width": 360, "height": 700}), []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("request", lambda sent: site[0].url in sent.url or faults.append(sent.url))
    page.goto(site[0].url)
    yield page
    assert not faults
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    page.close()


def sign_in(page, token):
    page.get_by_text("Sign in to see").click()
    page.get_by_label("Access token").fill(token)
    page.keyboard.press("Enter")


def test_by_keyboard_to_a_verified_receipt(page, site, run, tmp_path):
    server, marked = site
    page.keyboard.press("Tab")
    page.keyboard.insert_text(MARKUP + marked)
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    results = page.get_by_label("Results")
    expect(results).to_contain_text("Contains marked text")
    expect(results).to_contain_text("does not say who wrote")
    expect(results).not_to_contain_text("p-value")
    for name in ("receipt.json", "checked.txt"):
        page.keyboard.press("Tab")
        with page.expect_download() as download:
            page.keyboard.press("Enter")
        download.value.save_as(tmp_path / name)
    public = tmp_path / "public.pem"
    public.write_bytes(httpx.get(f"{server.url}/v1/public-key", trust_env=False).content)
    files = (tmp_path / "receipt.json", tmp_path / "checked.txt", "--public-key", public)
    assert run("verify", *files)[0] == 0


def test_passages_show_when_signed_in_and_markup_stays_text(page, site, human):
    server, marked = site
    sign_in(page, server.token)
    expect(page.locator("#session")).to_contain_text("Signed in.")
    page.get_by_label("Paste a text").fill(f"{MARKUP * 40}{human[:2000]} {marked} {MARKUP}")
    page.get_by_role("button", name="Check text").click()
    expect(page.locator("mark")).to_contain_text(marked[30:-30])
    expect(page.get_by_label("Results")).to_contain_text("<b>bold</b>")
    assert page.locator("img, b").count() == 0


def test_a_dropped_file_is_checked_and_a_bad_one_explained(page, human):
    drop = """([name, text]) => {
        const dataTransfer = new DataTransfer();
        dataTransfer.items.add(new File([text], name));
        document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
    }"""
    page.evaluate(drop, ["<b>a</b>.txt", human])
    expect(page.get_by_label("Results")).to_contain_text("does not mean that a person wrote it")
    expect(page.get_by_label("Results")).to_contain_text("<b>a</b>.txt")
    broken = {"name": "a.pdf", "mimeType": "application/pdf", "buffer": b"broken"}
    page.locator("#file").set_input_files(broken)
    expect(page.locator("#error")).to_contain_text("cannot be read as pdf")
    expect(page.get_by_label("Results")).to_be_empty()


def test_a_wrong_token_signs_nobody_in(page):
    sign_in(page, "x" * 40)
    expect(page.locator("#session")).to_contain_text("not valid")
    expect(page.locator("#writing")).to_be_hidden()


def test_a_signed_in_user_watches_the_unmasking(page, site):
    sign_in(page, site[0].token)
    page.get_by_label("Prompt").fill("Once")
    page.evaluate(
        """() => new MutationObserver((changes) => changes.forEach(({ addedNodes: [node] }) => {
            if (node?.data.includes("\u2591")) window.sawMasks = true;
        })).observe(document.getElementById("draft"), { childList: true })"""
    )
    page.get_by_role("button", name="Generate").click()
    page.get_by_role("button", name="Check this text").click()
    expect(page.get_by_label("Results")).to_contain_text("Contains marked text")
    assert page.evaluate("window.sawMasks")
