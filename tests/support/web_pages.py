"""Reading pages as markup, and driving them in a browser."""

import html
import re


def get_visible_text(markup):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", "", markup)).split())


def find_link(markup, text):
    """Return the URL of the first link whose text starts with `text`."""
    return html.unescape(re.search(rf'href="([^"]*)"[^>]*>{re.escape(text)}', markup)[1])


def press_and_navigate(page, key):
    with page.expect_navigation():
        page.keyboard.press(key)


def click_and_navigate(page, role, name):
    with page.expect_navigation():
        page.get_by_role(role, name=name).first.click()
