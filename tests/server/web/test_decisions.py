"""Verdicts, moves, pins and their undo, as the pages show them."""

import re

import pytest
from support.people import COLUMNS, get_entity_groups, load_and_master, write_project
from support.web_pages import find_link, get_visible_text

from goldhub.api.views.review import PairFilter, ReviewViews
from goldhub.common.errors import UsageError
from goldhub.mastering.entity_type_session import EntityTypeSession


@pytest.fixture
def steward(api_server, create_web_client):
    """A client on a hub with the entities a1+a2+a3, three singletons called Bo Ek, and two called Cy Fox."""
    hub = api_server.hub
    write_project(hub.project.root)
    records = {f"a{n}": {"first": "Ann", "last": "Lee", "email": "a@x"} for n in (1, 2, 3)}
    load_and_master(hub, **records, **{f"b{n}": {"first": "Bo", "last": "Ek"} for n in (1, 2, 3)})
    load_and_master(hub, "web", **{f"c{n}": {"first": "Cy", "last": "Fox"} for n in (1, 2)})
    return create_web_client("sam", "steward")


def test_a_bulk_verdict_covers_the_filter_and_is_undone_as_one(api_server, steward):
    hub = api_server.hub
    initial_groups = get_entity_groups(hub)
    assert "No pair to review" in steward.get("/review/pairs?min_score=11").text
    assert steward.get("/review/pairs?min_score=nan").status_code == 400
    for verdict, expected_groups in (("same", ["a1 a2 a3", "b1 b2 b3", "c1", "c2"]), ("different", initial_groups)):
        page = steward.get("/review/pairs?source=crm").text
        states = re.findall(r'name="states" value="([^"]*)"', page)
        page = steward.submit_form(page, "/review/pairs", verdict=verdict, states=states).text
        assert (len(states), get_entity_groups(hub), len(hub.review())) == (3, expected_groups, 1)
        assert "and 2 more pairs" in get_visible_text(page)
        steward.submit_form(page, "/undo")
        assert (get_entity_groups(hub), len(hub.review())) == (initial_groups, 4)


def test_a_bulk_verdict_skips_changed_pairs_and_bridges_no_decision(api_server, steward):
    hub = api_server.hub
    hub.not_same("crm/b1", "crm/b2")
    states = [pair["state"] for pair in ReviewViews(hub).list_pairs("Person", PairFilter())["pairs"]]
    hub.pin("web/c1", "city", "Oslo")
    assert (len(states), ReviewViews(hub).decide_pairs("Person", states, is_match=True).decided_count) == (3, 1)
    assert hub.entity_of("crm/b1") != hub.entity_of("crm/b2") and "c1 c2" not in get_entity_groups(hub)


def test_a_record_moves_to_another_entity_in_one_action(api_server, steward):
    hub = api_server.hub
    initial_groups, entity = get_entity_groups(hub), hub.entity_of("crm/a1")
    move_url = find_link(steward.get(f"/entities/{entity}").text, "Move…")
    page = steward.submit_form(steward.get(f"{move_url}&q=web/c1").text, "/merge").text
    assert {"a1 c1", "a2 a3"} <= set(get_entity_groups(hub)) and hub.entity_of("crm/a2") == entity
    assert re.search(r"Moved Ann Lee \(crm/a1\) to Cy Fox \(web/c1\)", get_visible_text(page))
    steward.submit_form(page, "/undo")
    assert get_entity_groups(hub) == initial_groups


def test_decisions_name_their_records_values_and_users(api_server, steward):
    hub = api_server.hub
    entity_url = f"/entities/{hub.entity_of('crm/a2')}"
    page = steward.submit_form(steward.get(entity_url).text, "/unmerge").text
    assert "Unmerged Ann Lee (crm/a1) from Ann Lee (2 records)" in get_visible_text(page)
    assert find_link(page, "Move it to another entity") == f"/entities/{hub.entity_of('crm/a1')}/merge"
    hub.with_user("uma").undo(hub.with_user("tom").pin("crm/a2", "city", "Oulu").decision)
    [pair_id] = [pair["id"] for pair in hub.review() if pair["left_record"].startswith("web/")]
    steward.submit_form(steward.get(f"/review?pair={pair_id}").text, "/review", verdict="different")
    text = get_visible_text(steward.get(f"/review?pair={pair_id}").text)
    assert "That pair is no longer waiting" in text
    assert re.search(r"Pinned city of Ann Lee \(2 records\) as “Oulu”tom · .*? · undone by uma", text)
    timeline = get_visible_text(steward.get(f"/entities/{hub.entity_of('web/c1')}/timeline").text)
    assert "Different Cy Fox" in timeline and "Joined web/c1" in timeline and ".json" not in timeline


def test_a_refused_pin_keeps_the_typed_text(api_server, steward):
    hub = api_server.hub
    form = steward.get(f"/entities/{hub.entity_of('crm/a1')}/pin?path=city").text
    hub.with_user("tom").pin("crm/a1", "city", "Oulu")
    response = steward.submit_form(form, "/pin", do="pin", value="Tromsø")
    assert (response.status_code, "Tromsø</textarea>" in response.text) == (409, True)
    assert "as “Oulu”" in get_visible_text(response.text)
    steward.submit_form(response.text, "/pin", do="pin", value="Tromsø")
    assert hub.show("crm/a1")["golden"]["city"] == "Tromsø"


def test_a_time_without_a_fraction_shows_the_version_of_that_second(api_server, steward):
    hub = api_server.hub
    hub.pin("crm/a1", "city", "Oulu")
    entity_url = f"/entities/{hub.entity_of('crm/a1')}"
    created, pinned = (event["time"] for event in hub.history("crm/a1"))
    assert "Oulu" in steward.get(entity_url, params={"second": f"{pinned:%FT%T}"}).text
    page = steward.get(entity_url, params={"second": f"{created:%FT%T}", "as_of": created.isoformat()}).text
    assert "Ann Lee" in page and "Oulu" not in page


def test_an_impossible_date_is_refused_where_the_property_holds_dates(hub):
    write_project(hub.project.root, columns=(*COLUMNS, "born"))
    load_and_master(hub, **{f"r{n}": {"born": f"196{n}-02-03", "phone": f"11-22-3344{n}"} for n in range(5)})
    for text in ("31/02/19644", "1964-02-30"):
        with pytest.raises(UsageError, match="is not a valid date"):
            hub.pin("crm/r0", "born", text)
    for path, text in (("born", "29/02/1964"), ("born", "1964"), ("phone", "31-02-19644")):
        hub.pin("crm/r0", path, text)
        assert hub.show("crm/r0")["golden"][path] == text


def test_an_outdated_model_hides_only_the_evidence(api_server, steward, monkeypatch):
    monkeypatch.setattr(EntityTypeSession, "has_outdated_model", True)
    for url, title in (
        ("/review", "Golden record if merged"),
        (f"/entities/{api_server.hub.entity_of('a1')}/why", "Ann"),
    ):
        response = steward.get(url)
        assert response.status_code == 200 and "Another release trained" in response.text and title in response.text
