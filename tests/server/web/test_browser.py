"""The web UI as a steward uses it, in Chromium."""

import csv
import io
from pathlib import Path

import pytest
from playwright.sync_api import expect
from support.hub_fixtures import write_files
from support.patient_project import COLUMNS, PUBLIC_CSV, run_patient_flows, write_patient_project
from support.people import get_entity_groups, load_and_master, write_project
from support.web_pages import click_and_navigate, press_and_navigate

from goldhub.api.search import EntitySearch

pytestmark = pytest.mark.browser

MARKUP = """"'></td></textarea><img src=x onerror=alert(1)><script>alert(2)</script>{{7*7}}"""


def get_golden_cell(page, path):
    return page.locator("tr", has=page.get_by_role("rowheader", name=path, exact=True)).locator(".golden")


def test_the_steward_workflow_end_to_end(api_server, open_page):
    hub = api_server.hub
    run_patient_flows(hub)
    initial_groups = get_entity_groups(hub)
    page = open_page("sam", "steward", "vip", "pii-reader")
    expect(page.locator(".figures b")).to_have_text(["8", "6", "50%", "2"])
    expect(page.get_by_text("Same from 20")).to_be_visible()

    press_and_navigate(page, "3")
    first = page.locator(".compare thead").inner_text()
    press_and_navigate(page, "k")
    assert page.locator(".compare thead").inner_text() != first
    expect(page.locator("mark").first).to_be_visible()
    cells = page.locator(".preview td")
    expect(cells.first).to_be_visible()
    previewed, left = cells.all_inner_texts(), page.locator(".compare thead a").first.get_attribute("href")
    assert get_entity_groups(hub) == initial_groups
    press_and_navigate(page, "s")
    assert len(get_entity_groups(hub)) == 5
    assert previewed == list(hub.show(left.rpartition("/")[2])["golden"].values())
    press_and_navigate(page, "u")
    assert get_entity_groups(hub) == initial_groups
    assert page.locator(".compare thead a").first.get_attribute("href") == left
    press_and_navigate(page, "u")  # takes back the skip
    assert page.locator(".compare thead").inner_text() == first
    press_and_navigate(page, "d")
    press_and_navigate(page, "d")
    expect(page.get_by_text("Nothing to review")).to_be_visible()
    assert get_entity_groups(hub) == initial_groups

    press_and_navigate(page, "2")
    page.keyboard.press("/")
    page.keyboard.type("lee")
    press_and_navigate(page, "Enter")
    with page.expect_download() as download:
        page.get_by_role("link", name="CSV").click()
    [row] = csv.DictReader(io.StringIO(Path(download.value.path()).read_text("utf-8-sig")))
    assert hub.entity_of("open/a1") in row.values()
    page.keyboard.press("/")
    page.keyboard.press("ArrowDown")
    press_and_navigate(page, "Enter")
    expect(get_golden_cell(page, "ssn")).to_contain_text("from open (2)")
    click_and_navigate(page, "link", "Why they matched")
    expect(page.locator("details")).to_contain_text("+20.0")

    click_and_navigate(page, "link", "Records")
    click_and_navigate(page, "link", "Pin city")
    page.get_by_role("button", name="Bergen").click()
    expect(page.get_by_label("Value")).to_have_value("Bergen")
    page.get_by_label("Value").fill("Tromsø")
    click_and_navigate(page, "button", "Pin this value")
    expect(get_golden_cell(page, "city")).to_contain_text("Pinned")
    assert hub.show("open/a1")["golden"]["city"] == "Tromsø"
    click_and_navigate(page, "link", "Timeline")
    expect(page.locator(".timeline li").first).to_contain_text("by sam")
    with page.expect_navigation():
        page.get_by_role("link", name="View as of then").last.click()
    expect(get_golden_cell(page, "city")).not_to_contain_text("Tromsø")
    expect(page.get_by_role("button", name="Unmerge")).to_have_count(0)

    click_and_navigate(page, "link", "Back to today")
    click_and_navigate(page, "button", "Unmerge open/a2")
    assert {"a1", "a2"} <= set(get_entity_groups(hub))
    expect(page.locator(".notice")).to_contain_text("Anne Lee (open/a2)")
    click_and_navigate(page, "link", "Merge with")
    page.get_by_label("Words").fill("paris")
    press_and_navigate(page, "Enter")
    click_and_navigate(page, "link", "Bob Ray")
    expect(page.locator(".preview")).to_contain_text("2 records")
    click_and_navigate(page, "button", "Merge")
    assert "a1 b1" in get_entity_groups(hub)

    press_and_navigate(page, "5")
    click_and_navigate(page, "link", "ssn")
    expect(page.locator(".dataset.lit.file").first).to_contain_text("Tax No")
    expect(page.locator(".dataset.matches:not(.lit)")).to_have_count(1)

    page.get_by_role("button", name="Theme").click()
    page.reload()
    expect(page.locator("html")).to_have_css("color-scheme", "dark")
    click_and_navigate(page, "button", "Sign out")
    page.goto("/review")
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()


