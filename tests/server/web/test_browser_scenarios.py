"""Uploads, several entity types, restricted users, phone width and a proxied deployment, in Chromium."""

import http.client
import re
import ssl
import subprocess
import threading
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import expect
from support.hub_fixtures import write_files
from support.patient_project import RESTRICTED_WORDS, SSNS, run_patient_flows
from support.people import COLUMNS, PERSON_MODEL_INFO, RULES, get_entity_groups, load_and_master, write_project
from support.web_pages import click_and_navigate, press_and_navigate

from goldhub.api.users import UserService

pytestmark = pytest.mark.browser


@pytest.fixture
def two_type_hub(api_server):
    """Patients with PII and a restricted source, and people with a list and a nested property. Both use rules."""
    hub, text = api_server.hub, {"datatype": "string"}
    run_patient_flows(hub)
    (hub.project.root / "flows/master.flow.json").unlink()  # its steps are replaced below
    write_project(hub.project.root, RULES, merge={})
    properties = {"tags": {"datatype": "array", "items": text}, "home": {"$ref": "#/definitions/Address"}}
    definitions = {
        "Person": {"properties": dict.fromkeys(COLUMNS, text) | properties},
        "Address": {"properties": {"town": text}},
    }
    write_files(
        hub.project.root, {"entities/Person.entity.json": {"info": PERSON_MODEL_INFO, "definitions": definitions}}
    )
    ann = {"first": "Annika", "last": "Lee", "tags": ["cellist", "x"], "home": {"Address": {"town": "Trondheim"}}}
    load_and_master(hub, p1=ann, p2=ann | {"tags": ["y"]})
    return hub


def test_a_restricted_steward_works_across_entity_types(two_type_hub, open_page):
    hub, page = two_type_hub, open_page("sam", "steward")
    press_and_navigate(page, "2")
    rows = page.locator("[data-row]")
    for search_text, expected_titles in (
        (SSNS["ann"], []),
        ("Berge", ["Ann Lee"]),
        ("Zanzibar", []),
        ("lee", ["Ann Lee"]),
    ):
        page.get_by_label("Words").fill(search_text)
        expect(page).to_have_url(re.compile(f"q={search_text}"))
        expect(rows).to_have_text(expected_titles)
    click_and_navigate(page, "link", "Person")
    expect(rows).to_have_text(["Annika Lee"] * 2)
    page.get_by_label("Words").fill("trondhiem cell")
    expect(page.locator(".matches mark")).to_have_text(["Trondheim", "cellist"])
    press_and_navigate(page, "Enter")
    click_and_navigate(page, "link", "Jobs")
    click_and_navigate(page, "link", "Search")
    expect(page.get_by_label("Words")).to_have_value("trondhiem cell")

    click_and_navigate(page, "link", "Review")
    expect(page.locator(".compare").first).to_contain_text("cellist; x")
    press_and_navigate(page, "s")
    click_and_navigate(page, "link", "Patient")
    expect(page.locator("[data-key=u]")).to_have_count(0)
    assert not [word for word in (*SSNS.values(), *RESTRICTED_WORDS) if word in page.content()]
    page.go_back()
    press_and_navigate(page, "u")
    assert hub.entity_of("crm/p1") != hub.entity_of("crm/p2")
    expect(page.locator(".notice")).to_contain_text("Annika Lee")


def test_no_page_is_wider_than_a_phone(two_type_hub, open_page):
    page, entity_url = open_page("ada", "admin"), f"/entities/{two_type_hub.entity_of('open/a1')}"
    page.set_viewport_size({"width": 360, "height": 700})
    entity_views = ("", "/why", "/timeline", "/pin?path=city", "/merge?q=bob", "/merge?other=open/b1")
    urls = ("/", "/search?q=lee", "/review", "/review/pairs", "/jobs", "/jobs/load", "/lineage", "/upload")
    for url in (*urls, *(entity_url + view for view in entity_views)):
        assert page.goto(url).ok, url
        # A card clips its overflow, so its content must fit too.
        widths = "[...document.querySelectorAll('html, .card')].map(e => e.scrollWidth - e.clientWidth)"
        assert max(page.evaluate(widths)) <= 1, url


