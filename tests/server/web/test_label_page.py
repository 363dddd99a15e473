"""Labelling pairs on the page, and retraining from it."""

from pathlib import Path

import pytest
from playwright.sync_api import expect

from goldhub import sample

pytestmark = pytest.mark.usefixtures("no_prefect")


def test_an_operator_labels_pairs_previews_the_retraining_and_applies_it(api_server, open_page):
    hub = api_server.hub
    hub.master(Path(sample.__file__).with_name("crm.csv"), entity="Customer")
    page = open_page("olga", "operator")
    page.goto("/review")
    page.get_by_role("link", name="Label pairs").click()
    first_estimate = page.locator("#accuracy").inner_text()
    for _ in range(8):
        with page.expect_navigation():
            page.get_by_role("button", name="Different").click()
    assert page.locator("#accuracy").inner_text() != first_estimate
    entity_count = hub.overview()["entities"]
    page.get_by_role("button", name="Preview the effect").click()
    expect(page.get_by_text("Example: split").first).to_be_visible()
    assert hub.overview()["entities"] == entity_count
    page.get_by_role("button", name="Retrain and apply").click()
    expect(page.get_by_text("With the retrained model")).to_be_visible()
    assert hub.overview()["entities"] > entity_count


def test_a_reader_cannot_label_and_a_steward_cannot_retrain(api_server, create_web_client):
    api_server.hub.master(Path(sample.__file__).with_name("crm.csv"), entity="Customer")
    reader, steward = create_web_client("reader"), create_web_client("sam", "steward")
    assert reader.submit_form(reader.get("/review/labels").text, "/review/labels", verdict="same").status_code == 403
    page = steward.get("/review/labels?audit=true").text
    assert "audit sample of 1 " in steward.submit_form(page, "/review/labels", verdict="same").text
    assert steward.submit_form(page.replace('"/review/labels"', '"/review/labels/apply"'), "/apply").status_code == 403
