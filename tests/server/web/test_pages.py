"""Sessions, forms and access, without a browser."""

import re

import pytest
from support.hub_fixtures import write_files
from support.patient_project import RESTRICTED_WORDS, SSNS, run_patient_flows
from support.people import COLUMNS, PERSON_MODEL_INFO, get_entity_groups, load_and_master, write_project, write_records
from support.web_pages import get_visible_text

from goldhub.api.search import EntitySearch
from goldhub.api.views.review import ReviewViews
from goldhub.api.views.search import SearchViews
from goldhub.mastering import entity_statistics
from goldhub.server.web import ROUTES
from goldhub.server.web import graph_layout as web_graph_layout
from goldhub.server.web.formatting import diff_values, format_title


@pytest.fixture
def clinic(api_server):
    run_patient_flows(api_server.hub)
    return api_server.hub


def test_an_empty_hub_shows_instructions(create_web_client):
    reader = create_web_client("reader")
    for address in ("/", "/search", "/review", "/jobs", "/lineage"):
        response = reader.get(address)
        assert (response.status_code, 'class="empty"' in response.text) == (200, True), address
        assert "default-src 'none'" in response.headers["content-security-policy"]
        assert "unsafe" not in response.headers["content-security-policy"]


def test_an_error_does_not_point_to_a_command(create_web_client):
    response = create_web_client("reader").get("/jobs/absent")
    assert response.status_code == 404 and "There is no job" in response.text and "`goldhub" not in response.text


@pytest.mark.parametrize(
    ("next_url", "expected"),
    [
        ("/jobs?start=20", "/jobs?start=20"),
        *((external_url, "/") for external_url in ("//a.invalid", "/\\a.invalid", "/\t/a.invalid")),
    ],
)
def test_sign_in_redirects_only_within_the_site(api_server, create_web_client, next_url, expected):
    name, password = api_server.create_credentials("reader")
    anonymous = create_web_client()
    form = anonymous.get("/sign-in", params={"next": next_url}).text
    before = dict(anonymous.cookies)
    assert "is wrong" in anonymous.submit_form(form, "/sign-in", name=name, password="no").text
    anonymous.follow_redirects = False
    response = anonymous.submit_form(form, "/sign-in", name=name, password=password)
    assert response.headers["location"] == expected
    assert {"HttpOnly", "SameSite=lax"} <= set(response.headers["set-cookie"].split("; "))
    assert dict(anonymous.cookies) != before


def test_a_session_is_for_the_page_alone_and_ends_on_signing_out(create_web_client):
    reader, cloned_client = create_web_client("reader"), create_web_client()
    cloned_client.cookies = reader.cookies
    assert (cloned_client.get("/jobs").url.path, cloned_client.get("/api/v1/me").status_code) == ("/jobs", 401)
    reader.submit_form(reader.get("/").text, "/sign-out")
    assert cloned_client.get("/jobs").url.path == "/sign-in"


def test_no_form_is_accepted_without_its_csrf_token(clinic, create_web_client):
    admin, initial_groups = create_web_client("admin"), get_entity_groups(clinic)
    other_session_token = re.search(r'name="csrf" value="(\w+)"', create_web_client().get("/").text)[1]
    for route in (route for route in ROUTES.routes if "POST" in route.methods):
        for data in ({}, {"csrf": other_session_token}):
            response = admin.post(route.path.format(name="x"), data=data)
            assert (response.status_code, "Nothing was changed" in response.text) == (403, True), route.path
    form = admin.get("/review").text
    admin.headers["Sec-Fetch-Site"] = "cross-site"
    assert admin.submit_form(form, "/review", verdict="same").status_code == 403
    assert get_entity_groups(clinic) == initial_groups


def test_pages_hide_pii_and_restricted_records(clinic, create_web_client):
    steward = create_web_client("steward")
    views = ("", "/why", "/timeline", "/pin?path=ssn", "/pin?path=city", "/merge?q=young")
    entities = [
        f"/entities/{entity_summary['id']}{view}"
        for entity_summary in EntitySearch(clinic).search_entities().items
        for view in views
    ]
    pairs = [f"/review?pair={pair['id']}" for pair in clinic.review()]
    for address in (
        "/",
        "/scores",
        "/search",
        "/search/export",
        "/review",
        "/review/pairs",
        "/jobs/load",
        *entities,
        *pairs,
    ):
        response = steward.get(address)
        assert response.status_code in (200, 404), address
        assert not [word for word in (*SSNS.values(), *RESTRICTED_WORDS) if word in response.text], address
    steward_hub = clinic.with_user("steward", ["steward"])
    metrics = steward_hub.overview()
    assert [metrics[name] for name in ("records", "entities", "review")] == [5, 4, 1]
    assert ("ssn" in metrics["completeness"], SearchViews(steward_hub).list_sources()) == (False, ["open"])
    assert "Nothing found" in steward.get("/search", params={"q": SSNS["ann"]}).text


