import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.programs import require


@pytest.fixture(scope="module")
def browser():
    """Not for the session: Playwright's event loop would be in the way of other folders' tests."""
    expect.set_options(timeout=20_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=require("chromium"))


@pytest.fixture
def page(browser):
    """Fails its test on a script error, a dialog, a broken policy or a request to anywhere else."""
    faults = []
    with browser.new_context() as context:
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        context.route(
            lambda url: not url.startswith("http://127.0.0.1:"),
            lambda route: (faults.append(route.request.url), route.abort()),
        )
        yield page
    assert faults == []