@pytest.mark.usefixtures("no_prefect")
def test_an_operator_fills_an_empty_hub_by_upload(api_server, open_page):
    hub, page = api_server.hub, open_page("olga", "operator")

    def choose_file(row_count):
        rows = "".join(f"{n},K{n},Name{n},p{n}@example.org\n" for n in range(row_count))
        content = f"row,code,name,addr\n{rows}".encode()
        page.get_by_label("File", exact=True).set_input_files(
            {"name": "a.csv", "mimeType": "text/csv", "buffer": content}
        )

    click_and_navigate(page, "link", "Upload a file")
    choose_file(12)
    expect(page.locator(".figures")).to_contain_text("12 new")
    expect(page.locator("[name=source]")).to_have_value("a")
    page.locator("[name=source]").fill("crm")
    page.locator("[name=id]").select_option("code")
    page.get_by_label("Property of addr").fill("email")
    expect(page.get_by_role("button", name="Load")).to_have_count(0)
    page.get_by_role("button", name="Preview again").click()
    expect(page.get_by_role("button", name="Load")).to_be_visible()
    assert (hub.jobs(), hub.project.entities) == ([], [])
    click_and_navigate(page, "button", "Load")
    expect(page.locator("h1 .state")).to_have_text("Finished")
    assert (hub.show("crm/K3")["golden"]["email"], hub.jobs()[0]["user"]) == ("p3@example.org", "olga")

    page.goto("/upload")
    choose_file(2)
    page.locator("[name=source]").fill("crm")
    page.locator("[name=mode]").select_option("snapshot")
    page.get_by_role("button", name="Preview again").click()
    expect(page.get_by_role("alert")).to_contain_text("would retire 10 of the 12")
    page.get_by_label("Confirmation").check()
    page.get_by_role("button", name="Preview again").click()
    expect(page.locator(".figures")).to_contain_text("10 retired")


@contextmanager
def run_tls_proxy(upstream_port, certificate_path):
    """Yield the port of a TLS-terminating reverse proxy, which opens a new upstream connection for each request."""

    class ProxyHandler(BaseHTTPRequestHandler):
        def forward_request(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            with closing(http.client.HTTPConnection("127.0.0.1", upstream_port)) as connection:
                connection.request(self.command, self.path, body, dict(self.headers) | {"X-Forwarded-Proto": "https"})
                response = connection.getresponse()
                self.send_response_only(response.status)
                for name, value in response.getheaders():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(response.read())

        do_GET = do_POST = forward_request

    tls_context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls_context.load_cert_chain(certificate_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), ProxyHandler) as proxy:
        proxy.socket = tls_context.wrap_socket(proxy.socket, server_side=True, do_handshake_on_connect=False)
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        try:
            yield proxy.server_port
        finally:
            proxy.shutdown()


def test_a_session_works_over_https_behind_a_proxy_with_two_workers(hub, cli, browser, tmp_path):
    run_patient_flows(hub)
    UserService(hub).add_user("sam", ["steward"], "secret")
    certificate_path = tmp_path / "proxy.pem"
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=localhost"
    subprocess.run([*request.split(), "-keyout", certificate_path, "-out", certificate_path], check=True)
    with cli.start_process("serve", "--port", 0, "--workers", 2, "--no-schedules") as server:
        try:
            upstream_port = int(server.stdout.readline().rpartition(":")[2])
            with (
                run_tls_proxy(upstream_port, certificate_path) as port,
                browser.new_context(base_url=f"https://127.0.0.1:{port}", ignore_https_errors=True) as context,
            ):
                page = context.new_page()
                page.set_default_timeout(120_000)
                page.goto("/review")
                page.get_by_label("Name").fill("sam")
                page.get_by_label("Password").fill("secret")
                press_and_navigate(page, "Enter")
                [cookie] = context.cookies()
                assert (cookie["name"].startswith("__Host-"), cookie["secure"], cookie["httpOnly"]) == (True,) * 3
                press_and_navigate(page, "s")
                assert "b1 b2" in get_entity_groups(hub)
                press_and_navigate(page, "u")
                expect(page.locator(".notice")).to_contain_text("Undone")
                assert "b1 b2" not in get_entity_groups(hub) and page.url.startswith("https://")
        finally:
            server.terminate()
