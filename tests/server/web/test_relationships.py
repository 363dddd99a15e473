"""Relationships, households and data quality on the page and in REST."""

import pytest
from playwright.sync_api import expect
from support import accounts
from support.accounts import TEXT, load_records
from support.people import SINGLE_VALUE_MERGE

MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture
def hub_with_links(api_server):
    hub = api_server.hub
    accounts.write_project(hub)
    properties = {"name": TEXT | {"validation": {"pattern": r"[\w ]+"}}, "street": TEXT}
    merge = SINGLE_VALUE_MERGE | {"households": {"street": "street", "fullName": "name"}}
    accounts.write_type(hub, "Person", properties, merge=merge)
    parents = {"Group": "", "Holding": "Group", "Shop": "Holding", "Plant": "Holding", "Orphan": "Absent"}
    load_records(hub, "Account", {name: {"name": name, "parent": parent} for name, parent in parents.items()})
    load_records(hub, "Invoice", {f"i{number}": {"supplier": "Holding", "amount": "5"} for number in range(23)})
    names = {"ann": "Ann Lee", "bob": "Bob Lee", "cy": MARKUP}
    load_records(hub, "Person", {key: {"name": name, "street": "1 Oak Rd"} for key, name in names.items()})
    return hub


@pytest.mark.browser
def test_a_steward_walks_a_hierarchy_moves_a_person_and_reads_the_quality(hub_with_links, open_page):
    page = open_page("sam", "steward")
    page.goto(f"/entities/{hub_with_links.entity_of('erp/Shop')}")
    page.get_by_role("link", name="Relationships").click()
    expect(page.locator(".tree .node")).to_have_text(["Group", "Holding", "Shop"])
    page.locator(".tree").get_by_role("link", name="Holding").click()
    invoices = page.locator("section", has_text="Referred to by Invoice")
    expect(invoices.locator("li")).to_have_count(20)
    invoices.get_by_role("link", name="Next").click()
    expect(invoices.locator("li")).to_have_count(3)

    page.goto(f"/entities/{hub_with_links.entity_of('erp/cy')}/related")
    page.get_by_label("A member of the household to join").fill("erp/ann")
    page.get_by_role("button", name="Join their household").click()
    expect(page.locator(".tree ul ul .node")).to_have_count(3)
    page.get_by_role("button", name="Undo").click()
    expect(page.locator(".tree ul ul .node")).to_have_text([MARKUP])

    page.goto("/quality?type=Person")
    expect(page.locator("tr", has_text="erp/cy")).to_contain_text(["67%"])
    page.goto("/quality?type=Account")
    expect(page.locator("tr", has_text="dangling")).to_contain_text(["Absent"])


def test_rest_carries_links_problems_and_quality(hub_with_links, create_web_client, api_server):
    client, holding = create_web_client(), hub_with_links.entity_of("erp/Holding")
    client.auth = api_server.create_credentials("reader")
    assert client.get("/api/v1/entities/erp/i0").json()["golden"]["supplier_entity_id"] == holding
    related = client.get("/api/v1/entities/erp/Holding/related", params={"limit": 1}).json()
    assert [(item["type"], item["total"], len(item["entities"])) for item in related["incoming"]] == [
        ("Account", 2, 1),
        ("Invoice", 23, 1),
    ]
    assert client.get("/api/v1/references", params={"type": "Account"}).json()["references"][0]["dangling"] == 1
    assert [report["record_count"] for report in client.get("/api/v1/quality").json()["types"]] == [5, 23, 3]