def test_a_flow_is_started_watched_and_canceled(api_server, open_page):
    from goldhub.tasks.registry import create_job_run

    hub = api_server.hub
    write_patient_project(hub.project.root)
    write_files(hub.project.root, {"data/open.csv": f"{PUBLIC_CSV}z9,too,many,cells,in,{MARKUP[2:]}\n"})
    page = open_page("olga", "admin")
    expect(page.get_by_text("No golden records yet")).to_be_visible()
    press_and_navigate(page, "4")
    click_and_navigate(page, "button", "Run load")
    expect(page.locator("h1 .state")).to_have_text("Finished with errors")
    expect(page.locator(".failures")).to_contain_text("open.csv")
    assert page.locator("main img").count() == 0
    assert page.get_by_role("link", name="Prefect").get_attribute("href") == hub.jobs()[0]["flowRunUrl"]

    with create_job_run(
        hub.session.create_job_context("holder"), "master", hub.project.load_steps("master")
    ) as blocking_job:
        press_and_navigate(page, "4")
        click_and_navigate(page, "button", "Run master")
        expect(page.locator(".progress")).to_contain_text("Waiting for job holder")
        click_and_navigate(page, "button", "Cancel job")
        expect(page.locator("h1 .state")).to_have_text("Canceled")
        expect(page.locator(".jobs tbody tr").last).to_contain_text("Not run")
        blocking_job.finish_job()
    click_and_navigate(page, "button", "Resume")
    expect(page.locator("h1 .state")).to_have_text("Finished")


def test_markup_in_every_field_is_escaped(api_server, open_page):
    hub, column = api_server.hub, "<img src=x onerror=alert(3)>"
    columns = ("first", "last", "email", "phone", column)
    write_project(hub.project.root, columns=columns)
    same = dict.fromkeys(columns, MARKUP)
    other = same | {"email": f"{MARKUP}1", "phone": f"{MARKUP}2"}
    load_and_master(hub, MARKUP, **{f"{MARKUP}1": same, f"{MARKUP}2": same, f"{MARKUP}3": other})
    big, small = sorted(EntitySearch(hub).search_entities().items, key=lambda result: -result["size"])
    hub.pin(big["id"], column, f"{MARKUP}!")
    page, entity = open_page("ada", "admin"), f"/entities/{big['id']}"
    for url in (
        *("/", "/search", "/review", f"/search?q={MARKUP}", f"/entities/{column}"),
        *(entity + view for view in ("", "/why", "/timeline", f"/pin?path={column}", "/merge?q=td")),
        *(f"{entity}/merge?other={small['id']}", f"/lineage?column={column}"),
    ):
        page.goto(url)
        assert "<img src=x" in page.inner_text("main") or "q=" in url, url
        assert page.locator("main :is(img, script)").count() == 0, url
    page.goto(entity)
    click_and_navigate(page, "button", "Unmerge")
    assert len(get_entity_groups(hub)) == 3


def test_the_content_security_policy_blocks_an_injected_script(api_server, open_page):
    page = open_page("rita", "reader")
    page.evaluate("document.body.append(Object.assign(document.createElement('script'), {text: 'ran = 1'}))")
    assert page.evaluate("[typeof ran, document.cookie]") == ["undefined", ""]
    assert "script-src" in page.faults.pop()


def test_a_fragment_that_fails_to_load_shows_instructions(api_server, open_page):
    run_patient_flows(api_server.hub)
    page = open_page("rita", "reader")
    page.route("**/scores*", lambda route: route.abort())
    page.reload()
    expect(page.locator("[data-load]")).to_contain_text("Reload the page")
    expect(page.locator(".bars").last.locator("tr")).to_have_count(len(COLUMNS) - 1)