def test_a_preview_is_for_stewards_and_hides_what_they_may_not_read(clinic, create_web_client):
    steward, reader, initial_groups = (
        create_web_client("steward"),
        create_web_client("reader"),
        get_entity_groups(clinic),
    )
    address = re.search(r'data-load="([^"]*)"', steward.get("/review").text)[1]
    html = steward.get(address).text
    assert "Bob Ray" in html and SSNS["bob"] not in html and get_entity_groups(clinic) == initial_groups
    assert steward.get(address.partition("=")[0] + "=vip/x2").status_code == 404
    assert "data-load" not in reader.get("/review").text and reader.get(address).status_code == 403


@pytest.mark.parametrize(("first", "second"), [("same", "different"), ("different", "same")])
def test_a_concurrent_decision_on_a_pair_reports_a_conflict(clinic, create_web_client, first, second):
    sam, tom = create_web_client("sam", "steward"), create_web_client("tom", "steward")
    stale_form = tom.get("/review").text
    sam.submit_form(sam.get("/review").text, "/review", verdict=first)
    notice = get_visible_text(tom.submit_form(stale_form, "/review", verdict=second).text.partition('class="notice')[2])
    assert "your decision was not saved" in notice
    assert re.search(rf"{first.capitalize()} Bob Ray \(open/b\d\) and Bob Ray \(open/b\d\), by sam", notice)
    assert ("b1 b2" in get_entity_groups(clinic)) == (first == "same")


def test_a_concurrent_change_to_an_entity_reports_a_conflict(clinic, create_web_client):
    tom, entity = create_web_client("tom", "steward"), f"/entities/{clinic.entity_of('open/a1')}"
    submit_pin, unmerge = tom.get(f"{entity}/pin?path=city").text, tom.get(entity).text
    merge = tom.get(f"{entity}/merge", params={"other": "open/b1"}).text
    # It changes no value, so the entity's version stays.
    clinic.with_user("sam").pin("open/a1", "city", city := clinic.show("open/a1")["golden"]["city"])
    for form, action in ((submit_pin, "/pin"), (unmerge, "/unmerge"), (merge, "/merge")):
        response = tom.submit_form(form, action, do="pin", value="Oulu")
        assert (response.status_code, "last by sam" in response.text) == (409, True)
    assert (clinic.show("open/a1")["golden"]["city"], "a1 a2" in get_entity_groups(clinic)) == (city, True)


def test_a_search_for_a_name_opens_its_entity(clinic, create_web_client):
    reader, entity = create_web_client("reader"), clinic.entity_of("open/a1")
    expected = [reader.get("/search", params={"q": q}).url.path for q in (entity, "open/a2", "vip/x2")]
    assert expected == [f"/entities/{entity}", f"/entities/{entity}", "/search"]


def test_the_pair_that_affects_more_records_comes_first(hub):
    write_project(hub.project.root)
    singletons = {f"{name}{n}": {"first": name, "last": name} for name in "abcdef" for n in (1, 2)}
    load_and_master(
        hub, **singletons | {f"d{n}": {"first": "d", "last": "d", "email": "d@example.org"} for n in (2, 3, 4)}
    )
    queue = [ReviewViews(hub).get_next_review_pair(skip=skip)["pair"] for skip in range(7)]
    assert sorted(side["size"] for side in queue[0]["sides"]) == [1, 3]
    assert (len({pair["id"] for pair in queue[:6]}), queue[6]) == (6, None)


