"""Working the service's page, at the size of a small phone."""

from contextlib import contextmanager

from playwright.sync_api import expect

expect.set_options(timeout=60_000)


@contextmanager
def opened(browser, url):
    page, faults = browser.new_page(viewport={"width": 360, "height": 640}), []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("request", lambda sent: url in sent.url or faults.append(sent.url))
    try:
        page.clock.install()  # it runs on, and can be put forward
        page.goto(url)
        yield page
        assert not faults
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
    finally:
        page.close()


def sees(locator, words):
    """That the words are there, and that all of their element lies inside the viewport."""
    expect(locator).to_contain_text(words)
    box = locator.bounding_box()
    assert -1 < box["y"] <= box["y"] + box["height"] < 641
    assert 0 <= box["x"] <= box["x"] + box["width"] <= 360


def type_token(page, token):
    if page.get_by_label("Access token").is_hidden():
        page.get_by_text("Sign in to see").press("Enter")
    page.get_by_label("Access token").fill(token)
    page.keyboard.press("Enter")


def sign_in(page, token):
    type_token(page, token)
    sees(page.locator("#session"), "Signed in")


def check(page, text):
    page.get_by_label("Paste a text").fill(text)
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")


def choose(page, name, content):
    page.locator("#file").set_input_files(
        {"name": name, "mimeType": "", "buffer": content.encode()}
    )


def everything_on(page):
    """Also what is hidden, typed or kept by the tab."""
    return page.content() + page.evaluate(
        """JSON.stringify([sessionStorage, localStorage,
            [...document.querySelectorAll("textarea, input, select")].map((one) => one.value)])"""
    )
