import os
import re
import shutil
from contextlib import ExitStack

import httpx
import pytest


class WebClient(httpx.Client):
    """An HTTP client for the web UI, without a browser."""

    def submit_form(self, html, action, **fields):
        """Send the first form with this action, with its hidden fields."""
        form = re.search(rf'<form method="post" action="([^"]*{action})">(.*?)</form>', html, re.DOTALL)
        data = {}
        for name, value in re.findall(r'type="hidden" name="(\w+)" value="([^"]*)"', form[2]):
            data.setdefault(name, []).append(value.replace("&amp;", "&"))
        return self.post(form[1], data=data | fields)


@pytest.fixture
def create_web_client(api_server):
    """A factory of clients.

    With a user name and roles it signs a new user in; with no arguments the client is anonymous.
    """
    with ExitStack() as stack:

        def create_client(name=None, *roles):
            client = WebClient(
                base_url=api_server.url, follow_redirects=True, verify=False, trust_env=False, timeout=300
            )
            stack.enter_context(client)
            if name:
                _, password = api_server.create_credentials(name, *roles)
                assert (
                    "Sign out"
                    in client.submit_form(client.get("/").text, "/sign-in", name=name, password=password).text
                )
            return client

        yield create_client


@pytest.fixture(scope="module")
def browser():
    names = filter(None, (os.environ.get("GOLDHUB_TEST_CHROMIUM"), "chromium", "chromium-browser", "google-chrome"))
    if not (executable := next(filter(None, map(shutil.which, names)), None)):
        pytest.skip("Chromium is not on PATH, and GOLDHUB_TEST_CHROMIUM does not name it")
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=120_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable)


@pytest.fixture
def open_page(browser, api_server):
    """A factory of signed-in browser pages.

    Teardown asserts that no page violated its CSP, threw an error or requested another origin.
    """
    errors, contexts = [], []

    def open_signed_in_page(name, *roles):
        contexts.append(browser.new_context(base_url=api_server.url))
        page = contexts[-1].new_page()
        page.set_default_timeout(120_000)
        page.faults = errors
        page.on("pageerror", lambda error: errors.append(str(error)))
        page.on("dialog", lambda dialog: (errors.append("a script ran"), dialog.dismiss()))
        page.on("console", lambda message: "Content Security Policy" in message.text and errors.append(message.text))
        page.on("request", lambda request: request.url.startswith(api_server.url) or errors.append(request.url))
        page.on("response", lambda response: response.status < 500 or errors.append(response.url))
        page.goto("/")
        page.get_by_label("Name").fill(name)
        page.get_by_label("Password").fill(api_server.create_credentials(name, *roles)[1])
        with page.expect_navigation():
            page.keyboard.press("Enter")
        return page

    yield open_signed_in_page
    for context in contexts:
        context.close()
    assert not errors