def test_counts_are_exact_and_estimates_are_marked(api_server, create_web_client, monkeypatch):
    hub = api_server.hub
    write_project(hub.project.root)
    # 60 singletons and 20 entities of three records. Only the singletons have a city.
    singletons = {f"a{n}": {"email": f"a{n}", "city": "Oslo"} for n in range(60)}
    write_records(hub, singletons | {f"t{n}": {"email": f"t{n // 3}"} for n in range(60)})
    namesakes = {f"n{n}": {"first": "Al", "last": "Bo", "email": f"t{n}"} for n in (0, 99)}
    load_and_master(hub, "tiny", **namesakes)
    assert hub.overview()["completeness"]["city"] == pytest.approx(60 / 81)
    monkeypatch.setattr(entity_statistics, "_COMPLETENESS_SAMPLE_SIZE", 10)
    monkeypatch.setattr(entity_statistics, "_SCORE_SAMPLE_SIZE", 10)
    overview = hub.overview()
    assert [overview["sizes"][size] for size in "134"] == [61, 19, 1]
    assert [tuple(source.values()) for source in overview["sources"]] == [("crm", 120, 0.5), ("tiny", 2, 0.5)]
    assert (overview["duplicated"], overview["review"], sum(hub.score_distribution()["waiting"])) == (0.5, 1, 1)
    reader = create_web_client("reader")
    assert all("Estimated from 10 records" in reader.get(url).text for url in ("/", "/scores"))


@pytest.mark.parametrize(
    ("golden", "expected"),
    [
        ({"full_name": "john henry bethell", "short_name": "john bethell"}, "john henry bethell"),
        ({"first_name": "Lee", "middle_name": "B", "surname": "Lee"}, "Lee Lee"),
        ({"name": ["Acme", "Acme Ltd"], "city": "Oslo"}, "Acme"),
    ],
)
def test_a_title_repeats_no_name(golden, expected):
    assert format_title(golden) == expected


def test_only_what_differs_is_marked():
    assert diff_values("Jon Smith", "John Smith")[1] == [("Jo", False), ("h", True), ("n Smith", False)]
    assert diff_values("Oslo", "Bergen") == ([("Oslo", True)], [("Bergen", True)])
    assert diff_values("a" * 400 + "b", "a" * 400)[0] == [("a" * 400, False), ("b", True)]
    assert diff_values("Oslo", None)[0] == [("Oslo", False)]


def test_a_graph_with_a_cycle_is_drawn_without_overlaps():
    edges = [("a", "c"), ("b", "c"), ("c", "d"), ("d", "c"), ("a", "d")]
    graph_layout = web_graph_layout.compute_layout(dict.fromkeys("abcd", (100, 20)), edges)
    assert set(graph_layout.paths) == set(edges)
    assert len({(box.x, box.y) for box in graph_layout.boxes.values()}) == len(graph_layout.boxes)


def test_structured_and_repeated_properties(api_server, create_web_client):
    hub, text = api_server.hub, {"datatype": "string"}
    write_project(hub.project.root, merge={})
    address = {"$ref": "#/definitions/Address"}
    extra_properties = {"tags": {"datatype": "array", "items": text}, "age": {"datatype": "integer"}, "home": address}
    definitions = {
        "Person": {"properties": dict.fromkeys(COLUMNS, text) | extra_properties},
        "Address": {"properties": {"town": text, "zip": text}},
    }
    write_files(
        hub.project.root, {"entities/Person.entity.json": {"info": PERSON_MODEL_INFO, "definitions": definitions}}
    )
    ann = {"email": "a@example.org", "tags": ["x", "y"], "age": 7, "home": {"Address": {"town": "Oslo"}}}
    load_and_master(hub, a=ann, b=ann | {"tags": ["z"], "home": {"Address": {"town": "Bergen", "zip": "5003"}}})
    steward, entity = create_web_client("steward"), f"/entities/{hub.entity_of('crm/a')}"
    for address in ("/search", entity, f"{entity}/timeline"):
        assert "Oslo" in steward.get(address).text, address
    assert hub.overview()["completeness"].items() >= {"home.zip": 1, "tags": 1, "phone": 0}.items()

    def submit_pin(path, value):
        return steward.submit_form(steward.get(f"{entity}/pin?path={path}").text, "/pin", do="pin", value=value)

    assert "holds integer values" in submit_pin("age", "old").text
    for path, value in {"age": "8", "tags": "p\r\n\r\nq", "home.town": "Oulu"}.items():
        assert submit_pin(path, value).status_code == 200
    golden = hub.show("crm/a")["golden"]
    assert (golden["age"], golden["tags"]) == (8, ["p", "q"])
    assert golden["home.town"] == ["Oulu", "Oulu"]  # these rules keep both homes
